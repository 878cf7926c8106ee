// The report's settings: its groupings, its filters and its range.

import { h, patch } from "../dom.js";
import { choices, note } from "../parts/blocks.js";
import { field } from "../parts/field.js";
import { filterField, FILTERS } from "../parts/filters.js";
import { hrefWith, route } from "../route.js";
import { say } from "../wording.js";
import { filterOf, GROUPS, groupsOf, isPeriod } from "./groups.js";
import { isDated, NO_DATES, SPANS } from "./range.js";

/** Milliseconds of pause in typing. It is long, since each half-typed name would cost a report. */
const PAUSE = 900;

const mayFollow = (first, second) => first !== second && !(isPeriod(first) && isPeriod(second));

/** The setting `by`, which the usual grouping leaves out. */
function byOf(first, second) {
  if (second && mayFollow(first, second)) return `${first},${second}`;
  return first === "owner" ? null : first;
}

/** A grouping would have a single row if its own filter stayed. */
const regroup = (group, by) => ({ by, [filterOf(group)]: null });

export function reportControls(...buttons) {
  const date = (name, label) => field(name, label, { type: "date", pause: PAUSE, reset: { span: null, since: null, until: null } });
  const filters = [...FILTERS].map(([name, label]) => filterField(name, label, { type: name === "owner" ? "search" : "text", pause: PAUSE }));
  const [from, to] = [date("from", "From"), date("to", "To")];
  const [groups, spans, then] = [h("div.bar"), h("div.bar"), h("select", { "aria-label": "Then by" })];
  then.addEventListener("change", () => {
    location.hash = hrefWith(regroup(then.value, byOf(groupsOf(route().params.by)[0], then.value)));
  });
  return {
    node: h(
      "section.card",
      h("div.head", h("h1", "Report"), h("div.bar", groups, h("label.bar", note("then by"), then))),
      h("div.filters", filters.map(({ node }) => node)),
      h("div.bar", spans, h("span.bar.dim", "or from", from.node), h("span.bar.dim", "to", to.node), buttons),
    ),
    follow(params) {
      [...filters, from, to].forEach((each) => each.follow());
      const [first, second] = groupsOf(params.by);
      patch(groups, note("By"), choices("Group by", "by", byOf(first, second), [...GROUPS].map(([name, label]) => [byOf(name, second), say(label), regroup(name, byOf(name, second))])));
      const others = [...GROUPS].filter(([name]) => mayFollow(first, name));
      patch(then, [["", "Nothing"], ...others].map(([value, label]) => h("option", { value }, say(label))));
      then.value = second ?? "";
      patch(spans, choices("Last", "span", isDated(params) ? "dates" : params.span, [...SPANS.keys()].map((name) => [name, name ?? "30d"]), NO_DATES));
    },
  };
}
