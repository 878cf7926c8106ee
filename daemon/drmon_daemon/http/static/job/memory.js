// A job's memory on each of its hosts. The limit there is what kills it, and not the sum of all.

import { h } from "../dom.js";
import { count, grouped, most, plural, ratio, size, sum } from "../format.js";
import { card, hostLink, meter, note, some, table, tag } from "../parts/blocks.js";
import { atLeast, isFloor } from "../parts/marks.js";
import { say } from "../wording.js";
import { isLive, latestTasks, taskLabel } from "./stragglers.js";

const ROWS = 32;
export const NEAR_LIMIT = 0.9;

/** Whether a size is above another by more than two ways of measuring explain. The daemon's rule is the same. */
const exceeds = (figure, other) => figure - other > Math.max(0.02 * figure, 16 * 2 ** 20);

/** The hosts on which a limit was seen, the fullest first. */
export function memoryByHost(job) {
  const rows = [...grouped(latestTasks(job), (task) => task.machineName)].map(([name, tasks]) => {
    const live = tasks.filter(isLive);
    // A step may have a lower limit of its own, so the highest is the nearest to the job's.
    const limit = most(tasks.map((task) => task.memoryLimit)) || null;
    const now = live.length && live.every((task) => task.memory !== null && !task.stale) ? sum(live.map((task) => task.memory)) : null;
    const peak = most([now, ...tasks.flatMap((task) => [task.jobPeakMemory, task.peakMemory])]) || null;
    const ceiling = most(tasks.map((task) => task.jobPeakCeiling));
    const exact = !isFloor(job, "peakMemory") && ceiling > 0 && !exceeds(ceiling, peak);
    const lower = new Map(tasks.filter((task) => task.stepId && task.memoryLimit && task.memoryLimit < limit).map((task) => [task.stepId, task.memoryLimit]));
    return { name, tasks, limit, now, peak, exact, lower, kills: sum(tasks.map((task) => task.oomKills ?? 0)) };
  });
  const fullness = (row) => (row.kills > 0) + ratio(row.now ?? row.peak, row.limit);
  // Use beyond a limit shows that the limit was only one step's.
  return rows.filter((row) => row.limit && !exceeds(row.peak, row.limit)).sort((a, b) => fullness(b) - fullness(a));
}

export const hostPeak = (row) => (row.exact ? size(row.peak) : atLeast(size(row.peak)));

export function hostMeter(row, key) {
  const part = ratio(row[key], row.limit);
  // A floor can show that use was high, but not that it was low.
  const known = key === "now" || row.exact || part > NEAR_LIMIT;
  return meter(known ? part : null, { tone: key === "peak" && row.kills ? "bad" : part > NEAR_LIMIT && "warn" });
}

export function memoryPanel({ job }) {
  const rows = memoryByHost(job);
  if (!rows.length || (job.allocatedMachines.length < 2 && !rows[0].lower.size)) return null;
  const notes = ({ tasks, kills, lower }) => {
    const killed = tasks.filter((task) => task.oomKills > 0 && task.terminatingSignal === "SIGKILL");
    return [
      kills > 0 && tag(killed.length === kills ? [some(killed, 3, taskLabel), " killed"] : plural(kills, "kill"), "bad", "Killed for lack of memory"),
      lower.size > 0 && note(some([...lower], 3, ([step, limit]) => `step ${step} is held to ${size(limit)}`)),
    ];
  };
  const columns = [
    { title: say("Host"), cell: (row) => h("div.notes", hostLink(row.name), notes(row)) },
    rows.some((row) => row.now !== null) && { title: "Now", right: true, cell: (row) => h("span.gauge", size(row.now), hostMeter(row, "now")) },
    { title: "Peak", right: true, cell: (row) => h("span.gauge", hostPeak(row), hostMeter(row, "peak")) },
    { title: "Limit", right: true, cell: (row) => size(row.limit) },
  ];
  const aside = rows.length > ROWS && note(`the fullest ${ROWS} of ${count(rows.length)}`);
  return card(say("Memory on each host"), aside, h("div.tall.slim", table(columns, rows.slice(0, ROWS), (row) => ({ "data-key": row.name }))));
}
