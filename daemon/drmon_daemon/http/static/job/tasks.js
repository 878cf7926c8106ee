// A job's tasks side by side, outliers first.

import { h } from "../dom.js";
import { count, duration, most, percent, plural, ratio, size, UNKNOWN } from "../format.js";
import { card, clipped, hostLink, meter, note, offsetOf, pager, staleTag, table, tag } from "../parts/blocks.js";
import { exact, total } from "../parts/marks.js";
import { compare } from "./stragglers.js";

const PAGE = 64;

export function tasksPanel({ job, hosts, params }) {
  const rows = compare(job).sort((a, b) => b.odd - a.odd);
  if (!rows.length) return null;
  const memoryKey = ({ live }) => (live ? "memory" : "peakMemory");
  const memoryOf = (row) => row.task[memoryKey(row)];
  const [topCpu, topMemory] = [most(rows.map(({ task }) => task.cpuTime)), most(rows.map(memoryOf))];
  const shared = new Map(hosts.map((each) => [each.host.name, each]));
  const anyLive = rows.some((row) => row.live);
  const gauge = (text, bar) => h("span.gauge.wide", text, bar);
  const columns = [
    { title: "Task", cell: ({ task }) => [clipped(task.taskId), task.role === "MASTER" && task.taskId !== "master" && tag("master")] },
    { title: "Host", cell: ({ task }) => hostLink(task.machineName) },
    {
      title: "CPU time",
      right: true,
      cell: (row) => gauge(total(row.task, "cpuTime", duration), meter(ratio(exact(row.task, "cpuTime"), topCpu || 1), { tone: (row.behind || row.ahead) && "warn", mark: ratio(row.usual, topCpu) })),
    },
    {
      title: anyLive ? "Memory" : "Peak memory",
      right: true,
      cell: (row) => h("span.gauge", anyLive && !row.live && memoryOf(row) !== null && note("peak"), total(row.task, memoryKey(row), size), meter(ratio(exact(row.task, memoryKey(row)), topMemory || 1))),
    },
    anyLive && {
      title: "Run-queue wait",
      right: true,
      cell: ({ task, live, waits }) => (live ? h("span.gauge", percent(task.runQueueWait), meter(task.runQueueWait, { tone: waits && "warn" })) : null),
    },
    { title: "CPU affinity", cell: ({ task }) => clipped(task.cpuAffinity) },
    anyLive && { title: "Other jobs' slots", right: true, cell: ({ task, live }) => (live ? count(shared.get(task.machineName)?.otherSlots) : UNKNOWN) },
    { title: "Notes", cell: notes },
  ];
  const odd = rows.filter((row) => row.odd).length;
  const earlier = job.tasks.length - rows.length;
  const aside = h(
    "div.bar",
    odd > 0 && tag(`${plural(odd, "task")} ${odd === 1 ? "stands" : "stand"} apart`, "warn"),
    rows.some((row) => row.usual != null) && note("a tick is the median of a task's peers"),
    earlier > 0 && note(`without ${plural(earlier, "task")} of earlier attempts`),
  );
  const offset = offsetOf(params);
  const attributes = ({ task, odd }) => ({ class: odd && "odd", "data-key": `${task.machineName} ${task.taskId}` });
  return card("Tasks", aside, table(columns, rows.slice(offset, offset + PAGE), attributes), (rows.length > PAGE || offset > 0) && pager(offset, PAGE, rows.length));
}

const notes = ({ task, live, behind, ahead, alone, relative, waits, sharers }) => [
  (behind || ahead) && tag(alone ? "busy while its peers idle" : `${percent(relative)} of peers' CPU rate`, "warn"),
  waits && tag("waits for a CPU", "warn"),
  sharers && tag(`${sharers} tasks on these CPUs`, "warn"),
  task.stale && staleTag(),
  !live && task.finishTime !== null && tag("ended"),
  ["scheduler", "accounting"].includes(task.source) && tag(`by the ${task.source}`, null, "No host agent measured it"),
];
