// A job's CPU and memory over time, against its slots and its memory limit.

import { h } from "../dom.js";
import { decimal, duration, plural, size } from "../format.js";
import { card, empty, note } from "../parts/blocks.js";
import { chart } from "../parts/chart.js";
import { hasEnded, limitsOf } from "../parts/jobs.js";
import { say } from "../wording.js";

export function chartPanels({ job, series }) {
  if (job.attempt === null) return null;
  if (hasEnded(job) && [...series.cpus, ...series.memory].every((value) => value === null)) {
    return h("p.dim.small", { "data-key": "no charts" }, say("There are no charts of this job. They take a few samples from an agent on each of its hosts while it runs."));
  }
  const { memoryLimit } = limitsOf(job);
  const why = hasEnded(job) ? `Too little was sampled for a step of ${duration(series.step)}` : "Nothing to draw yet";
  const panel = (name, values, each, options) => {
    if (!values.some((value) => value !== null)) {
      return card(name, null, empty(`${why}.`, note(say("It takes a few samples from an agent on each of the job's hosts."))));
    }
    const aside = note(`${each} ${duration(series.step)}${job.attempt > 1 ? ", latest attempt" : ""}`);
    return card(name, aside, chart({ name, values, start: series.start, step: series.step, ...options }));
  };
  return h(
    "div.columns",
    { "data-key": "charts" },
    panel("CPUs kept busy", series.cpus, "mean of each", { format: decimal, limit: job.slots, limitLabel: plural(job.slots, say("slot")) }),
    panel("Memory held", series.memory, "most in each", {
      format: size,
      binary: true,
      limit: memoryLimit,
      limitLabel: `${job.enforced ? "limit" : "asked"} ${size(memoryLimit)}${job.allocatedMachines.length > 1 ? " in all" : ""}`,
    }),
  );
}
