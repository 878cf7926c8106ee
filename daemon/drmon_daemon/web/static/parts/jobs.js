// Jobs in a table, and the marks that their figures carry.

import { h } from "../dom.js";
import { count, duration, minute, plural, ratio, size, UNKNOWN, words } from "../format.js";
import { href, hrefWith } from "../route.js";
import { clipped, meter, staleTag, table, tag } from "./blocks.js";

export const WAITING = ["QUEUED", "REQUEUED"];
export const HELD = ["QUEUED_HELD", "REQUEUED_HELD"];
export const PAGE = 50;

const TONES = { RUNNING: "busy", SUSPENDED: "warn", DONE: "good", FAILED: "bad", UNDETERMINED: "warn" };

export const hasEnded = (job) => ["DONE", "FAILED", "UNDETERMINED"].includes(job.jobState);
export const limitsOf = (job) => job.enforced ?? job.current ?? {};

export const stateTag = (job) =>
  tag(words(job.jobState), `state ${TONES[job.jobState] ?? ""}`, job.annotation ?? (job.jobSubState && words(job.jobSubState)));

/** A total, marked if it is only a floor. */
export function usage(job, text) {
  if (text === UNKNOWN || !(job.partial || job.sampled)) return text;
  const why = job.partial ? "Partial: some of the job was not measured" : "Use after the last sample is missing";
  return h("span.floor", { title: why }, `≥ ${text}`);
}

/** Slurm's last task runs under its array's id, which stands for the whole array. */
export const shownId = (job) => (job.jobId === job.arrayJobId && job.arrayTaskId !== null ? `${job.jobId}_${job.arrayTaskId}` : job.jobId);

/** The uid keeps a link on this job when the scheduler reuses its id. */
const jobHref = (job) => href("jobs", job.jobId, { uid: job.jobUid });

function runTime(job) {
  const limit = job.enforced?.wallclockLimit;
  const part = job.wallclockRemaining == null ? null : ratio(limit - job.wallclockRemaining, limit);
  return h("span.gauge", part !== null && meter(part, { tone: part > 0.9 && "warn" }), h("span.after", duration(job.wallclockTime)));
}

function hosts({ allocatedMachines: [first, ...others] }) {
  return first && [h("a.quiet", { href: href("hosts", first.machineName) }, clipped(first.machineName)), others.length > 0 && h("span.dim", ` +${count(others.length)}`)];
}

/** With `sortable`, a heading sorts by its column; `narrow` gives the link of an owner or a queue. */
export function jobTable(jobs, params, { sortable = true, narrow = (filter) => href("jobs", null, filter) } = {}) {
  const column = (name, title, cell, right = false) => {
    if (!name || !sortable) return { title, cell, right };
    const here = params.sort === name;
    // Figures start with the largest, and names with A.
    const descending = here ? !params.descending : right;
    const link = hrefWith({ sort: name, descending: descending ? "true" : null, offset: null });
    return { title: h("a", { href: link }, title), cell, right, sort: here && (params.descending ? "descending" : "ascending") };
  };
  const filter = (name, value) => value && h("a.quiet", { href: narrow({ [name]: value }) }, clipped(value));
  const columns = [
    column("jobId", "Job", (job) => h("a.row-link", { href: jobHref(job) }, clipped(shownId(job)))),
    column("jobName", "Name", (job) => [clipped(job.jobName), job.arrayRemainder && tag(plural(job.taskCount, "task"))]),
    column("jobOwner", "Owner", (job) => filter("owner", job.jobOwner)),
    column("jobState", "State", (job) => [stateTag(job), job.stale && staleTag()]),
    column("queueName", "Queue", (job) => filter("queue", job.queueName)),
    column(null, "Hosts", hosts),
    column("slots", "Slots", (job) => count(job.slots), true),
    column("wallclockTime", "Run time", runTime, true),
    column("cpuTime", "CPU time", (job) => usage(job, duration(job.cpuTime)), true),
    sortable
      ? column("memory", "Memory", (job) => usage(job, size(job.memory)), true)
      : column(null, "Peak memory", (job) => usage(job, size(job.peakMemory)), true),
    column("submissionTime", "Submitted", (job) => h("span.dim", minute(job.submissionTime)), true),
    !sortable && column(null, "Finished", (job) => h("span.dim", minute(job.finishTime)), true),
  ];
  return table(columns, jobs, (job) => ({ "data-key": job.jobUid }));
}
