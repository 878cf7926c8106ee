// Finds the tasks of a parallel job that stand apart from their peers.

import { sum } from "../format.js";
import { exact } from "../parts/marks.js";

/** Hosts sample at different moments, so younger tasks can look like outliers by chance. */
const LEAST_AGE = 120;
const LEAST_PEERS = 3;
/** Below this many CPUs the peers are idle, and their ratios are noise. */
const LEAST_RATE = 0.05;
const BEHIND = 0.8;
const AHEAD = 1.5;
export const LONG_WAIT = 0.2;

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** How many CPUs `0-3,8` lists. */
export const cpuCount = (list) =>
  sum(list.split(",").map((range) => range.split("-")).map(([first, last = first]) => last - first + 1));

/** One row for each task of the latest attempt. `usual` is its peers' median CPU time. */
export function compare(job) {
  const latest = job.tasks.filter((task) => task.attempt >= (job.attempt ?? 1));
  const rows = latest.map((task) => {
    const live = task.finishTime === null && task.processes !== null;
    const end = task.finishTime ?? (live && !task.stale ? job.updateTime : null);
    const age = end === null || task.startTime === null ? 0 : end - task.startTime;
    return { task, live, rate: age >= LEAST_AGE && exact(task, "cpuTime") !== null ? task.cpuTime / age : null };
  });
  const slots = new Map([...grouped(job.allocatedMachines, (share) => share.machineName)].map(([name, shares]) => [name, sum(shares.map((share) => share.slots))]));
  // A master often only launches the rest. Ids such as `2.0` and `2.1` are of one step.
  const slaves = rows.filter(({ task, rate }) => task.role === "SLAVE" && rate !== null);
  for (const peers of grouped(slaves, ({ task }) => task.taskId.match(/^(.+)\.[0-9]+$/)?.[1]).values()) {
    if (peers.length >= LEAST_PEERS) judge(peers, slots);
  }
  const pinned = rows.filter(({ task, live }) => live && task.role === "SLAVE" && task.cpuAffinity);
  for (const sharers of grouped(pinned, ({ task }) => `${task.cpuAffinity} ${task.machineName}`).values()) {
    if (sharers.length > cpuCount(sharers[0].task.cpuAffinity)) sharers.forEach((row) => (row.sharers = sharers.length));
  }
  for (const row of rows) {
    row.waits = row.live && !row.task.stale && row.task.runQueueWait >= LONG_WAIT;
    row.odd = Boolean(row.behind || row.ahead || row.waits || row.sharers);
  }
  return rows;
}

/** One task may stand for all of a host's slots, so an outlier must also differ in its rate per slot. */
function judge(peers, slots) {
  const byHost = grouped(peers, ({ task }) => task.machineName);
  const perSlot = ({ task, rate }) => (rate * byHost.get(task.machineName).length) / (slots.get(task.machineName) || 1);
  const [rate, slotRate, usual] = [(row) => row.rate, perSlot, (row) => row.task.cpuTime].map((figure) => median(peers.map(figure)));
  for (const row of peers) {
    const ratios = [row.rate / rate, perSlot(row) / slotRate];
    row.usual = usual;
    row.relative = ratios[0];
    row.behind = rate >= LEAST_RATE && Math.max(...ratios) < BEHIND;
    // Ranks that sleep while they wait leave their straggler as the only busy one.
    row.ahead = row.rate > AHEAD * LEAST_RATE && Math.min(...ratios) > AHEAD;
    row.alone = rate < LEAST_RATE;
  }
}
