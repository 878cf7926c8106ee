// The report's use, waits, ends and waste, group by group.

import { h } from "../dom.js";
import { count, duration, hours, most, percent, plural, ratio, sum, UNKNOWN } from "../format.js";
import { card, meter, note, stat, table } from "../parts/blocks.js";
import { causeTitle } from "../parts/endings.js";
import { isFloor } from "../parts/marks.js";
import { hrefWith } from "../route.js";
import { say } from "../wording.js";
import { groupsOf, isPeriod, jobsHref, keyColumns } from "./groups.js";
import { coversPart } from "./utilisation.js";

/** A table with more rows than this scrolls by itself, so that the cards below stay within reach. */
const LONG = 20;

const mark = (sign, why) => h("span.floor", { title: why }, `${sign} `);

/** A figure in hours, with a mark if it is a floor. One that is too small to print is only known to be above nothing. */
function floored(row, key, why, value = row[key]) {
  const text = hours(value);
  if (!isFloor(row, key) || text === UNKNOWN) return text;
  return text.startsWith("<") ? [mark(">", say(why)), "0"] : [mark("≥", say(why)), text];
}

const slotHours = (row) => floored(row, "slotTime", "The slots of some jobs are not known");
const reservedHours = (row) => floored(row, "reservedSlotTime", "It was resized or deleted unseen");
const gpuHours = (row) => floored(row, "gpuTime", "The GPUs of some jobs are not known");
const inGib = (bytes) => (bytes === null ? null : bytes / 2 ** 30);
const unusedMemory = (row) => inGib(row.unusedMemoryTime);
const memoryHours = (row) => floored(row, "memoryTime", "What was set aside for some jobs is not known", inGib(row.memoryTime));
const billingHours = (row) => floored(row, "billingTime", "The billing units of some jobs are not known");
const byPeriod = (report) => groupsOf(report.by).some(isPeriod);

export const endedJobs = (row) => sum(Object.values(row.ends));
const failures = (row) => endedJobs(row) - (row.ends.DONE ?? 0);
/** The ways in which the report's jobs ended: DONE, and then the commonest first. */
export const causesOf = ({ total: { ends } }) => Object.keys(ends).sort((a, b) => (b === "DONE") - (a === "DONE") || ends[b] - ends[a] || (a < b ? -1 : 1));

/** A figure that rests on CPU time, marked by how well the CPU time is known. */
function ofCpu(row, key) {
  if (row[key] === null) return UNKNOWN;
  const estimated = row.estimatedCpuTime > 0 && !hours(row[key]).startsWith("<");
  return [floored(row, key, "Some of the jobs were not wholly measured")].flat().toSpliced(-1, 0, estimated && mark("≈", "Estimated in part"));
}

function defaults({ inheritedLimitJobs: sure, defaultLimitJobs: maybe }) {
  return maybe ? `${count(sure)} to ${count(sure + maybe)}` : count(sure);
}

/** A column that the daemon can sort by has the API's name for it in `rank`, and a `value`. */
const WASTES = [
  { rank: "idle-slots", title: "Idle slot-hours", value: (row) => row.idleSlotTime, cell: (row) => ofCpu(row, "idleSlotTime") },
  { rank: "idle-gpus", title: "Idle GPU-hours", value: (row) => row.idleGpuTime },
  { rank: "memory", title: "Unused memory, GiB-hours", value: unusedMemory, cell: (row) => floored(row, "unusedMemoryTime", "Runs whose peak is not exact are left out", unusedMemory(row)) },
  { rank: "time", title: "Unused wallclock, slot-hours", value: (row) => row.unusedWallclockTime },
  { rank: "defaults", title: "Jobs on default limits", value: (row) => (row.inheritedLimitJobs === null ? null : row.inheritedLimitJobs + row.defaultLimitJobs), cell: defaults },
];

function grouped(report, rows, figures, ranked) {
  const column = ({ rank, title, value, cell = (row) => hours(value(row)) }) => {
    const leads = rank === ranked;
    const top = leads && most(rows.map(value));
    const bar = (row) => (row === report.total ? h("span.meter.blank") : meter(value(row) === null ? null : ratio(value(row), top) ?? 0, { tone: figures === WASTES && "warn", silent: true }));
    return {
      title: rank ? h("a", { href: hrefWith({ sort: rank }) }, say(title)) : say(title),
      right: true,
      sort: leads && !byPeriod(report) && "descending",
      cell: leads ? (row) => h("span.gauge.wide", h("span", cell(row)), bar(row)) : cell,
    };
  };
  const total = rows.length + report.omitted > 1 ? [report.total] : [];
  const columns = [...keyColumns(report), ...figures.filter(Boolean).map(column)];
  const attributes = (row) => (row === report.total ? { class: "total" } : { "data-key": JSON.stringify(row.keys) });
  return h("div", { class: rows.length > LONG && "long" }, table(columns, [...rows, ...total], attributes));
}

