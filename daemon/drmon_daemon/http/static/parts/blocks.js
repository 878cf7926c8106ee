// The small pieces that every view is made of.

import { h } from "../dom.js";
import { count, percent, UNKNOWN } from "../format.js";
import { href, hrefWith } from "../route.js";

export const card = (title, aside, ...body) =>
  h("section.card", { "data-key": title, "aria-label": title }, h("div.head", h("h2", title), aside), body);

export const empty = (text, ...more) => h("div.empty", h("p", text), more);
export const note = (...text) => h("span.dim.small", text);
export const tag = (text, tone, why) => h("span.tag", { class: tone, title: why }, text);
export const staleTag = () => tag("stale", "warn", "Its source is not being heard, so these are the last known values");

export const stat = (label, value, ...below) =>
  h("div.card.stat", { "data-key": label }, h("div.label", label), h("div.value", value), h("div.below", below));

/** A bar, left hollow if its part is unknown. `mark` is a second part, drawn as a tick. A `silent` one has no tip. */
export function meter(part, { tone, mark, silent } = {}) {
  const width = (value) => `${Math.min(100, 100 * value).toFixed(1)}%`;
  if (part == null) return h("span.meter.unknown", { "aria-hidden": "true" });
  return h(
    "span.meter",
    { class: tone, title: !silent && mark == null && percent(part), "aria-hidden": "true" },
    h("i", { style: `width:${width(part)}` }),
    mark != null && h("b", { style: `left:${width(mark)}` }),
  );
}

/** Pairs of a name and a value. Pairs with no value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value != null && value !== false && value !== UNKNOWN && value !== "")
    .map(([name, value]) => [h("dt", name), h("dd", value)]));

/**
 * A column is `{title, cell(row), right, sort, optional, span(row)}`. `sort` is its `aria-sort`, a narrow screen hides an
 * `optional` one, and `span` is how many columns its cell takes. A row that is an element takes them all.
 */
export function table(columns, rows, attributes = () => ({})) {
  const shown = columns.filter(Boolean);
  const kind = ({ right, optional }) => [right && "right", optional && "optional"].filter(Boolean).join(" ") || null;
  const head = (column) => h("th", { scope: "col", class: kind(column), "aria-sort": column.sort }, column.title);
  const line = (row) => {
    if (row instanceof Node) return h("tr", attributes(row), h("td", { colspan: shown.length }, row));
    const cells = [];
    for (let index = 0; index < shown.length; ) {
      const [column, span] = [shown[index], shown[index].span?.(row) ?? 1];
      cells.push(h("td", { class: kind(column), colspan: span > 1 && span }, column.cell(row) ?? UNKNOWN));
      index += span;
    }
    return h("tr", attributes(row), cells);
  };
  return h("div.scroll", h("table", h("thead", h("tr", shown.map(head))), h("tbody", rows.map(line))));
}

/** Links that each give one setting a value. A choice is `[value, label]`, and may add other settings to change. */
export function choices(label, name, present, options, reset = {}) {
  const option = ([value, text, changes]) =>
    h("a", { href: hrefWith({ ...reset, ...changes, [name]: value }), "aria-current": (present || null) === value && "true" }, text);
  return h("div.choices", { role: "group", "aria-label": label }, options.map(option));
}

export const offsetOf = (params) => Math.max(0, Math.min(1e9, Number.parseInt(params.offset, 10) || 0));

export const pageLink = (text, changes) =>
  changes ? h("a.button", { href: hrefWith(changes), "data-key": text }, text) : h("span.button.off", text);

export function pager(offset, size, total) {
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  const range = offset < total ? `${count(offset + 1)}–${count(Math.min(total, offset + size))}` : "None";
  return h(
    "div.pager",
    h("span.dim", `${range} of ${count(total)}`),
    (offset > 0 || total > size) && [
      pageLink("First", offset > 0 && { offset: null }),
      pageLink("Previous", offset > 0 && { offset: Math.max(0, Math.min(last, offset - size)) || null }),
      pageLink("Next", offset + size < total && { offset: offset + size }),
      pageLink("Last", offset < last && { offset: last }),
    ],
  );
}

/** Text that users choose: cut to fit, and isolated so that right-to-left text cannot reorder its neighbours. */
export const clipped = (text) => (text == null ? UNKNOWN : h("bdi.clip", { title: text }, text));
export const hostLink = (name) => h("a", { href: href("hosts", name) }, name);
export const reservationLink = (id, text = id, kind = null) => h("a", { class: kind, href: href("reservations", null, { id }) }, text);

/** The first few, and how many more there are. */
export function some(items, limit, show) {
  const shown = items.slice(0, limit).map((item, index) => [index ? ", " : "", show(item)]);
  return items.length ? [shown, items.length > limit && ` and ${count(items.length - limit)} more`] : null;
}
