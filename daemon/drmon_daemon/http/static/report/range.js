// The report's range, as the address gives it.

import { dayStart, instantOf } from "../parts/dates.js";

const DAY = 86400;
export const SPANS = new Map([["24h", 1], ["7d", 7], [null, 30], ["90d", 90], ["365d", 365]]);
export const NO_DATES = { from: null, to: null, since: null, until: null };

/** `since` and `until` are Unix seconds, which only links set. */
export const isDated = (params) => Object.keys(NO_DATES).some((name) => params[name]);
export const exactly = (since, until) => ({ ...NO_DATES, span: null, since, until });

/** An end that is null is left to the daemon. */
export function rangeOf(params, now, zone) {
  const midnight = zone.midnight.bind(zone);
  if (isDated(params)) return { since: instantOf(params.since) ?? dayStart(params.from, midnight), until: instantOf(params.until) ?? dayStart(params.to, midnight, 1) };
  const days = SPANS.get(params.span ?? null) ?? SPANS.get(null);
  return { since: Math.floor(now - days * DAY), until: null };
}