export const useStats = (total) =>
  h(
    "div.stats",
    stat("Jobs", count(total.jobs)),
    stat(say("Slot-hours"), slotHours(total), total.unmeasuredSlotTime > 0 && `${hours(total.unmeasuredSlotTime)} not measured`),
    stat("CPU-hours", ofCpu(total, "cpuTime")),
    stat(say("Idle slot-hours"), ofCpu(total, "idleSlotTime")),
    stat("GPU-hours", gpuHours(total), total.idleGpuTime !== null && `${hours(total.idleGpuTime)} seen idle`),
    total.billingTime > 0 && stat("Billing-hours", billingHours(total)),
    stat("Median wait", duration(total.medianWait), total.p90Wait !== null && `90% within ${duration(total.p90Wait)}`),
  );

const legend = (...notes) => h("div.legend", notes.filter(Boolean).map((text) => h("span", say(text))));

function jobsLink(report, row, params, verb, number) {
  const link = number > 0 && jobsHref(report, row, params, verb);
  return link ? h("a", { href: link, title: `List the jobs that ${verb} in this time` }, count(number)) : count(number);
}

function utilisationCell({ utilisation, start, end }, report) {
  const part = ratio(utilisation?.usedSlotTime, utilisation?.capacitySlotTime);
  if (part === null) return UNKNOWN;
  const partial = coversPart(utilisation, (end ?? report.until) - (start ?? report.since));
  return [partial && mark("≈", `Of the ${duration(utilisation.knownTime)} in which drmon knew the capacity`), percent(part)];
}

export function useCard(report, params) {
  const { items, total, omitted } = report;
  const figures = [
    { title: "Jobs", cell: (row) => jobsLink(report, row, params, "ran", row.jobs) },
    total.reservedSlotTime > 0 && { title: "Reserved slot-hours", value: (row) => row.reservedSlotTime, cell: reservedHours },
    { rank: "slots", title: "Slot-hours", value: (row) => row.slotTime, cell: slotHours },
    items.some((row) => row.utilisation?.capacitySlotTime) && { title: "Of capacity", cell: (row) => utilisationCell(row, report) },
    total.unmeasuredSlotTime > 0 && { title: "Not measured", value: (row) => row.unmeasuredSlotTime },
    { rank: "cpu", title: "CPU-hours", value: (row) => row.cpuTime, cell: (row) => ofCpu(row, "cpuTime") },
    items.some((row) => row.normalizedCpuTime !== null) && { title: "HS06-hours", cell: (row) => ofCpu(row, "normalizedCpuTime") },
    { rank: "gpus", title: "GPU-hours", value: (row) => row.gpuTime, cell: gpuHours },
    { rank: "allocated-memory", title: "Memory, GiB-hours", value: (row) => row.memoryTime, cell: memoryHours },
    total.billingTime > 0 && { rank: "billing", title: "Billing-hours", value: (row) => row.billingTime, cell: billingHours },
  ];
  return card(
    "Use",
    omitted > 0 && note(`the highest ${count(items.length)}; the total has ${plural(omitted, "more group")}`),
    grouped(report, items, figures, report.sort),
    legend(
      byPeriod(report) && "The first and the last period count only their part of the range.",
      items.some((row) => row.keys[groupsOf(report.by).indexOf("machine")] === null) && "Not known: the scheduler did not tell a job's hosts, or its slots on each.",
      total.reservedSlotTime > 0 && "Reserved slot-hours lack any time before drmon first saw a reservation, or after it last did.",
      total.unmeasuredSlotTime > 0 && `≥ The CPU time of ${hours(total.unmeasuredSlotTime)} slot-hours is not wholly known. They count as neither busy nor idle.`,
      total.unknownSlotJobs > 0 && `≥ No scheduler has given the slots of ${plural(total.unknownSlotJobs, "job")}, whose CPU time may not be whole either.`,
      total.estimatedCpuTime > 0 && `≈ ${hours(total.estimatedCpuTime)} CPU-hours are of runs that cross an end of the range, and were split evenly over their time.`,
    ),
  );
}

export function outcomesCard(report, params) {
  const tally = (number) => (number ? count(number) : h("span.dim", "0"));
  const figures = [
    { title: "Started", cell: (row) => count(row.startedJobs) },
    { rank: "wait", title: "Median wait", value: (row) => row.medianWait, cell: (row) => duration(row.medianWait) },
    { title: "90th percentile", cell: (row) => duration(row.p90Wait) },
    { title: "Ended", cell: (row) => jobsLink(report, row, params, "finished", endedJobs(row)) },
    { title: "Done", cell: (row) => tally(row.ends.DONE) },
    { rank: "failures", title: "Not done", value: failures, cell: (row) => tally(failures(row)) },
    ...causesOf(report).filter((cause) => cause !== "DONE").map((cause) => ({ title: cause === "FAILED" ? "Cause not known" : causeTitle(cause), cell: (row) => tally(row.ends[cause]) })),
  ];
  return card(
    "Waits and ends",
    null,
    grouped(report, report.items, figures, report.sort),
    legend("Waits are from submission to the first start, of the jobs that started in this time.", "Ended includes jobs that never ran. The columns after Not done are its causes."),
  );
}

export function wasteCard(report) {
  const { rank, value } = WASTES.find((waste) => waste.rank === report.sort) ?? WASTES[0];
  const rows = byPeriod(report) ? report.items : report.items.toSorted((a, b) => (value(b) ?? -1) - (value(a) ?? -1));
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
