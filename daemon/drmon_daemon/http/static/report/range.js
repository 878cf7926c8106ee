// The report's range, as the address gives it.

const DAY = 86400;
export const SPANS = new Map([["24h", 1], ["7d", 7], [null, 30], ["90d", 90], ["365d", 365]]);
export const NO_DATES = { from: null, to: null, since: null, until: null };

/** `since` and `until` are Unix seconds, which only links set. */
export const isDated = (params) => Object.keys(NO_DATES).some((name) => params[name]);
export const exactly = (since, until) => ({ ...NO_DATES, span: null, since, until });

/** An end that is null is left to the daemon. */
export function rangeOf(params, now, zone) {
  if (isDated(params)) return { since: params.since ?? zone.midnight(params.from), until: params.until ?? zone.midnight(params.to, 1) };
  const days = SPANS.get(params.span ?? null) ?? SPANS.get(null);
  return { since: Math.floor(now - days * DAY), until: null };
}
