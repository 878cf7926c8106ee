// Figures as text. Null is always shown as a dash, never as zero.

export const UNKNOWN = "–";

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));
const two = (number) => String(number).padStart(2, "0");
const PERIODS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

export const count = known((value) => value.toLocaleString("en-US"));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const decimal = known((value) => (value < 100 ? String(Number(value.toFixed(2))) : count(Math.round(value))));

/** Rounding never turns a small part into 0%, or nearly all into 100%. */
export const percent = known((part) => {
  if (part > 0 && part < 0.005) return "<1%";
  return `${part < 1 ? Math.min(99, Math.round(part * 100)) : Math.round(part * 100)}%`;
});

function units(seconds) {
  let rest = Math.floor(seconds);
  return PERIODS.map(([unit, length]) => {
    const whole = Math.floor(rest / length);
    rest %= length;
    return [whole, unit];
  });
}

const spell = (parts) => parts.map(([whole, unit]) => `${count(whole)}${unit}`).join(" ") || "0s";

/** The two largest units, rounded down. */
export const duration = known((seconds) => {
  if (seconds > 0 && seconds < 1) return seconds < 0.001 ? "<1ms" : `${Math.floor(seconds * 1000 + 1e-6)}ms`;
  const parts = units(Math.max(0, seconds));
  const first = parts.findIndex(([whole]) => whole);
  return spell(parts.slice(first, first + 2).filter(([whole]) => whole));
});

/** Every unit, so that two limits that differ never look alike. */
export const exactDuration = known((seconds) => spell(units(seconds).filter(([whole]) => whole)));

/** Seconds as a bare number of hours. Rounding never turns a small figure into zero. */
export const hours = known((seconds) => {
  const value = seconds / 3600;
  if (value < 0.0001) return value ? "<0.0001" : "0";
  if (value < 0.01) return value.toFixed(4);
  return value < 100 ? value.toFixed(value < 10 ? 2 : 1) : count(Math.round(value));
});

export const size = known((bytes) => {
  let power = 0;
  for (; bytes >= 1023.5 && power < SIZES.length - 1; power++) bytes /= 1024;
  return `${Number(bytes.toFixed(power && bytes < 99.95 ? 1 : 0))} ${SIZES[power]}`;
});

export const rate = known((bytes) => `${size(bytes)}/s`);

const dateOf = (instant) => new Date(instant * 1000);

export function clock(instant, seconds = true) {
  const date = dateOf(instant);
  return `${two(date.getHours())}:${two(date.getMinutes())}${seconds ? `:${two(date.getSeconds())}` : ""}`;
}

export function day(instant) {
  const date = dateOf(instant);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
}

/** The start of the date's local day, or of the day that is `later` days on. */
export function midnight(date, later = 0) {
  const time = new Date(`${date}T00:00`);
  return Math.max(0, time.setDate(time.getDate() + later) / 1000);
}

/** In the reader's time zone. */
export const moment = known((instant) => `${day(instant)} ${clock(instant)}`);
export const minute = known((instant) => `${day(instant)} ${clock(instant, false)}`);

/** `SUSPENDED_BY_USER` as "Suspended by user". */
export const words = known((name) =>
  (name.slice(0, 1) + name.slice(1).toLowerCase()).replaceAll("_", " ").replace(/\bcpu\b/i, "CPU"),
);

/** Null if either is unknown, or the whole is nothing. */
export const ratio = (part, whole) => (part == null || !whole ? null : part / whole);
/** A disabled host offers fewer slots than its jobs still hold, and the held slots count until the jobs end. */
export const capacity = ({ slots, slotsUsed }) => (slots === null ? null : Math.max(slots, slotsUsed ?? 0));
export const slotShare = (place) => ratio(place.slotsUsed, capacity(place));
export const isOverfull = (place) => capacity(place) > place.slots;
export const occupancy = (place) =>
  isOverfull(place) ? `${count(place.slotsUsed)} (${count(place.slots)} on offer)` : `${count(place.slotsUsed)} of ${count(place.slots)}`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const most = (values) => values.reduce((top, value) => Math.max(top, value ?? 0), 0);
export const grouped = (items, keyOf) =>
  items.reduce((groups, item) => {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
    return groups;
  }, new Map());
export const natural = new Intl.Collator("en", { numeric: true }).compare;
