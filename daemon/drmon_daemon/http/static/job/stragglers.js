// Finds the tasks of a parallel job that stand apart from their peers, by their present rates.

import { grouped, sum } from "../format.js";

/** Below this many CPUs the peers are idle, and their ratios are noise. */
const LEAST_RATE = 0.05;
/** A rate covers only the last sample, so smaller differences come and go. */
const BEHIND = 0.5;
const AHEAD = 2;
const LONG_WAIT = 0.2;

/** Of two in the middle, the higher: so of two ranks, the slower one is behind. */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** How many CPUs `0-3,8` lists. */
const cpuCount = (list) => sum(list.split(",").map((range) => range.split("-")).map(([first, last = first]) => last - first + 1));

export const latestTasks = (job) => job.tasks.filter((task) => task.attempt >= (job.attempt ?? 1));
export const isLive = (task) => task.finishTime === null && task.processes !== null;
export const taskLabel = (task) => (task.rank == null ? `task ${task.taskId}` : `rank ${task.rank}`);

/** Ids such as `2.0` and `2.1` are of one step. */
const launchOf = (task) => `${task.rank == null} ${task.stepId ?? task.taskId.match(/^(.+)\.[0-9]+$/)?.[1]}`;

/** One row for each task of the latest attempt. `usual` is its peers' median rate. */
export function compare(job) {
  const rows = latestTasks(job).map((task) => ({ task, live: isLive(task) }));
  const slots = new Map([...grouped(job.allocatedMachines, (share) => share.machineName)].map(([name, shares]) => [name, sum(shares.map((share) => share.slots))]));
  // A master often only launches the rest, and so does a task whose ranks are shown apart.
  const workers = rows.filter(({ task, live }) => live && task.role === "SLAVE" && task.partOf !== task.taskId);
  const measured = workers.filter(({ task }) => task.cpuRate != null && !task.stale);
  for (const peers of grouped(measured, ({ task }) => launchOf(task)).values()) {
    if (peers.length > 1) judge(peers, slots);
  }
  for (const sharers of grouped(workers.filter(({ task }) => task.cpuAffinity), ({ task }) => `${task.cpuAffinity} ${task.machineName} ${launchOf(task)}`).values()) {
    if (sharers.length > cpuCount(sharers[0].task.cpuAffinity)) sharers.forEach((row) => (row.sharers = sharers.length));
  }
  for (const row of rows) {
    const fresh = row.live && !row.task.stale;
    row.waits = fresh && row.task.runQueueWait >= LONG_WAIT;
    row.stopped = fresh && job.jobState !== "SUSPENDED" && row.task.threads?.stopped > 0;
    row.odd = Boolean(row.behind || row.ahead || row.waits || row.sharers || row.stopped);
  }
  return rows;
}

/** A task with no rank may stand for all of a host's slots, so as an outlier it must also differ in its rate per slot. */
function judge(peers, slots) {
  const byHost = grouped(peers, ({ task }) => task.machineName);
  const perSlot = ({ task }) => (task.rank == null ? (task.cpuRate * byHost.get(task.machineName).length) / (slots.get(task.machineName) || 1) : task.cpuRate);
  const [usual, usualPerSlot] = [({ task }) => task.cpuRate, perSlot].map((figure) => median(peers.map(figure)));
  for (const row of peers) {
    const ratios = [row.task.cpuRate / usual, perSlot(row) / usualPerSlot];
    row.usual = usual;
    row.relative = ratios[0];
    row.behind = usual >= LEAST_RATE && Math.max(...ratios) < BEHIND;
    // Ranks that sleep while they wait leave their straggler as the only busy one.
    row.ahead = row.task.cpuRate > AHEAD * LEAST_RATE && Math.min(...ratios) > AHEAD;
    row.alone = usual < LEAST_RATE;
  }
}
