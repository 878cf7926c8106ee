// Jobs in a table, and the marks that their figures carry.

import { h } from "../dom.js";
import { count, duration, minute, plural, ratio, size, words } from "../format.js";
import { stepHint } from "../job/steps.js";
import { href, hrefWith } from "../route.js";
import { clipped, meter, staleTag, table, tag } from "./blocks.js";
import { present, total } from "./marks.js";

export const WAITING = ["QUEUED", "REQUEUED"];
export const HELD = ["QUEUED_HELD", "REQUEUED_HELD"];
export const PAGE = 50;

const TONES = { RUNNING: "busy", SUSPENDED: "warn", DONE: "good", FAILED: "bad", UNDETERMINED: "warn" };

export const hasEnded = (job) => ["DONE", "FAILED", "UNDETERMINED"].includes(job.jobState);
export const limitsOf = (job) => job.enforced ?? job.current ?? {};
export const accountOf = (job) => job.current?.accountingId ?? null;
export const projectOf = (job) => job.current?.project ?? null;
export const qosOf = (job) => job.current?.drmsSpecific.qos ?? null;
/** What a job is booked under: each filter's name, its title, and a job's value. */
export const BOOKS = [["account", "Account", accountOf], ["project", "Project", projectOf], ["qos", "QOS", qosOf]];

export const stateTag = (job) =>
  tag(words(job.jobState), `state ${TONES[job.jobState] ?? ""}`, job.annotation ?? (job.jobSubState && words(job.jobSubState)));

/** Slurm's last task runs under its array's id, which stands for the whole array. */
export const shownId = (job) => (job.jobId === job.arrayJobId && job.arrayTaskId !== null ? `${job.jobId}_${job.arrayTaskId}` : job.jobId);

/** The uid keeps a link on this job when the scheduler reuses its id. */
const jobHref = (job) => href("jobs", job.jobId, { uid: job.jobUid });

/** The jobs that share a value with this one: past jobs too, if it has ended. */
export const filterHref = (job, name, value) => href("jobs", null, { [name]: value, history: (job.array ? job.array.ended : hasEnded(job)) ? "true" : null });

function runTime(job) {
  const limit = job.enforced?.wallclockLimit;
  const part = job.wallclockRemaining == null ? null : ratio(limit - job.wallclockRemaining, limit);
  return h("span.gauge", part !== null && meter(part, { tone: part > 0.9 && "warn" }), h("span.after", duration(job.wallclockTime)));
}

function hosts({ allocatedMachines: [first, ...others] }) {
  return first && [h("a.quiet", { href: href("hosts", first.machineName) }, clipped(first.machineName)), others.length > 0 && h("span.dim", ` +${count(others.length)}`)];
}

/** With `sortable`, a heading sorts by its column; `narrow` gives the link of an owner, an account and so on. */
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
    column("jobState", "State", (job) => [stateTag(job), stepHint(job), job.stale && staleTag()]),
    column("queueName", "Queue", (job) => filter("queue", job.queueName)),
    ...BOOKS.map(([name, title, value]) => jobs.some(value) && { title, optional: true, cell: (job) => filter(name, value(job)) }),
    column(null, "Hosts", hosts),
    column("slots", "Slots", (job) => count(job.slots), true),
    column("wallclockTime", "Run time", runTime, true),
    column("cpuTime", "CPU time", (job) => total(job, "cpuTime", duration), true),
    sortable
      ? column("memory", "Memory", (job) => present(job, "memory", size), true)
      : column(null, "Peak memory", (job) => total(job, "peakMemory", size), true),
    column("submissionTime", "Submitted", (job) => h("span.dim", minute(job.submissionTime)), true),
    !sortable && column(null, "Finished", (job) => h("span.dim", minute(job.finishTime)), true),
  ];
  return table(columns, jobs, (job) => ({ "data-key": job.jobUid }));
}
