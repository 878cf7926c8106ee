// The marks on a job's figures: each total is exact, a floor, or unknown.

import { h } from "../dom.js";
import { UNKNOWN } from "../format.js";
import { say } from "../wording.js";

/** Of a floor that is too small to print, all that is known is that it is above nothing. */
export const atLeast = (text, why = "At least this much: some of it may not have been measured") =>
  text === UNKNOWN ? text : h("span.floor", { title: why }, text.startsWith("<") ? "> 0" : `≥ ${text}`);

/** `record` is a job, a step, a task or a reservation. */
export const isFloor = (record, key) => Boolean(record.floors?.includes(key));
export const total = (record, key, format) => (isFloor(record, key) ? atLeast(format(record[key])) : format(record[key]));
/** The exact value, or null for a floor, since a share of a floor would mislead. */
export const exact = (record, key) => (isFloor(record, key) ? null : record[key]);

export const lacksHost = (job) => job.allocatedMachines.some((share) => job.unseenMachines.includes(share.machineName));
/** A job's current figure, shown as a floor if one of its hosts is not measured. */
export const present = (job, key, format) =>
  lacksHost(job) ? atLeast(format(job[key]), say("At least this much: one of its hosts is not measured")) : format(job[key]);
