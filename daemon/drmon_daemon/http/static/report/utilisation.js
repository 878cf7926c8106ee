// Where the cluster's slot time went.

import { h } from "../dom.js";
import { decimal, duration, hours, percent, ratio } from "../format.js";
import { card, note } from "../parts/blocks.js";
import { say } from "../wording.js";

/** Each part's field, its class in the style sheet, and its name. */
export const UNAVAILABLE = [
  ["reservedSlotTime", "set-aside", "Reserved"],
  ["drainedSlotTime", "drained", "Drained"],
  ["downSlotTime", "down", "Down"],
];
export const PARTS = [["usedSlotTime", "used", "Used"], ["freeSlotTime", "free", "Free"], ...UNAVAILABLE];
/** Capacity is known up to the last poll, so a range that ends now always lacks a moment. */
const WHOLE = 0.995;

export const coversPart = ({ knownTime }, length) => knownTime < WHOLE * length;

export function utilisationCard({ since, until, total: { utilisation } }) {
  if (!utilisation?.capacitySlotTime) return null;
  const { knownTime, capacitySlotTime } = utilisation;
  const share = (name) => ratio(utilisation[name], capacitySlotTime);
  return card(
    "Utilisation",
    note(`of ${hours(capacitySlotTime)} ${say("slot")}-hours, or ${decimal(capacitySlotTime / knownTime)} ${say("slots")} on average`),
    coversPart(utilisation, until - since) &&
      h("p.notice.warn", `This covers only the ${duration(knownTime)} in which drmon knew the capacity, ${percent(knownTime / (until - since))} of the range.`),
    h("div.shares", { "aria-hidden": "true" }, PARTS.map(([name, kind]) => h("i", { class: kind, style: `flex-grow:${1000 * share(name)}` }))),
    h(
      "dl.share-list",
      PARTS.map(([name, kind, label]) =>
        h("div", h("dt", h("i.key", { class: kind }), label), h("dd", h("strong", percent(share(name))), " ", note(`${hours(utilisation[name])} ${say("slot")}-hours`)))),
    ),
    h("div.legend", say("Reserved, drained and down count only the slots that no job held.")),
  );
}
