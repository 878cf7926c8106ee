// The reservations view: who holds which hosts when, and how much of each reservation is in use.

import { h, patch } from "../dom.js";
import { count, hours, minute, moment, ratio, words } from "../format.js";
import { card, choices, clipped, empty, facts, hostLink, meter, note, offsetOf, pageLink, pager, some, staleTag, table, tag } from "../parts/blocks.js";
import { field } from "../parts/field.js";
import { exact, total } from "../parts/marks.js";
import { holderOf } from "../reservations/holder.js";
import { hasEnded, isActive, rowsOf, spanOf } from "../reservations/rows.js";
import { isUnused, nameOf, timeline } from "../reservations/timeline.js";
import { href, hrefWith } from "../route.js";
import { say } from "../wording.js";

const SPANS = new Map([["6h", 6 * 3600], [null, 86400], ["7d", 7 * 86400], ["30d", 30 * 86400]]);
/** The part of the window that lies before now. */
const PAST = 0.25;
const MAX_ENDED = 100;
const ROWS = 100;

export function reservationsView() {
  const find = field("search", say("Find hosts"), { type: "search", reset: { offset: null } });
  const [controls, picture, below] = [h("div.bar"), h("div.data"), h("div.stack.data")];
  let opened;
  return {
    title: "Reservations",
    node: h("div.stack", h("section.card", h("div.head", h("h1", "Reservations"), h("div.bar", find.node, controls)), picture), below),
    // Polled slowly: each answer lists every reserved host, and the daemon does not cache it.
    period: () => 4000,
    load(get) {
      find.follow();
      return get("reservations", { ended: true, limit: MAX_ENDED });
    },
    show({ items, next }, { params }, { time: now, viewer }) {
      const span = SPANS.get(params.span) ?? SPANS.get(null);
      const from = Math.max(0, Math.min(2e11, Number(params.from))) || now - PAST * span;
      const to = from + span;
      const inView = items.filter((info) => spanOf(info)[1] > Math.max(from, spanOf(info)[0]) && spanOf(info)[0] < to);
      const rows = rowsOf(inView, (params.search ?? "").toLowerCase());
      const offset = offsetOf(params);
      const shift = (by) => ({ from: Math.round(from + by * span), offset: null });
      patch(
        controls,
        pageLink("Earlier", shift(-0.5)),
        pageLink("Now", params.from && { from: null, offset: null }),
        pageLink("Later", shift(0.5)),
        choices("Span", "span", params.span, [...SPANS.keys()].map((name) => [name, name ?? "24h"]), { offset: null }),
      );
      const none = items.length ? `Nothing here is reserved from ${minute(from)} to ${minute(to)}.` : `No reservations are known${viewer ? " that you may see" : ""}.`;
      patch(
        picture,
        rows.length ? timeline(rows.slice(offset, offset + ROWS), { from, to, now, chosen: params.id }) : empty(none),
        (rows.length > ROWS || offset > 0) && pager(offset, ROWS, rows.length),
        rows.length > 0 && h("div.legend", "Use is as of now. Amber bars are held but unused, and dashed ones have not begun.", next && ` Only the last ${MAX_ENDED} that ended are shown.`, viewer && " Other users' reservations are left out."),
      );
      const chosen = items.find((info) => info.reservationId === params.id);
      const past = h("a", { href: href("jobs", null, { history: "true", reservationId: params.id }) }, "List its past jobs");
      const listed = items.filter((info) => !hasEnded(info) || inView.includes(info));
      patch(
        below,
        params.id && (chosen ? details(chosen, now) : card("Reservation", null, empty(`No reservation with the id ${params.id} is in sight.`, past))),
        listed.length > 0 && card("Present and coming", note("and ended ones in the window above"), list(listed, now)),
      );
      // A long timeline would leave the clicked reservation's details off the screen.
      if (params.id && params.id !== opened) below.firstChild.scrollIntoView({ block: "nearest" });
      opened = params.id;
    },
  };
}

const marks = (info, now) => [
  info.reservationState && tag(words(info.reservationState), `state ${{ RUNNING: "busy", ERROR: "bad" }[info.reservationState] ?? ""}`),
  info.maintenance && tag("maintenance"),
  isUnused(info, now) && tag("unused", "warn"),
  info.stale && staleTag(),
];

/** Slot hours used and reserved so far; empty before the reservation begins. */
const slotHours = (info) => (info.usedSlotTime || info.reservedSlotTime ? h("span", total(info, "usedSlotTime", hours), " of ", total(info, "reservedSlotTime", hours)) : null);
const countedLate = (info) => info.countedSince > (info.reservedStartTime ?? 0) && `counted since ${minute(info.countedSince)}`;

function usedSoFar(info) {
  const late = countedLate(info) && tag("in part", null, `Only ${countedLate(info)}`);
  return slotHours(info) && h("span.gauge", late, slotHours(info), meter(ratio(info.usedSlotTime, exact(info, "reservedSlotTime"))));
}

function list(items, now) {
  const use = (info) => (isActive(info, now) ? h("span.gauge.wide", count(info.usedSlots), meter(ratio(info.usedSlots, info.reservedSlots))) : "");
  return table([
    { title: "Reservation", cell: (info) => h("a.row-link", { href: hrefWith({ id: info.reservationId }) }, clipped(nameOf(info))) },
    { title: "Owner", cell: (info) => clipped(holderOf(info)) },
    { title: "State", cell: (info) => marks(info, now) },
    { title: "Starts", cell: (info) => minute(info.reservedStartTime) },
    { title: "Ends", cell: (info) => minute(Number.isFinite(spanOf(info)[1]) ? spanOf(info)[1] : null) },
    { title: say("Hosts"), right: true, cell: (info) => count(info.reservedMachines.length || null) },
    { title: say("Slots"), right: true, cell: (info) => count(info.reservedSlots) },
    { title: "In use now", right: true, cell: use },
    { title: say("Slot-hours used"), right: true, cell: usedSoFar },
  ], items, (info) => ({ "data-key": info.reservationId }));
}

function details(info, now) {
  const jobs = (ids) => some(ids, 30, (id) => h("a", { href: href("jobs", id) }, id));
  const all = h("a", { href: href("jobs", null, { reservationId: info.reservationId }) }, "List its jobs");
  return card(`Reservation ${nameOf(info)}`, h("div.bar", marks(info, now), all, pageLink("Close", { id: null })), facts([
    ["Id", info.reservationId],
    ["Owner", info.owner],
    ["Comment", info.comment],
    ["Starts", moment(info.reservedStartTime)],
    ["Booked until", moment(info.reservedEndTime)],
    ["Users", info.usersACL?.join(", ")],
    ["Groups", info.groupsACL?.join(", ")],
    ["Accounts", info.accountsACL?.join(", ")],
    [say("Hosts"), some(info.reservedMachines, 40, (share) => hostLink(share.machineName))],
    [say("Slots in use"), isActive(info, now) && `${count(info.usedSlots)} of ${count(info.reservedSlots)}`],
    ["Jobs", jobs(info.jobIds)],
    [say("Slot-hours used"), slotHours(info) && [slotHours(info), countedLate(info) && `, ${countedLate(info)}`]],
    [say("Slots held from outside"), info.outsideSlots > 0 && [count(info.outsideSlots), info.outsideJobIds.length > 0 && [", by ", jobs(info.outsideJobIds)]]],
  ]));
}
