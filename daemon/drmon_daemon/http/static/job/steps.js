// A job's steps, and the labels for failed steps.

import { h } from "../dom.js";
import { count, duration, moment, plural, size, words } from "../format.js";
import { card, clipped, note, table, tag } from "../parts/blocks.js";
import { ending } from "../parts/endings.js";
import { total } from "../parts/marks.js";

const ROWS = 50;
const TONES = { RUNNING: "busy", DONE: "good", FAILED: "bad" };

const outOfMemory = (step) => step.cause === "MEMORY_LIMIT" || step.oomKills > 0;

/** The latest attempt's steps that ran out of memory. In a list, a job has only its first failed steps. */
const killed = (job) =>
  (job.steps?.length ? job.steps : job.failedSteps).filter((step) => step.state === "FAILED" && step.attempt >= (job.attempt ?? 1) && outOfMemory(step));

/** A tag for a failure inside the job that the job's state does not show. */
export function stepHint(job) {
  if (job.jobSubState === "MEMORY_LIMIT") return null;
  if (killed(job).length || job.oomKills > 0) return tag("out of memory", "bad", "A step or a process was killed for lack of memory");
  const verb = job.failedSteps.filter((step) => step.cause === "CANCELLED").length === job.failedStepCount ? "cancelled" : "failed";
  return job.failedStepCount > 0 && job.jobState !== "FAILED" && tag(`${plural(job.failedStepCount, "step")} ${verb}`, "warn");
}

export function stepsPanel({ job, status }) {
  if (!job.steps.length) return null;
  const interest = (step) => 4 * outOfMemory(step) + 2 * (step.state === "RUNNING") + (step.state === "FAILED");
  const chosen = new Set(job.steps.toSorted((a, b) => interest(a) - interest(b)).slice(-ROWS));
  const rows = job.steps.filter((step) => chosen.has(step));
  const end = (step) => step.finishTime ?? (step.state === "RUNNING" && !job.stale ? status.time : null);
  const columns = [
    job.attempt > 1 && { title: "Attempt", right: true, cell: (step) => count(step.attempt) },
    { title: "Step", cell: (step) => clipped(step.stepId) },
    { title: "Name", cell: (step) => clipped(step.name) },
    { title: "State", cell: (step) => tag(words(step.state), `state ${TONES[step.state] ?? ""}`) },
    { title: "End", cell: (step) => ending(outOfMemory(step) ? "MEMORY_LIMIT" : step.cause, step) },
    { title: "Started", cell: (step) => moment(step.startTime) },
    { title: "Run time", right: true, cell: (step) => duration(step.startTime === null || end(step) === null ? null : end(step) - step.startTime) },
    { title: "CPU time", right: true, cell: (step) => total(step, "cpuTime", duration) },
    { title: "Peak of a task", right: true, cell: (step) => total(step, "peakMemory", size) },
  ];
  const aside = rows.length < job.steps.length && note(`${ROWS} of ${count(job.steps.length)}: failed, running and latest`);
  return card("Steps", aside, h("div.tall", table(columns, rows, (step) => ({ "data-key": `${step.attempt} ${step.stepId}` }))));
}
