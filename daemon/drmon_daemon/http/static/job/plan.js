// What was set aside for a job, where each figure came from, and how much of it was used.

import { h } from "../dom.js";
import { exactDuration, percent, size } from "../format.js";
import { card, meter, note, table, tag } from "../parts/blocks.js";
import { hasEnded, limitsOf } from "../parts/jobs.js";
import { LIMITS } from "../parts/limits.js";
import { isFloor } from "../parts/marks.js";
import { say } from "../wording.js";

const ORIGINS = {
  DECLARED: ["declared", "good", "The job asked for it"],
  INHERITED: ["inherited", "warn", "The job did not ask, so it got a default"],
  EQUALS_DEFAULT: ["equals the default", null, "The scheduler does not say whether the job asked for it"],
};

export function planPanel({ job }) {
  if (!job.origins && job.plannedDuration === null && job.plannedMemory === null) return null;
  const limits = limitsOf(job);
  const rows = [
    { name: "plannedDuration", label: "Planned duration", value: job.plannedDuration, format: exactDuration },
    { name: "plannedMemory", label: "Planned memory", value: job.plannedMemory, format: size },
    ...LIMITS.map((limit) => ({ ...limit, label: `${limit.label} limit`, value: limits[limit.name] })),
  ].filter(({ name, value }) => value != null || job.origins?.[name]);
  const origin = ({ name }) => {
    const words = ORIGINS[job.origins?.[name]];
    return words && tag(...words);
  };
  const columns = [
    { title: "What", cell: ({ label }) => label },
    { title: "Value", right: true, cell: ({ value, format }) => format(value) },
    rows.some(origin) && { title: "Origin", cell: origin },
  ];
  return rows.length > 0 && card("Plan and limits", null, table(columns, rows));
}

export function efficiencyPanel({ job }) {
  if (!job.efficiency) return null;
  const { cpu, memory, wallclock } = job.efficiency;
  const without = [job.suspendedTime > 0 && "suspension", job.spareSlots > 0 && "the threads that came with whole cores"].filter(Boolean);
  const rows = [
    ["CPU", cpu, `${say("CPU time over slot time")}${without.length ? `, without ${without.join(" and ")}` : ""}`, isFloor(job, "cpuTime") ? "its CPU time is only a floor" : "too little was measured"],
    ["Memory", memory, `peak over what was set aside${job.allocatedMachines.length > 1 ? say(", on all hosts together") : ""}`, isFloor(job, "peakMemory") ? "its peak is only a floor" : "too little was measured, or none was set aside"],
    ["Wallclock", wallclock, "run time over what was asked for", hasEnded(job) ? "its limit or its end is not known" : "known once it has ended"],
  ];
  const columns = [
    { title: "Resource", cell: ([label]) => label },
    { title: "Used", right: true, cell: ([, part]) => h("span.gauge.wide", percent(part), meter(part)) },
    { title: "Meaning", cell: ([, part, meaning, whyNot]) => h("span.dim.text", part === null ? whyNot : meaning) },
  ];
  return card("Efficiency", job.attempt > 1 && note("of the latest attempt"), table(columns, rows));
}
