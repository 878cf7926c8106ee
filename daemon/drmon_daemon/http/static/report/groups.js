// What a report's rows stand for, and where they lead.

import { h } from "../dom.js";
import { clipped, reservationLink, tag } from "../parts/blocks.js";
import { FILTERS, filtersOf } from "../parts/filters.js";
import { href, hrefWith } from "../route.js";
import { say } from "../wording.js";
import { gapTest } from "./gaps.js";
import { exactly } from "./range.js";

export const filterOf = (group) => (group === "reservation" ? "reservationId" : group);

export const PERIODS = new Map([["hour", "Hour"], ["day", "Day"], ["week", "Week"], ["month", "Month"]]);
export const GROUPS = new Map([...[...FILTERS].map(([name, label]) => [name === "reservationId" ? "reservation" : name, label]), ...PERIODS]);

export const groupsOf = (by) => (by || "owner").split(",");
export const isPeriod = (group) => PERIODS.has(group);
/** The key of an hour has its offset from UTC, which tells apart the two that clocks repeat. */
export const periodName = (key) => key.replace(/T(\d\d:\d\d)/, " $1 ").trim();

/** The filters that pick a row's jobs. Null if one of its keys is "none", which no filter can ask for. */
function rowFilters(report, row) {
  const groups = groupsOf(report.by);
  const labels = row.keys.map((key, index) => [filterOf(groups[index]), key]).filter(([name]) => !isPeriod(name));
  return labels.some(([, key]) => key === null) ? null : Object.fromEntries(labels);
}

/** The address of the jobs that "ran" or "finished" in the row's time, or null. */
export function jobsHref(report, row, params, verb) {
  const filters = rowFilters(report, row);
  const range = { [`${verb}After`]: row.start ?? report.since, [`${verb}Before`]: row.end ?? report.until };
  return filters && href("jobs", null, { history: "true", ...filtersOf(params), ...filters, ...range });
}

function keyCell(report, row, index) {
  const [group, key] = [groupsOf(report.by)[index], row.keys[index]];
  const kind = index === 0 && "row-link";
  if (key === null) return h("span.dim", group === "machine" ? "(not known)" : "(none)");
  if (group === "reservation") return reservationLink(key, clipped(key), kind);
  const next = group === "owner" ? "name" : "owner";
  // A row of two groupings leads to that row's jobs, and not to all with one of its keys.
  const both = group === "name" && rowFilters(report, row);
  const [narrowed, text] = isPeriod(group) ? [exactly(row.start, row.end), periodName(key)] : [both || { [group]: key }, clipped(key)];
  return h("a", { class: kind, href: hrefWith({ ...narrowed, by: next }), title: group === "name" ? "Its jobs and its suggested limits" : `By ${GROUPS.get(next).toLowerCase()}` }, text);
}

/** A column for each grouping. A key leads to a report of that group alone. */
export function keyColumns(report) {
  const isGapped = gapTest(report.gaps);
  const doubt = (group, row) => isPeriod(group) && isGapped(row) && tag("gap", "warn", "Jobs of this time may be missing");
  return groupsOf(report.by).map((group, index) => ({
    title: say(GROUPS.get(group)),
    cell: (row) => (row === report.total ? (index ? "" : "Total") : [keyCell(report, row, index), doubt(group, row)]),
  }));
}
