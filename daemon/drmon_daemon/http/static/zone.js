// Dates and times in a named time zone, which need not be the reader's.

const DAY = 86400;
const FIELDS = { year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

function formatter(timeZone) {
  try {
    return new Intl.DateTimeFormat("en-US", { ...FIELDS, timeZone });
  } catch {
    return null;
  }
}

export class Zone {
  #format;

  /** With no name, or one that the browser does not know, this is the reader's own zone. */
  constructor(name) {
    const named = name ? formatter(name) : null;
    this.#format = named ?? formatter();
    this.name = named ? name : this.#format.resolvedOptions().timeZone;
  }

  moment(instant) {
    const { year, month, day, hour, minute, second } = Object.fromEntries(this.#format.formatToParts(instant * 1000).map(({ type, value }) => [type, value]));
    return `${year}-${month}-${day} ${hour}:${minute}:${second}`;
  }

  minute = (instant) => this.moment(instant).slice(0, -3);
  day = (instant) => this.moment(instant).slice(0, 10);

  /** The start of the date's day, or of the day that is `later` days on. */
  midnight(date, later = 0) {
    const utc = Date.parse(`${date}T00:00Z`) / 1000 + later * DAY;
    // No clock change matters before 1970, or in a year that no longer has four digits.
    if (utc <= 0 || utc >= Date.UTC(9999, 11, 30) / 1000) return Math.max(0, utc);
    const wanted = new Date(utc * 1000).toISOString().slice(0, 10);
    // A search, since some zones skip midnight when their clocks change.
    let [before, within] = [utc - DAY, utc + DAY];
    while (within - before > 1) {
      const middle = Math.floor((before + within) / 2);
      if (this.day(middle) < wanted) before = middle;
      else within = middle;
    }
    return within;
  }
}
