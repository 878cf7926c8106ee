// A job's steps, and the labels for failed steps.

import { h } from "../dom.js";
import { count, duration, moment, plural, size, words } from "../format.js";
import { card, clipped, note, some, table, tag } from "../parts/blocks.js";
import { total } from "../parts/marks.js";

const ROWS = 50;
const TONES = { RUNNING: "busy", DONE: "good", FAILED: "bad" };

const outOfMemory = (step) => step.cause === "MEMORY_LIMIT" || step.oomKills > 0;

/** The latest attempt's steps that ran out of memory. In a list, a job has only its first failed steps. */
const killed = (job) =>
  (job.steps?.length ? job.steps : job.failedSteps).filter((step) => step.state === "FAILED" && step.attempt >= (job.attempt ?? 1) && outOfMemory(step));

/** A tag for a failure inside the job that the job's state does not show. */
export function stepHint(job) {
  if (killed(job).length || job.oomKills > 0) return tag("out of memory", "bad", "A step or a process was killed for lack of memory");
  return job.failedStepCount > 0 && tag(`${plural(job.failedStepCount, "step")} failed`, "warn");
}

export function memoryWarning(job) {
  const steps = killed(job);
  if (!steps.length && !job.oomKills) return null;
  const named = ({ stepId, name }) => [stepId, name && name !== stepId && [" (", h("bdi", name), ")"]];
  const who = steps.length ? [steps.length > 1 ? "Steps " : "Step ", some(steps, 3, named)] : `${count(job.oomKills)} of its processes`;
  const limit = job.enforced?.memoryLimit;
  const own = steps[0]?.memoryLimit;
  return [
    who,
    ` ${(steps.length || job.oomKills) > 1 ? "were" : "was"} killed for lack of memory`,
    job.jobState === "DONE" ? ", though the job's script succeeded." : ".",
    own > 0 && size(own) !== size(limit) && ` Step ${steps[0].stepId} was held to ${size(own)} on a node.`,
    limit > 0 && ` The job's limit is ${size(limit)}.`,
  ];
}

function ending(step) {
  const cause = outOfMemory(step) ? "out of memory" : step.cause && !["NONZERO_EXIT", "SIGNALLED"].includes(step.cause) && words(step.cause).toLowerCase();
  const status = step.terminatingSignal ?? (step.exitStatus !== null && `exit ${step.exitStatus}`);
  return [cause, status].filter(Boolean).join(", ") || null;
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
    { title: "End", cell: ending },
    { title: "Started", cell: (step) => moment(step.startTime) },
    { title: "Run time", right: true, cell: (step) => duration(step.startTime === null || end(step) === null ? null : end(step) - step.startTime) },
    { title: "CPU time", right: true, cell: (step) => total(step, "cpuTime", duration) },
    { title: "Peak of a task", right: true, cell: (step) => total(step, "peakMemory", size) },
  ];
  const aside = rows.length < job.steps.length && note(`${ROWS} of ${count(job.steps.length)}: failed, running and latest`);
  return card("Steps", aside, h("div.tall", table(columns, rows, (step) => ({ "data-key": `${step.attempt} ${step.stepId}` }))));
}
