// A whole array: its tasks' states, and which of them to submit again.

import { h } from "../dom.js";
import { count, moment, words } from "../format.js";
import { STATE_ORDER } from "../parts/arrays.js";
import { card, facts, meter, note, staleTag, stat } from "../parts/blocks.js";
import { filterHref, stateTag } from "../parts/jobs.js";
import { href } from "../route.js";
import { say } from "../wording.js";
import { bookFacts } from "./details.js";

const TONES = { FAILED: "bad", UNDETERMINED: "warn" };

const tasksHref = (job, state) => href("jobs", null, { arrayJobId: job.jobId, history: "true", state });

export function arrayHeadingPanel({ job }) {
  const filter = (name, value) => value && h("a", { href: filterHref(job, name, value) }, value);
  const line = [
    "an array",
    job.jobOwner && ["by ", filter("owner", job.jobOwner)],
    job.queueName && [say("in queue "), filter("queue", job.queueName)],
    job.taskCount > 0 && job.annotation,
  ].filter(Boolean);
  return h(
    "div.title",
    { "data-key": "heading" },
    h("h1", h("span.dim", job.jobId), " ", h("bdi", job.jobName)),
    stateTag({ jobState: job.array.state }),
    job.stale && staleTag(),
    h("p.dim", line.map((part, index) => [index ? " · " : "", part])),
  );
}

export function arrayCountsPanel({ job }) {
  const { size, floors, counts, neverStartedCount, unreportedCount } = job.array;
  const why = "The scheduler did not tell its size, so it may have had tasks before drmon saw it";
  const total = floors.includes("size") ? h("span.floor", { title: why }, `≥ ${count(size)}`) : count(size);
  const share = (label, number, tone, state) =>
    number > 0 && stat(label, state ? h("a.quiet", { href: tasksHref(job, state) }, count(number)) : count(number), meter(number / size, { tone }));
  return h(
    "div.stats",
    { "data-key": "stats" },
    stat("Tasks", total, h("a", { href: tasksHref(job) }, "list them")),
    STATE_ORDER.map((state) => share(words(state), counts[state], TONES[state], state)),
    share("Never started", neverStartedCount, "warn"),
    share("Not reported", unreportedCount),
  );
}

export function arrayFactsPanel({ job }) {
  const { array } = job;
  const numbers = (number, text) => number > 0 && (text === null ? note("not known") : h("code", text));
  const time = (instant) => instant !== null && moment(instant);
  return card("Array", null, facts([
    ["Failed tasks", numbers(array.counts.FAILED, array.failedTaskIds)],
    ["Never-started tasks", numbers(array.neverStartedCount, array.neverStartedTaskIds)],
    ["Undetermined tasks", numbers(array.counts.UNDETERMINED, array.undeterminedTaskIds)],
    ["Held for an error", array.errorCount > 0 && count(array.errorCount)],
    ...bookFacts(job),
    ["Submitted", time(job.submissionTime)],
    ["Started", time(job.startTime)],
    ["Finished", array.ended && time(job.finishTime)],
    ...Object.entries(job.context ?? {}).map(([name, value]) => [`Context: ${name}`, value]),
    ["Uid", h("code", job.jobUid)],
  ]));
}
