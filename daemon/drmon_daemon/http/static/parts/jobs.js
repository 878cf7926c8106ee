// Jobs in a table, and the marks that their figures carry.

import { h } from "../dom.js";
import { count, duration, minute, plural, ratio, size, words } from "../format.js";
import { findingTitle } from "../job/findings.js";
import { stepHint } from "../job/steps.js";
import { href, hrefWith } from "../route.js";
import { say, shownId } from "../wording.js";
import { progress } from "./arrays.js";
import { clipped, meter, staleTag, table, tag } from "./blocks.js";
import { ending } from "./endings.js";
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

function outcome(job) {
  const cause = job.jobState === "FAILED" && ending(job.jobSubState, job);
  const [first, ...others] = job.findingKinds.map((kind) => findingTitle({ kind }));
  const found = first && tag(others.length ? `${first} +${others.length}` : first, "warn", [first, ...others].join(", "));
  // A failed step is a finding too.
  return [stateTag(job), cause && h("span.cause", cause), found ?? stepHint(job)];
}

/** On a phone, the array's progress is off the screen. */
const arrayOutcome = ({ state, counts }) => [stateTag({ jobState: state }), counts.FAILED > 0 && h("span.cause.narrow", `${count(counts.FAILED)} failed`)];

/**
 * With `sortable`, a heading sorts by its column; `narrow` gives the link of an owner, an account and so on.
 * With `folded`, an array's record stands for the whole array. Given `opened`, such a row can be opened: that is
 * false, or has the `tasks` and `more` to show under one `array`.
 */
export function jobTable(jobs, params, { sortable = true, narrow = (filter) => href("jobs", null, filter), folded = false, opened } = {}) {
  const isWhole = (job) => folded && job.array !== null;
  const opener = (job) => {
    const open = job === opened?.array;
    return h("a.opener", { href: hrefWith({ open: open ? null : job.jobId }), "aria-expanded": String(open), "aria-label": `The tasks of ${job.jobId}` });
  };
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
    column("jobId", "Job", (job) => [h("a.row-link", { href: jobHref(job) }, clipped(shownId(job))), isWhole(job) && opened !== undefined && opener(job)]),
    column("jobName", "Name", (job) => [clipped(job.jobName), job.arrayRemainder && !isWhole(job) && tag(plural(job.taskCount, "task"))]),
    column("jobOwner", "Owner", (job) => filter("owner", job.jobOwner)),
    column("jobState", "State", (job) => [isWhole(job) ? arrayOutcome(job.array) : outcome(job), job.stale && staleTag()]),
    column("queueName", say("Queue"), (job) => filter("queue", job.queueName)),
    ...BOOKS.map(([name, title, value]) => jobs.some(value) && { title, optional: true, cell: (job) => filter(name, value(job)) }),
    // An array has none of the next five figures.
    { ...column(null, say("Hosts"), (job) => (isWhole(job) ? progress(job.array) : hosts(job))), span: (job) => (isWhole(job) ? 5 : 1) },
    column("slots", say("Slots"), (job) => count(job.slots), true),
    column("wallclockTime", "Run time", runTime, true),
    column("cpuTime", "CPU time", (job) => total(job, "cpuTime", duration), true),
    sortable
      ? column("memory", "Memory", (job) => present(job, "memory", size), true)
      : column(null, "Peak memory", (job) => total(job, "peakMemory", size), true),
    column("submissionTime", "Submitted", (job) => h("span.dim", minute(job.submissionTime)), true),
    !sortable && column(null, "Finished", (job) => h("span.dim", minute(job.finishTime)), true),
  ];
  const tasks = new Set(opened?.tasks);
  const rows = jobs.flatMap((job) => (job === opened?.array ? [job, ...tasks, h("span.small", opened.more)] : job));
  return table(columns, rows, (job) => ({ class: (tasks.has(job) || job instanceof Node) && "member", "data-key": job.jobUid }));
}
