// What a job asks for, and what has changed since it was submitted.

import { h } from "../dom.js";
import { exactDuration, moment, size } from "../format.js";
import { card, empty, note, table, tag } from "../parts/blocks.js";
import { say } from "../wording.js";

/** In the order of the table. A field that is not here has its own name. */
const LABELS = new Map(Object.entries({
  queueName: "Queue",
  minSlots: "Slots, at least",
  maxSlots: "Slots, at most",
  parallelEnvironment: "Parallel environment",
  wallclockLimit: "Time limit",
  cpuLimit: "CPU time limit",
  memoryLimit: "Memory limit",
  virtualMemoryLimit: "Virtual memory limit",
  hard: null,
  soft: null,
  reservationId: "Reservation",
  accountingId: "Account",
  project: "Project",
  priority: "Priority",
  dependencies: "Depends on",
  startTime: "Earliest start",
  deadlineTime: "Deadline",
  rerunnable: "May run again",
  jobName: "Name",
  remoteCommand: "Command",
  args: "Arguments",
  workingDirectory: "Directory",
  inputPath: "Input",
  outputPath: "Output",
  errorPath: "Errors",
  joinFiles: "Errors go to the output",
  email: "Mail to",
  emailOnStarted: "Mail at the start",
  emailOnTerminated: "Mail at the end",
}));
const ORDER = [...LABELS.keys()];
const FORMATS = new Map([
  ["wallclockLimit", exactDuration],
  ["cpuLimit", exactDuration],
  ["memoryLimit", size],
  ["virtualMemoryLimit", size],
  ["startTime", moment],
  ["deadlineTime", moment],
]);
/** The fields whose keys are the scheduler's own names, and what is said after such a name. */
const MAPS = new Map([["hard", null], ["soft", "if possible"], ["jobEnvironment", "variable"], ["drmsSpecific", null]]);
/** These fields repeat `hard` and `soft` as numbers. */
const REPEATS = ["hardValues", "softValues"];
const ORIGINS = {
  PARTLY_KNOWN: "only part of what was submitted is known",
  UNKNOWN: "what was submitted is not known",
};

export function requestLabel(field) {
  const [, group, key] = field.match(/^([^.]*)\.?(.*)$/s);
  if (!key) return LABELS.get(field) ? say(LABELS.get(field)) : h("code", field);
  return [h("code", key), MAPS.get(group) && note(` ${MAPS.get(group)}`)];
}

export function requestValue(field, value) {
  if (value == null) return null;
  if (FORMATS.has(field)) return FORMATS.get(field)(value);
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.join(field === "args" ? " " : ", ") || null;
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** Each request's text, by the name that an alteration has for it. */
function flattened(template) {
  const entries = Object.entries(template ?? {}).filter(([name]) => !REPEATS.includes(name));
  const inner = (name, map) => Object.entries(map ?? {}).map(([key, value]) => [`${name}.${key}`, value]);
  const flat = entries.flatMap(([name, value]) => (MAPS.has(name) ? inner(name, value) : [[name, value]]));
  return new Map(flat.map(([name, value]) => [name, requestValue(name, value)]).filter(([, text]) => text !== null));
}

function rowsOf(job) {
  const [submitted, current] = [flattened(job.submitted), flattened(job.current)];
  // The daemon knows which differences are changes, and which are two spellings of one value.
  const altered = new Set(job.alterations.map(({ field }) => field));
  const rows = [...new Set([...current.keys(), ...submitted.keys()])].map((name) => {
    const [was, now] = [submitted.get(name), current.get(name)];
    const changed = altered.has(name) && was !== now;
    return { name, label: requestLabel(name), changed, was, now: changed ? now : now ?? was };
  });
  const [fewest, most] = ["minSlots", "maxSlots"].map((name) => rows.find((row) => row.name === name));
  if (!fewest || fewest.now !== most?.now || (fewest.changed && fewest.was !== most.was)) return rows;
  fewest.label = say("Slots");
  return rows.filter((row) => row !== most);
}

export function requestsPanel({ job }) {
  const place = ({ name }) => ORDER.indexOf(name.split(".")[0]) + 1 || Infinity;
  const rows = rowsOf(job).sort((a, b) => b.changed - a.changed || place(a) - place(b));
  if (!rows.length) return card("Requests", null, empty(job.current ? "It asks for nothing in particular." : "Its requests are not known."));
  const value = ({ changed, was, now }) =>
    changed
      ? [h("del.dim.text", was ?? (job.original === "KNOWN" ? "unset" : "not known")), " → ", h("strong", h("bdi.text", now ?? "unset")), tag("changed", "warn")]
      : h("bdi.text", now);
  const columns = [{ title: "Request", cell: (row) => row.label }, { title: "Value", cell: value }];
  const list = (shown) => h("div.pairs", table(columns, shown, ({ name, changed }) => ({ class: changed && "odd", "data-key": name })));
  const minor = rows.filter(({ name, changed }) => /^(jobEnvironment|drmsSpecific)\./.test(name) && !changed);
  return card(
    "Requests",
    note([job.slots > 1 && "limits are for the whole job", ORIGINS[job.original]].filter(Boolean).join("; ")),
    list(rows.filter((row) => !minor.includes(row))),
    minor.length > 0 && h("details", h("summary", `The environment and the scheduler's own fields (${minor.length})`), list(minor)),
  );
}
