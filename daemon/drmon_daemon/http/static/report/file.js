// The report as a CSV file, in seconds and bytes.

import { fields, toCsv, verbatim } from "../csv.js";
import { count, plural } from "../format.js";
import { groupsOf, isPeriod } from "./groups.js";
import { causesOf } from "./tables.js";

const FIGURES = fields(`
  start end jobs slotTime unknownSlotJobs cpuTime estimatedCpuTime normalizedCpuTime gpuTime unmeasuredSlotTime idleSlotTime
  idleGpuTime unusedMemoryTime unusedWallclockTime inheritedLimitJobs defaultLimitJobs floors reservedSlotTime memoryTime
  billingTime startedJobs medianWait p90Wait`);
const UTILISATION = fields(`
  utilisation.knownTime utilisation.capacitySlotTime utilisation.usedSlotTime utilisation.downSlotTime
  utilisation.drainedSlotTime utilisation.reservedSlotTime utilisation.freeSlotTime`);

export function reportFile(report, zone) {
  const groups = groupsOf(report.by);
  const columns = [
    ...groups.map((group, index) => [group, ({ keys }) => (isPeriod(group) ? verbatim(keys[index]) : keys[index])]),
    ...FIGURES,
    ...causesOf(report).map((cause) => [`ends.${cause}`, (row) => row.ends[cause] ?? 0]),
    ...(report.items.some((row) => row.utilisation) ? UTILISATION : []),
  ];
  return {
    name: `drmon-report-${groups.join("-")}-${zone.day(report.since)}-${zone.day(Math.max(report.since, report.until - 1))}.csv`,
    text: toCsv(columns, report.items),
    lack: report.omitted > 0 && `The file has ${count(report.items.length)} rows, and lacks ${plural(report.omitted, "more row")}. Narrow the range or add a filter.`,
  };
}
