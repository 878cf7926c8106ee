// Use and waiting over time, from a report by a period. Each period is as wide as its part of the range.

import { h } from "../dom.js";
import { decimal, duration, most, plural, sum } from "../format.js";
import { card, empty, note } from "../parts/blocks.js";
import { gridLevels } from "../parts/chart.js";
import { isFloor } from "../parts/marks.js";
import { say } from "../wording.js";
import { gapTest, joined } from "./gaps.js";
import { periodName } from "./groups.js";
import { coversPart, UNAVAILABLE } from "./utilisation.js";

const WIDTH = 10_000;
const WAIT_LEVELS = [0, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400];
/** Waits run from seconds to weeks, so their scale is logarithmic above this many seconds. */
const SHORT_WAIT = 20;

/** The rows, each with its `length` and whether it is `gapped`. */
function periodsOf({ items, gaps }) {
  const isGapped = gapTest(gaps);
  return items.map((row) => ({ ...row, length: row.end - row.start, gapped: isGapped(row) }));
}

/** A period with no jobs is a true zero only if drmon was watching. */
function slotsInUse({ slotTime, jobs, gapped, length }) {
  if (slotTime) return slotTime / length;
  return gapped || (slotTime === null && jobs > 0) ? null : 0;
}

/** Draws steps, with `height` giving a value's part of the plot's height. */
function pen({ since, until }, periods, height) {
  const x = (instant) => ((WIDTH * (instant - since)) / (until - since)).toFixed(1);
  const y = (value) => (100 - 100 * height(value)).toFixed(2);
  const path = (kind, steps) => h("path", { class: kind, d: steps.filter(Boolean).join("") });
  return {
    x,
    y,
    line(kind, value) {
      const values = periods.map(value);
      return path(`line ${kind}`, periods.map(({ start, end }, index) =>
        values[index] !== null && `${values[index - 1] == null ? "M" : "L"}${x(start)} ${y(values[index])}H${x(end)}`));
    },
    /** `edges` gives a period's lower and upper value, or nothing. */
    band: (kind, edges) =>
      path(`band ${kind}`, periods.map((period) => {
        const pair = edges(period);
        return pair && pair[1] > pair[0] && `M${x(period.start)} ${y(pair[0])}V${y(pair[1])}H${x(period.end)}V${y(pair[0])}z`;
      })),
  };
}

function plot({ series, periods, zone, draw, label, levels, format, paths, tip }) {
  const { since, until, by, gaps } = series;
  const place = ({ start, end }) => `left:${(100 * draw.x(start)) / WIDTH}%;width:${(100 * (end - start)) / (until - since)}%`;
  const when = (part) => (by === "hour" ? zone.minute(since + part * (until - since)) : zone.day(Math.min(until - 1, since + part * (until - since))));
  const heading = (period) => (by === "week" ? `${period.key}, from ${zone.day(period.start)}` : periodName(period.key));
  const lines = (period) => [heading(period), ...tip(period), period.gapped && "Jobs of this time may be missing"].filter(Boolean);
  return h(
    "div.chart.periods",
    { role: "img", "aria-label": `${label}, by ${by} from ${when(0)} to ${when(1)}` },
    h(
      "div.plot",
      joined(gaps).map((gap) => h("div.missed", { style: place(gap) })),
      levels.map((level) => h("div.level", { style: `top:${draw.y(level)}%` }, h("span", format(level)))),
      h("svg", { viewBox: `0 0 ${WIDTH} 100`, preserveAspectRatio: "none" }, paths),
      h("div.steps", periods.map((period) => h("span", { class: period.start < (since + until) / 2 && "early", style: `flex-grow:${period.length}`, "data-tip": lines(period).join("\n") }))),
    ),
    h("div.times", [0, 0.5, 1].map((part) => h("span", when(part)))),
  );
}

const legend = (...keys) => h("div.legend", keys.filter(Boolean).map(([kind, text]) => h("span", h("i.key", { class: kind }), text)));

const capacityOf = ({ utilisation }) => (utilisation?.knownTime ? utilisation.capacitySlotTime / utilisation.knownTime : null);
/** An average over the whole period, so that a few known minutes do not stand for a day. */
const averageOf = (period, name) => period.utilisation[name] / period.length;
const isPartial = (period) => period.gapped || isFloor(period, "slotTime");

