// The report's use and waste, group by group.

import { h } from "../dom.js";
import { count, hours, most, plural, ratio, UNKNOWN } from "../format.js";
import { card, clipped, meter, note, reservationLink, stat, table } from "../parts/blocks.js";
import { isFloor } from "../parts/marks.js";
import { hrefWith } from "../route.js";

export const GROUPS = new Map([
  ["owner", "Owner"],
  ["queue", "Queue"],
  ["project", "Project"],
  ["account", "Account"],
  ["name", "Job name"],
  ["reservation", "Reservation"],
]);

const mark = (sign, why) => h("span.floor", { title: why }, `${sign} `);
const slotHours = (row) => [isFloor(row, "slotTime") && mark("≥", "The slots of some jobs are not known"), hours(row.slotTime)];
const reservedHours = (row) => [isFloor(row, "reservedSlotTime") && mark("≥", "It was resized or deleted unseen"), hours(row.reservedSlotTime)];
const gpuHours = (row) => [isFloor(row, "gpuTime") && mark("≥", "The GPUs of some jobs are not known"), hours(row.gpuTime)];
const memoryTime = (row) => (row.unusedMemoryTime === null ? null : row.unusedMemoryTime / 2 ** 30);

/** A figure that rests on CPU time, marked by how well the CPU time is known. */
function ofCpu(row, key) {
  if (row[key] === null) return UNKNOWN;
  return [
    isFloor(row, key) && mark("≥", "Some of the jobs were not wholly measured"),
    row.estimatedCpuTime > 0 && mark("≈", "Estimated in part"),
    hours(row[key]),
  ];
}

function defaults({ inheritedLimitJobs: sure, defaultLimitJobs: maybe }) {
  return maybe ? `${count(sure)} to ${count(sure + maybe)}` : count(sure);
}

/** A column that the daemon can sort by has the API's name for it in `rank`, and a `value`. */
const WASTES = [
  { rank: "idle-slots", title: "Idle slot-hours", value: (row) => row.idleSlotTime, cell: (row) => ofCpu(row, "idleSlotTime") },
  { rank: "idle-gpus", title: "Idle GPU-hours", value: (row) => row.idleGpuTime },
  { rank: "memory", title: "Unused memory, GiB-hours", value: memoryTime, cell: (row) => [isFloor(row, "unusedMemoryTime") && mark("≥", "Runs whose peak is not exact are left out"), hours(memoryTime(row))] },
  { rank: "time", title: "Unused wallclock, slot-hours", value: (row) => row.unusedWallclockTime },
  { rank: "defaults", title: "Jobs on default limits", value: (row) => (row.inheritedLimitJobs === null ? null : row.inheritedLimitJobs + row.defaultLimitJobs), cell: defaults },
];

function grouped(report, rows, figures, ranked) {
  const name = (row) => {
    if (row === report.total) return "Total";
    if (row.key === null) return h("span.dim", "(none)");
    if (report.by === "reservation") return reservationLink(row.key, clipped(row.key), "row-link");
    if (report.by === "owner") return h("a.row-link", { href: hrefWith({ owner: row.key, by: "name" }), title: "By job name" }, clipped(row.key));
    return clipped(row.key);
  };
  const column = ({ rank, title, value, cell = (row) => hours(value(row)) }) => {
    const leads = rank === ranked;
    const top = leads && most(rows.map(value));
    const bar = (row) => (row === report.total ? h("span.meter.blank") : meter(value(row) === null ? null : ratio(value(row), top) ?? 0, { tone: figures === WASTES && "warn", silent: true }));
    return {
      title: rank ? h("a", { href: hrefWith({ sort: rank }) }, title) : title,
      right: true,
      sort: leads && "descending",
      cell: leads ? (row) => h("span.gauge.wide", h("span", cell(row)), bar(row)) : cell,
    };
  };
  const total = rows.length + report.omitted > 1 ? [report.total] : [];
  const columns = [{ title: GROUPS.get(report.by), cell: name }, ...figures.filter(Boolean).map(column)];
  return table(columns, [...rows, ...total], (row) => (row === report.total ? { class: "total" } : { "data-key": JSON.stringify(row.key) }));
}

export const useStats = (total) =>
  h(
    "div.stats",
    stat("Jobs", count(total.jobs)),
    stat("Slot-hours", slotHours(total), total.unmeasuredSlotTime > 0 && `${hours(total.unmeasuredSlotTime)} not measured`),
    stat("CPU-hours", ofCpu(total, "cpuTime")),
    stat("Idle slot-hours", ofCpu(total, "idleSlotTime")),
    stat("GPU-hours", gpuHours(total), total.idleGpuTime !== null && `${hours(total.idleGpuTime)} seen idle`),
  );

const legend = (...notes) => h("div.legend", notes.filter(Boolean).map((text) => h("span", text)));

export function useCard(report) {
  const { items, total, omitted } = report;
  const figures = [
    { title: "Jobs", cell: (row) => count(row.jobs) },
    total.reservedSlotTime > 0 && { title: "Reserved slot-hours", value: (row) => row.reservedSlotTime, cell: reservedHours },
    { rank: "slots", title: "Slot-hours", value: (row) => row.slotTime, cell: slotHours },
    total.unmeasuredSlotTime > 0 && { title: "Not measured", value: (row) => row.unmeasuredSlotTime },
    { rank: "cpu", title: "CPU-hours", value: (row) => row.cpuTime, cell: (row) => ofCpu(row, "cpuTime") },
    items.some((row) => row.normalizedCpuTime !== null) && { title: "HS06-hours", cell: (row) => ofCpu(row, "normalizedCpuTime") },
    { rank: "gpus", title: "GPU-hours", value: (row) => row.gpuTime, cell: gpuHours },
  ];
  return card(
    "Use",
    omitted > 0 && note(`the total has ${plural(omitted, "more group")}`),
    grouped(report, items, figures, report.sort),
    legend(
      total.reservedSlotTime > 0 && "Reserved slot-hours lack any time before drmon first saw a reservation, or after it last did.",
      total.unmeasuredSlotTime > 0 && `≥ The CPU time of ${hours(total.unmeasuredSlotTime)} slot-hours is not wholly known. They count as neither busy nor idle.`,
      total.unknownSlotJobs > 0 && `≥ No scheduler has given the slots of ${plural(total.unknownSlotJobs, "job")}, whose CPU time may not be whole either.`,
      total.estimatedCpuTime > 0 && `≈ ${hours(total.estimatedCpuTime)} CPU-hours are of runs that cross an end of the range, and were split evenly over their time.`,
    ),
  );
}

export function wasteCard(report) {
  const { rank, value } = WASTES.find((waste) => waste.rank === report.sort) ?? WASTES[0];
  const rows = report.items.toSorted((a, b) => (value(b) ?? -1) - (value(a) ?? -1));
  return card(
    "Waste",
    report.omitted > 0 && rank !== report.sort && note("of the groups above; choose a heading to rank all"),
    grouped(report, rows, WASTES, rank),
    legend(
      "Idle: time suspended is left out, and so are threads that came with a whole core.",
      "Memory: set aside beyond each run's peak, of runs whose peak is exact.",
      "Wallclock: what runs had left when they ended.",
      `Default limits: jobs known to run on a default wallclock or memory.${report.total.defaultLimitJobs ? " The higher count adds those whose limit equals the default." : ""}`,
    ),
  );
}
