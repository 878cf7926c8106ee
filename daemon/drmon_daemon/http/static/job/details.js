// The rest of a job's record, and its GPUs.

import { h } from "../dom.js";
import { count, decimal, duration, hours, percent, size } from "../format.js";
import { card, facts, hostLink, meter, reservationLink, some, table, tag } from "../parts/blocks.js";
import { BOOKS, filterHref } from "../parts/jobs.js";
import { present, total } from "../parts/marks.js";
import { href } from "../route.js";
import { say } from "../wording.js";
import { shareText } from "./stretches.js";

export const bookFacts = (job) =>
  BOOKS.map(([name, title, value]) => [title, value(job) && h("a", { href: filterHref(job, name, value(job)) }, h("bdi", value(job)))]);

export function detailsPanel({ job }) {
  const array = job.arrayJobId && h("a", { href: href("jobs", job.arrayJobId) }, job.arrayJobId);
  return card("Details", null, facts([
    ...bookFacts(job),
    ["Billing units", decimal(job.billing)],
    [say("Hosts (slots)"), some(job.allocatedMachines, 24, shareText)],
    ["Array", array && [array, job.arrayTaskId !== null && `, task ${job.arrayTaskId}`]],
    ["Held tasks", job.heldTaskCount > 0 && count(job.heldTaskCount)],
    ["Reservation", job.reservationId && reservationLink(job.reservationId)],
    [say("Slot time"), duration(job.slotTime)],
    ["GPU time", job.gpuTime > 0 && duration(job.gpuTime)],
    ["CPU, HS06-hours", total(job, "normalizedCpuTime", hours)],
    ["Processes", present(job, "processes", count)],
    ["Virtual memory", present(job, "virtualMemory", size)],
    ["Page cache", present(job, "cacheMemory", size)],
    ["Shared memory", present(job, "sharedMemory", size)],
    ["Swap", present(job, "swap", size)],
    ["Read", total(job, "readBytes", size)],
    ["Written", total(job, "writtenBytes", size)],
    ["Throttled", total(job, "throttledTime", duration)],
    ...Object.entries(job.context ?? {}).map(([name, value]) => [`Context: ${name}`, value]),
    ["Uid", h("code", job.jobUid)],
  ]));
}

export function gpuPanel({ job }) {
  const notes = (gpu) => [
    gpu.idle && job.jobState !== "SUSPENDED" && tag("idle", "warn", "No process of the job has it open"),
    gpu.uuid === null && tag("device not known", null, say("drmon cannot tell which of the host's GPUs the scheduler means")),
    gpu.allocated === false && tag("not allocated to it", "warn"),
    gpu.shared && tag("shared", null, "Other processes use it too, so this job's part is not known"),
  ];
  const columns = [
    { title: say("Host"), cell: (gpu) => hostLink(gpu.machineName) },
    { title: "GPU", right: true, cell: (gpu) => count(gpu.index) },
    { title: "Model", cell: (gpu) => gpu.name },
    { title: "Utilization", right: true, cell: (gpu) => h("span.gauge.wide", percent(gpu.utilization), meter(gpu.utilization)) },
    { title: "Memory", right: true, cell: (gpu) => size(gpu.memory) },
    { title: "Watts", right: true, cell: (gpu) => decimal(gpu.power) },
    { title: "Notes", cell: notes },
  ];
  return job.gpus.length > 0 && card("GPUs", null, h("div.tall", table(columns, job.gpus)));
}