function useTip(period) {
  const used = slotsInUse(period);
  const inUse = used === null ? say("Slots in use: not known") : say(`Slots in use: ${isPartial(period) ? "≥ " : ""}${decimal(used)}`);
  if (capacityOf(period) === null) return [inUse];
  const part = coversPart(period.utilisation, period.length);
  return [
    inUse,
    ...UNAVAILABLE.map(([name, , label]) => averageOf(period, name) > 0 && `${label}: ${part ? "≥ " : ""}${decimal(averageOf(period, name))}`),
    `Capacity: ${decimal(capacityOf(period))}${part ? `, known for ${duration(period.utilisation.knownTime)}` : ""}`,
  ];
}

function useChart(series, periods, zone) {
  if (!periods.some((period) => slotsInUse(period) > 0 || capacityOf(period) > 0)) return empty(say("No job is known to have held slots."));
  const highest = most(periods.map(slotsInUse));
  const top = 1.08 * Math.max(highest, most(periods.map(capacityOf)), 0.1);
  const draw = pen(series, periods, (value) => value / top);
  const used = (partial) => (period) => isPartial(period) === partial && [0, slotsInUse(period)];
  // These hang from the capacity, so that the white space between is what was free.
  const unavailable = ([name, kind], index) =>
    draw.band(kind, (period) => {
      if (capacityOf(period) === null) return null;
      const upper = capacityOf(period) - sum(UNAVAILABLE.slice(index + 1).map(([above]) => averageOf(period, above)));
      return [upper - averageOf(period, name), upper];
    });
  const paths = [
    draw.band("used", used(false)),
    draw.band("used partly", used(true)),
    UNAVAILABLE.map(unavailable),
    draw.line("in-use", (period) => (isPartial(period) ? null : slotsInUse(period))),
    draw.line("capacity", capacityOf),
  ];
  return [
    plot({ series, periods, zone, draw, paths, label: say(`Slots in use, at most ${decimal(highest)} on average`), levels: gridLevels(top, 6), format: decimal, tip: useTip }),
    legend(
      ["used", "In use"],
      periods.some((period) => isPartial(period) && slotsInUse(period) > 0) && ["used partly", "At least"],
      ...UNAVAILABLE.map(([name, kind, label]) => periods.some((period) => period.utilisation?.[name] > 0) && [kind, label]),
      periods.some((period) => capacityOf(period) !== null) && ["stroke capacity", "Capacity"],
      series.gaps.length > 0 && ["missed", "Gap"],
    ),
  ];
}

function waitTip({ startedJobs, medianWait, p90Wait, gapped }) {
  if (medianWait === null) return [startedJobs || gapped ? "Waits: not known" : "No job started"];
  return [`Median: ${duration(medianWait)}`, `90th percentile: ${duration(p90Wait)}`, `${plural(startedJobs, "job")} started`];
}

function waitChart(series, periods, zone) {
  if (periods.every((period) => period.medianWait === null)) return empty("No wait is known of a job that started in this time.");
  const longest = most(periods.map((period) => period.p90Wait));
  const top = Math.max(1.5 * longest, 90);
  const draw = pen(series, periods, (wait) => Math.log1p(wait / SHORT_WAIT) / Math.log1p(top / SHORT_WAIT));
  const paths = [
    draw.band("spread", (period) => [period.medianWait, period.p90Wait]),
    draw.line("p90", (period) => period.p90Wait),
    draw.line("median", (period) => period.medianWait),
  ];
  const levels = WAIT_LEVELS.filter((level) => level <= top);
  return [
    plot({ series, periods, zone, draw, paths, label: `Waits, with a 90th percentile of at most ${duration(longest)}`, levels, format: duration, tip: waitTip }),
    legend(["stroke median", "Median"], ["stroke p90", "90th percentile"], series.gaps.length > 0 && ["missed", "Gap"]),
  ];
}

export function chartCards(series, zone) {
  const periods = periodsOf(series);
  return h(
    "div.columns",
    { "data-key": "charts" },
    card(say("Slots in use"), note(`average of each ${series.by}`), useChart(series, periods, zone)),
    card("Waiting", note(`of the jobs that started in each ${series.by}; logarithmic`), waitChart(series, periods, zone)),
  );
}
