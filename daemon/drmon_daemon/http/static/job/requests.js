// What a job asked for when it was submitted, beside what it asks for now.

import { h } from "../dom.js";
import { exactDuration, moment, size } from "../format.js";
import { card, empty, note, table, tag } from "../parts/blocks.js";

const FORMATS = new Map([
  ["wallclockLimit", exactDuration],
  ["cpuLimit", exactDuration],
  ["memoryLimit", size],
  ["virtualMemoryLimit", size],
  ["startTime", moment],
  ["deadlineTime", moment],
]);
const MAPS = ["hard", "soft", "jobEnvironment", "drmsSpecific"];
/** These fields repeat `hard` and `soft` as numbers. */
const REPEATS = ["hardValues", "softValues"];
const ORIGINS = {
  PARTLY_KNOWN: "only part of what was submitted is known",
  UNKNOWN: "what was submitted is not known",
};

export function requestValue(field, value) {
  if (value == null) return null;
  if (FORMATS.has(field)) return FORMATS.get(field)(value);
  if (Array.isArray(value)) return value.join(field === "args" ? " " : ", ") || null;
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function flattened(template) {
  const entries = Object.entries(template ?? {}).filter(([name]) => !REPEATS.includes(name));
  const inner = (name, map) => Object.entries(map ?? {}).map(([key, value]) => [`${name}.${key}`, value]);
  const flat = entries.flatMap(([name, value]) => (MAPS.includes(name) ? inner(name, value) : [[name, value]]));
  return new Map(flat.filter(([name, value]) => requestValue(name, value) !== null));
}

export function requestsPanel({ job }) {
  const [submitted, current] = [flattened(job.submitted), flattened(job.current)];
  const names = [...new Set([...current.keys(), ...submitted.keys()])];
  if (!names.length) return card("Requests", null, empty(job.current ? "It asks for nothing in particular." : "Its requests are not known."));
  // The daemon knows which differences are changes, and which are two spellings of one value.
  const altered = new Set(job.alterations.map(({ field }) => field));
  const changed = (name) => altered.has(name) && JSON.stringify(submitted.get(name)) !== JSON.stringify(current.get(name));
  const cell = (values, whole) => (name) =>
    values.has(name) ? h("bdi.text", requestValue(name, values.get(name))) : h("span.dim", whole ? "unset" : "not known");
  const columns = [
    { title: "Request", cell: (name) => [h("code", name), changed(name) && tag("changed", "warn")] },
    (submitted.size > 0 || job.original === "KNOWN") && { title: "Submitted", cell: cell(submitted, job.original === "KNOWN") },
    { title: "Current", cell: cell(current, job.current !== null) },
  ];
  const list = (rows) => table(columns, rows, (name) => ({ class: changed(name) && "odd", "data-key": name }));
  const minor = new Set(names.filter((name) => /^(jobEnvironment|drmsSpecific)\./.test(name) && !changed(name)));
  return card(
    "Requests",
    note(ORIGINS[job.original]),
    list(names.filter((name) => !minor.has(name)).sort((a, b) => changed(b) - changed(a))),
    minor.size > 0 && h("details", h("summary", `The environment and the scheduler's own fields (${minor.size})`), list([...minor])),
  );
}
