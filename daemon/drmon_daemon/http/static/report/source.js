// Reads the reports that the view needs. Each is slow, so none is asked for twice.

import { filtersOf } from "../parts/filters.js";
import { withOwner } from "../parts/owner.js";
import { Zone } from "../zone.js";
import { groupsOf, isPeriod } from "./groups.js";
import { rangeOf } from "./range.js";

/** Milliseconds: a report's timeout, and the least time for which its answer is reused. */
const LIFE = 300_000;
/** An answer is also reused for this many times as long as it took. */
const RESTRAINT = 100;
const MOST_ROWS = 4000;
const LATEST_JOBS = 10;
const HOUR = 3600;
const LENGTHS = new Map([["hour", HOUR], ["day", 24 * HOUR], ["week", 7 * 24 * HOUR], ["month", 730 * HOUR]]);
/** How many periods make a readable chart. */
const [FEWEST_STEPS, MOST_STEPS] = [12, 400];
/** The longest range that each period suits, in days. Months suit the rest. */
const SUITED = [["hour", 8], ["day", 125], ["week", 1100]];

/** The table's own period if that makes a readable chart, since one report then serves both. */
function chartPeriod({ since, until, by }) {
  const steps = (until - since) / LENGTHS.get(by);
  if (steps >= FEWEST_STEPS && steps <= MOST_STEPS) return by;
  return SUITED.find(([, days]) => until - since <= days * LENGTHS.get("day"))?.[0] ?? "month";
}

function rowsOnShow(by) {
  if (isPeriod(by)) return MOST_ROWS;
  return groupsOf(by).some(isPeriod) ? 1000 : 100;
}

/** The reports of one range and one set of filters. The first fixes the range, so that all agree. */
class Reports {
  #reports = new Map();
  #made = Date.now();
  #cost = 0;
  #query;
  #suggestions = null;
  #jobs = null;

  constructor(params, filters, status) {
    const wanted = params.timeZone || status.timeZone;
    this.filters = filters;
    this.zone = new Zone(wanted);
    this.unknownZone = wanted && wanted !== this.zone.name && wanted;
    // The daemon's clock, since the browser's may be wrong.
    this.time = status.time;
    const timeZone = this.zone.name === status.timeZone ? null : this.zone.name;
    this.#query = { ...filters, ...rangeOf(params, status.time, this.zone), timeZone };
  }

  get expired() {
    return Date.now() - this.#made > Math.max(LIFE, RESTRAINT * this.#cost);
  }

  async #report(get, by, sort, limit = rowsOnShow(by)) {
    // Periods are in order whatever the ranking.
    const key = JSON.stringify([by, !isPeriod(by) && sort, limit]);
    if (!this.#reports.has(key)) {
      const began = Date.now();
      const report = await get("report", { ...this.#query, by, sort, limit, suggestions: this.#suggestions && false }, LIFE);
      this.#cost += Date.now() - began;
      this.#suggestions ??= report.suggestions;
      Object.assign(this.#query, { since: report.since, until: report.until });
      this.#reports.set(key, report);
    }
    return { ...this.#reports.get(key), sort };
  }

  async view(get, { by, sort }) {
    const report = await this.#report(get, by || "owner", sort || "slots");
    const { jobs, utilisation } = report.total;
    const series = jobs > 0 || utilisation ? await this.#report(get, chartPeriod(report), "slots") : null;
    const { filters } = this;
    // A name is narrow enough for its jobs to be of interest.
    if (filters.name) this.#jobs ??= (await get("jobs", { ...filters, ranAfter: report.since, ranBefore: report.until, fold: true, limit: LATEST_JOBS, tasks: false })).items;
    return { report, series, filters, jobs: this.#jobs, suggestions: this.#suggestions, zone: this.zone, unknownZone: this.unknownZone, time: this.time };
  }

  /** The table's report, with as many rows as the daemon gives. */
  async whole(get, { by, sort }) {
    const report = await this.#report(get, by || "owner", sort || "slots");
    return report.omitted ? this.#report(get, report.by, report.sort, MOST_ROWS) : report;
  }
}

export class ReportSource {
  #key = null;
  #reports;

  forget() {
    this.#key = null;
  }

  async select(get, params) {
    const key = JSON.stringify(Object.entries(params).filter(([name]) => !["by", "sort"].includes(name)).sort());
    if (key !== this.#key || this.#reports.expired) {
      this.#reports = new Reports(params, ...(await Promise.all([withOwner(get, filtersOf(params)), get("status")])));
      this.#key = key;
    }
    return this.#reports;
  }
}
