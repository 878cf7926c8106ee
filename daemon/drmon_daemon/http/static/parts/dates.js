// The dates and instants in an address, as the API's Unix seconds.

import { AddressError } from "../route.js";

/** The latest instant that the API takes. */
const LATEST = 2e11;

const within = (instant) => Math.max(0, Math.min(LATEST, instant));

function isDate(text) {
  const time = /^\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(text) : NaN;
  return !Number.isNaN(time) && new Date(time).toISOString().startsWith(text);
}

/** `midnight(date, later)` gives the start of a day in some time zone. Null if there is no date. */
export function dayStart(date, midnight, later = 0) {
  if (!date) return null;
  if (!isDate(date)) throw new AddressError(`“${date}” is not a date. Give one such as 2025-03-31, with a year of four digits.`);
  return within(midnight(date, later));
}

export function instantOf(text) {
  if (!text) return null;
  if (Number.isNaN(Number(text))) throw new AddressError(`“${text}” is not a time. Give one in Unix seconds.`);
  return within(Number(text));
}
