// What jobs used and wasted in a range of time, and the limits that their history suggests.

import { h, patch } from "../dom.js";
import { duration, midnight, minute, moment } from "../format.js";
import { card, choices, empty, note, table } from "../parts/blocks.js";
import { field } from "../parts/field.js";
import { copyOnClick, suggestionsCard } from "../report/suggestions.js";
import { GROUPS, useCard, useStats, wasteCard } from "../report/tables.js";
import { hrefWith } from "../route.js";

const DAYS = new Map([["24h", 1], ["7d", 7], [null, 30], ["90d", 90], ["365d", 365]]);
const NO_DATES = { from: null, to: null, since: null, until: null };
const ROWS = 100;
/** Milliseconds: a report's timeout, and how long its answer is reused. Reports read the store, so they are slow. */
const LIFE = 300_000;

/** `since` and `until` are Unix seconds, which only links set. */
const isDated = (params) => Object.keys(NO_DATES).some((name) => params[name]);

function rangeOf(params, now) {
  if (isDated(params)) return { since: params.since ?? midnight(params.from), until: params.until ?? midnight(params.to, 1) };
  const days = DAYS.get(params.span ?? null) ?? DAYS.get(null);
  return { since: Math.floor(now - days * 86400) };
}

export function reportView() {
  const date = (name, label) => field(name, label, { type: "date", reset: { span: null, since: null, until: null } });
  const inputs = [field("owner", "Only this owner", { type: "search" }), date("from", "From"), date("to", "To")];
  const [owner, from, to] = inputs.map(({ node }) => node);
  const renew = h("button", "Refresh");
  const [groups, spans, results] = [h("div.bar"), h("div.bar"), h("div.stack.data")];
  let kept = null;
  renew.addEventListener("click", () => {
    kept = null;
    dispatchEvent(new HashChangeEvent("hashchange"));
  });
  copyOnClick(results);
  return {
    title: "Report",
    node: h(
      "div.stack",
      h("section.card", h("div.head", h("h1", "Report"), groups), h("div.bar", owner, spans, h("span.bar.dim", "or from", from, "to", to), renew)),
      results,
    ),
    period: () => 30_000,

    async load(get, { params }) {
      inputs.forEach((each) => each.follow());
      patch(groups, note("By"), choices("Group by", "by", params.by === "owner" ? null : params.by, [...GROUPS].map(([name, label]) => [name === "owner" ? null : name, label])));
      patch(spans, choices("Last", "span", isDated(params) ? "dates" : params.span, [...DAYS.keys()].map((name) => [name, name ?? "30d"]), NO_DATES));
      const key = JSON.stringify(params);
      if (kept?.key !== key || Date.now() - kept.at > LIFE) {
        // The daemon's clock, since the browser's may be wrong.
        const { time } = await get("status");
        const report = await get("report", { by: params.by, sort: params.sort, owner: params.owner, limit: ROWS, ...rangeOf(params, time) }, LIFE);
        kept = { key, at: Date.now(), data: { report, time } };
      }
      return kept.data;
    },

    show({ report }, { params }, { viewer }) {
      const whose = params.owner ?? viewer;
      const none = empty(
        `drmon knows of no job${whose ? ` of ${whose}` : ""} that ran in this time.`,
        params.owner && !viewer && h("a", { href: hrefWith({ owner: null }) }, "Show every owner's"),
      );
      patch(
        results,
        h("p.dim", `${whose ? `Jobs of ${whose}` : "Jobs"} from ${moment(report.since)} to ${moment(report.until)}. Only the part of a run that lies in this time counts.`),
        report.total.jobs > 0 && useStats(report.total),
        gapsCard(report.gaps),
        report.items.length ? useCard(report) : card("Use", null, none),
        report.total.jobs > 0 && [wasteCard(report), suggestionsCard(report.suggestions)],
      );
    },
  };
}

function gapsCard(gaps) {
  const columns = [
    { title: "From", cell: (gap) => minute(gap.start) },
    { title: "To", cell: (gap) => minute(gap.end) },
    { title: "Length", right: true, cell: (gap) => duration(gap.end - gap.start) },
    { title: "Cause", cell: (gap) => gap.cause },
  ];
  const list = h("div.tall", table(columns, gaps, () => ({ class: "odd" })));
  return gaps.length > 0 && card("Gaps in coverage", note("jobs or usage of these times may be missing"), list);
}
