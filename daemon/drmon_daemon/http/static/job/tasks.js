// A job's tasks side by side: those that a finding names first, and then other outliers.

import { h } from "../dom.js";
import { count, decimal, duration, most, percent, plural, rate, ratio, size } from "../format.js";
import { card, clipped, hostLink, meter, note, offsetOf, pager, staleTag, table, tag } from "../parts/blocks.js";
import { ending } from "../parts/endings.js";
import { exact, total } from "../parts/marks.js";
import { say } from "../wording.js";
import { findingTitle, findingTone } from "./findings.js";
import { compare } from "./stragglers.js";

const PAGE = 64;
/** Seconds. Every task has been stalled for a moment. */
const LEAST_STALL = 1;
const STALLS = [["cpu", "CPU"], ["io", "I/O"], ["memory", "memory"]];

const keyOf = (task) => `${task.machineName} ${task.taskId}`;
const stalls = ({ task }) => STALLS.filter(([name]) => task.pressure?.[name] >= LEAST_STALL).map(([name, label]) => `${label} ${duration(task.pressure[name])}`);

function rowsOf(job, findings) {
  const named = findings.map((finding) => [finding, new Set(finding.tasks.map(keyOf))]);
  const rows = compare(job);
  for (const row of rows) row.findings = named.filter(([, keys]) => keys.has(keyOf(row.task))).map(([finding]) => finding);
  const interest = (row) => 2 * (row.findings.length > 0) + row.odd;
  return rows.sort((a, b) => interest(b) - interest(a));
}

export function tasksPanel({ job, findings, params }) {
  const rows = rowsOf(job, findings);
  if (!rows.length) return null;
  const any = (key) => rows.some(({ task }) => task[key] != null);
  const memoryKey = ({ live }) => (live ? "memory" : "peakMemory");
  const memoryOf = (row) => row.task[memoryKey(row)];
  const topRate = Math.max(1, most(rows.map(({ task }) => task.cpuRate)));
  const [topCpu, topMemory] = [most(rows.map(({ task }) => task.cpuTime)), most(rows.map(memoryOf))];
  const anyLive = rows.some((row) => row.live);
  const offset = offsetOf(params);
  const shown = rows.slice(offset, offset + PAGE);
  const columns = [
    { title: "Task", cell: ({ task }) => [clipped(task.taskId), task.role === "MASTER" && task.taskId !== "master" && tag("master", "wide")] },
    any("rank") && { title: "Rank", right: true, cell: ({ task }) => count(task.rank) },
    { title: say("Host"), cell: ({ task }) => hostLink(task.machineName) },
    shown.some((row) => notes(row).length) && { title: "Notes", cell: (row) => h("div.notes", notes(row)) },
    rows.some(({ task }) => task.commands.length) && { title: "Command", cell: ({ task: { commands } }) => commands[0] && h("code", { title: commands.map(({ name }) => name).join(", ") }, h("bdi", commands[0].name)) },
    any("cpuRate") && {
      title: "CPUs now",
      right: true,
      cell: ({ task, behind, ahead, usual }) =>
        task.cpuRate === null ? null : h("span.gauge", decimal(task.cpuRate), meter(task.cpuRate / topRate, { tone: (behind || ahead) && "warn", mark: ratio(usual, topRate), silent: true })),
    },
    any("readRate") && { title: "Reads", right: true, cell: ({ task }) => rate(task.readRate) },
    any("writeRate") && { title: "Writes", right: true, cell: ({ task }) => rate(task.writeRate) },
    {
      title: "CPU time",
      right: true,
      cell: ({ task }) => h("span.gauge", total(task, "cpuTime", duration), !any("cpuRate") && meter(ratio(exact(task, "cpuTime"), topCpu || 1), { silent: true })),
    },
    {
      title: anyLive ? "Memory" : "Peak memory",
      right: true,
      cell: (row) => h("span.gauge", anyLive && !row.live && memoryOf(row) !== null && note("peak"), total(row.task, memoryKey(row), size), !any("cpuRate") && meter(ratio(exact(row.task, memoryKey(row)), topMemory || 1), { silent: true })),
    },
    anyLive && any("runQueueWait") && { title: "Waits for CPU", right: true, cell: ({ task, live, waits }) => (live ? h("span", { class: waits && "warn" }, percent(task.runQueueWait)) : null) },
    rows.some((row) => stalls(row).length) && { title: "Stalled on", cell: (row) => (row.task.pressure ? h("div.notes", stalls(row).map((text) => h("span", text))) : null) },
    any("cpuAffinity") && { title: "Affinity", cell: ({ task }) => clipped(task.cpuAffinity) },
  ];
  const odd = rows.filter((row) => row.odd).length;
  const earlier = job.tasks.length - rows.length;
  const aside = h(
    "div.bar",
    odd > 0 && tag(`${plural(odd, "task")} ${odd === 1 ? "stands" : "stand"} apart`, "warn"),
    rows.some((row) => row.usual != null) && note("a tick is the median of a task's peers"),
    earlier > 0 && note(`without ${plural(earlier, "task")} of earlier attempts`),
  );
  const attributes = ({ task, odd, findings: [first] }) => ({ class: first ? `odd named-${findingTone(first)}` : odd && "odd", "data-key": keyOf(task) });
  return card("Tasks", aside, table(columns, shown, attributes), (rows.length > PAGE || offset > 0) && pager(offset, PAGE, rows.length));
}

function pace({ task, behind, ahead, alone, relative }) {
  if (behind && task.quietTime > 0) return `idle for ${duration(task.quietTime)} while its peers work`;
  return (behind || ahead) && (alone ? "busy while its peers idle" : `${percent(relative)} of peers' CPU rate`);
}

function notes(row) {
  const { task, live, findings, stopped, waits, sharers } = row;
  const failed = task.terminatingSignal || task.exitStatus;
  return [
    ...findings.map((finding) => tag(findingTitle(finding), findingTone(finding))),
    stopped && tag("stopped by a signal", "warn"),
    pace(row) && tag(pace(row), "warn"),
    waits && tag("waits for a CPU", "warn"),
    sharers && tag(`${sharers} tasks on these CPUs`, "warn"),
    task.stale && staleTag(),
    !live && task.finishTime !== null && tag(failed ? ending(null, task) : "ended"),
    ["scheduler", "accounting"].includes(task.source) && tag(`by the ${task.source}`, null, "No agent measured it"),
  ].filter(Boolean);
}
