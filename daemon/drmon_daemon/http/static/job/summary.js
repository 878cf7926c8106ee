// The top of a job's page: its identity, how far to trust its figures, and its use against its limits.

import { h } from "../dom.js";
import { count, duration, exactDuration, plural, ratio, size } from "../format.js";
import { hostLink, meter, some, staleTag, stat, tag } from "../parts/blocks.js";
import { causeWords } from "../parts/endings.js";
import { filterHref, hasEnded, limitsOf, stateTag } from "../parts/jobs.js";
import { exact, lacksHost, present, total } from "../parts/marks.js";
import { say, shownId } from "../wording.js";
import { hostMeter, hostPeak, memoryByHost, NEAR_LIMIT } from "./memory.js";

export function headingPanel({ job }) {
  const filter = (name, value) => value && h("a", { href: filterHref(job, name, value) }, value);
  const line = [
    job.jobOwner && ["by ", filter("owner", job.jobOwner)],
    job.queueName && [say("in queue "), filter("queue", job.queueName)],
    job.arrayRemainder && `${plural(job.taskCount, "array task")} not started`,
    job.attempt > 1 && `attempt ${job.attempt}`,
    job.exitStatus !== null && `exit status ${job.exitStatus}`,
    job.terminatingSignal && `signal ${job.terminatingSignal}`,
    job.annotation,
  ].filter(Boolean);
  return h(
    "div.title",
    { "data-key": "heading" },
    h("h1", h("span.dim", shownId(job)), " ", h("bdi", job.jobName)),
    stateTag(job),
    job.jobSubState && tag(causeWords(job.jobSubState)),
    job.stale && staleTag(),
    h("p.dim", line.map((part, index) => [index ? " · " : "", part])),
  );
}

export function caveatsPanel({ job, findings }) {
  // Beside a finding, a doubt about some total must not be what catches the eye.
  const kind = findings.length && !job.stale ? "p.caveat.dim.small" : "p.caveat.notice.warn";
  return caveats(job).map((text) => h(kind, text));
}

function caveats(job) {
  const hosts = (names) => some(names, 8, hostLink);
  return [
    job.stale && say("The scheduler or one of the job's hosts is not reporting it, so these are the last known values."),
    job.partial && job.floors.length > 0 && ["The totals marked ≥ are partial: they lack ", hosts(job.unseenMachines) ?? "tasks that nobody measured", "."],
    job.sampled && "Nothing recorded this job's final CPU time, so that lacks what it used after the last sample.",
    job.idleMachines.length > 0 && job.jobState !== "SUSPENDED" && [say("The job has slots but no process on "), hosts(job.idleMachines), "."],
  ].filter(Boolean);
}

export function statsPanel({ job }) {
  const limits = limitsOf(job);
  const word = job.enforced ? "limit" : "asked";
  const against = (used, limit, format) => {
    if (limit == null) return h("span", "no limit known");
    const part = ratio(used, limit);
    return [meter(part, { tone: part > NEAR_LIMIT && "warn" }), h("span", `${word} ${format(limit)}`)];
  };
  // The limit is for each attempt, while the run time is the sum of all attempts.
  const latest = job.wallclockRemaining === null ? (job.attempt > 1 || job.suspendedTime > 0 ? null : job.wallclockTime) : limits.wallclockLimit - job.wallclockRemaining;
  const left = job.wallclockRemaining !== null && h("small", `${duration(job.wallclockRemaining)} left`);
  const latestCpuTime = exact(job.attempt > 1 ? job.attempts.at(-1) : job, "cpuTime");
  const hosts = job.allocatedMachines.length;
  // One host can be at its limit while the sum is far from the job's.
  const [fullest] = hosts > 1 ? memoryByHost(job) : [];
  const onHost = (key, text) => [hostMeter(fullest, key), h("span", text, ` of ${size(fullest.limit)} on ${fullest.name}`)];
  const inAll = () => fullest && h("small", "in all");
  return h(
    "div.stats",
    { "data-key": "stats" },
    stat("Run time", [duration(job.wallclockTime), left], against(latest, limits.wallclockLimit, exactDuration), job.suspendedTime > 0 && h("span", `suspended for ${duration(job.suspendedTime)}`)),
    stat("CPU time", total(job, "cpuTime", duration), against(latestCpuTime, limits.cpuLimit, exactDuration)),
    !hasEnded(job) && stat("Memory", [present(job, "memory", size), inAll()], fullest?.now ? onHost("now", size(fullest.now)) : against(lacksHost(job) ? null : job.memory, limits.memoryLimit, size)),
    stat("Peak memory", [total(job, "peakMemory", size), inAll()], fullest?.peak ? onHost("peak", hostPeak(fullest)) : against(exact(job, "peakMemory"), limits.memoryLimit, size)),
    stat(say("Slots"), count(job.slots), hosts > 0 && `on ${plural(hosts, say("host"))}`, job.spareSlots > 0 && h("span", `it asked for ${count(job.slots - job.spareSlots)}, and the scheduler gives whole cores`)),
  );
}
