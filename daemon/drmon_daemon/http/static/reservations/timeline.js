// Draws hosts against time, with a bar for each reservation.

import { h } from "../dom.js";
import { clock, count, day, minute, plural, ratio } from "../format.js";
import { hostLink, meter, note } from "../parts/blocks.js";
import { hrefWith } from "../route.js";
import { say } from "../wording.js";
import { holderOf } from "./holder.js";
import { hasEnded, isActive, spanOf } from "./rows.js";

const HOURS = [1, 2, 3, 6, 12, 24, 48, 96, 168, 336];
const HUES = [212, 165, 275, 325, 190, 95, 245, 20];

/** An owner keeps one colour, in every session. */
const hueOf = (owner) => HUES[[...(owner ?? "")].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % HUES.length];

export const nameOf = (info) => info.reservationName ?? info.reservationId;

export const isUnused = (info, now) => isActive(info, now) && !info.maintenance && !info.stale && info.usedSlots === 0;

/** The axis's ticks: round local times between `from` and `to`. */
function ticks(from, to) {
  const hours = HOURS.find((step) => (to - from) / 3600 / step <= 10) ?? HOURS.at(-1);
  const date = new Date(from * 1000);
  const found = [];
  for (date.setHours(0, 0, 0, 0); date / 1000 < to; ) {
    if (date / 1000 > from) found.push([date / 1000, date.getHours() ? clock(date / 1000, false) : day(date / 1000).slice(5)]);
    // Setting the hour alone can fail to advance at a daylight-saving change.
    const next = new Date(date).setHours(date.getHours() + hours);
    date.setTime(next > date ? next : +date + 3_600_000 * hours);
  }
  return found;
}

export function timeline(rows, { from, to, now, chosen }) {
  const at = (time) => Math.max(0, Math.min(100, (100 * (time - from)) / (to - from)));
  const marks = ticks(from, to);

  function bar({ info, reserved, used, lane }) {
    const [start, end] = spanOf(info);
    const active = isActive(info, now) && !info.maintenance;
    const use = active ? `${count(used)} of ${count(reserved)} in use` : info.maintenance ? "maintenance" : plural(reserved, say("slot"));
    const text = [holderOf(info), use, info.stale && "stale", hasEnded(info) && "ended", info.reservationState === "ERROR" && "error"].filter(Boolean).join(" · ");
    const kinds = [hasEnded(info) ? "ended" : !isActive(info, now) && "future", info.maintenance && "maintenance", isUnused(info, now) && "unused", chosen === info.reservationId && "chosen"];
    return h(
      "a.booking",
      {
        class: kinds.filter(Boolean).join(" "),
        href: hrefWith({ id: info.reservationId }),
        title: `${nameOf(info)} · ${text}\n${minute(info.reservedStartTime)} to ${minute(Number.isFinite(end) ? end : null)}`,
        style: `left:${at(start).toFixed(2)}%;width:${(at(end) - at(start)).toFixed(2)}%;--lane:${lane};--hue:${hueOf(holderOf(info))}`,
      },
      active && meter(ratio(used, reserved)),
      h("span", h("strong", nameOf(info)), " ", text),
    );
  }

  function label({ hosts }) {
    if (hosts.length === 1) return hosts[0] ? hostLink(hosts[0]) : note(say("hosts not known"));
    return h("span", { title: hosts.slice(0, 60).join(" ") + (hosts.length > 60 ? " …" : "") }, hostLink(hosts[0]), note(` +${count(hosts.length - 1)}`));
  }

  const left = (time) => ({ style: `left:${at(time).toFixed(2)}%` });
  return h(
    "div.scroll",
    h(
      "div.bookings",
      h("div.grid", { "aria-hidden": "true" }, marks.map(([time, text]) => h("i", left(time), h("span", text))), now > from && now < to && h("i.now", left(now), h("span", "now"))),
      rows.map((row) => h("div.row", { "data-key": row.hosts[0], style: `--lanes:${row.lanes}` }, h("div.name", label(row)), h("div.track", row.bars.map(bar)))),
    ),
  );
}
