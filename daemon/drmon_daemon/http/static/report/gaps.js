// The times in which drmon may have missed jobs.

import { h } from "../dom.js";
import { duration, sum } from "../format.js";
import { card, note, table } from "../parts/blocks.js";

/** Gaps that take less of a period than this are only listed, or each restart would mark a whole month. */
const SLIGHT = 0.01;

/** The gaps in order, with those that overlap joined. */
export function joined(gaps) {
  const spans = [];
  for (const { start, end } of gaps.toSorted((a, b) => a.start - b.start)) {
    const last = spans.at(-1);
    if (last?.end >= start) last.end = Math.max(last.end, end);
    else spans.push({ start, end });
  }
  return spans;
}

/** Gives a test of whether gaps take more than a slight part of a row's period. */
export function gapTest(gaps) {
  const spans = joined(gaps);
  return (row) => sum(spans.map(({ start, end }) => Math.max(0, Math.min(end, row.end) - Math.max(start, row.start)))) > SLIGHT * (row.end - row.start);
}

export function gapsCard(gaps, zone) {
  const columns = [
    { title: "From", cell: (gap) => zone.minute(gap.start) },
    { title: "To", cell: (gap) => zone.minute(gap.end) },
    { title: "Length", right: true, cell: (gap) => duration(gap.end - gap.start) },
    { title: "Cause", cell: (gap) => gap.cause },
  ];
  const list = h("div.tall", table(columns, gaps, () => ({ class: "odd" })));
  return gaps.length > 0 && card("Gaps in coverage", note("jobs or usage of these times may be missing"), list);
}
