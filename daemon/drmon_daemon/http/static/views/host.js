// One host: its hardware, and which jobs and reservations hold it.

import { ApiError } from "../api.js";
import { h, patch } from "../dom.js";
import { count, decimal, isOverfull, moment, plural, ratio, size, slotShare, words } from "../format.js";
import { MODES } from "../map/modes.js";
import { card, clipped, empty, facts, meter, note, offsetOf, pager, reservationLink, some, staleTag, stat, table, tag } from "../parts/blocks.js";
import { jobTable, PAGE } from "../parts/jobs.js";
import { holderOf } from "../reservations/holder.js";
import { href } from "../route.js";
import { say } from "../wording.js";

/** In owner-only mode, this replaces the id of a hidden reservation. */
const OTHER = "(other)";
/** Milliseconds for which ACLs are kept: the reservation list has every reserved host, and the daemon does not cache it. */
const ACL_LIFE = 30_000;
const NEARLY_FULL = 0.9;

/** Returns a function that looks up the ACLs of a host's ownerless reservations, by id. */
function holderFinder() {
  let kept = null;
  return async (get, host) => {
    const ids = host.reservations.filter((share) => share.owner === null && share.reservationId !== OTHER).map((share) => share.reservationId);
    const key = JSON.stringify(ids);
    if (kept?.key !== key || Date.now() - kept.at > ACL_LIFE) {
      const items = ids.length ? (await get("reservations")).items : [];
      kept = { key, at: Date.now(), holders: new Map(items.map((info) => [info.reservationId, holderOf(info)])) };
    }
    return kept.holders;
  };
}

/** An old job's host may have left the cluster. */
function nullIfMissing(error) {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

export function hostView({ name }) {
  const node = h("div.stack.data");
  const findHolders = holderFinder();
  return {
    title: name,
    node,
    async load(get, { params }) {
      const query = { machine: name, sort: params.sort, descending: params.descending, offset: offsetOf(params), limit: PAGE };
      const [host, jobs] = await Promise.all([get(`machines/${encodeURIComponent(name)}`).catch(nullIfMissing), get("jobtable", query)]);
      return { host, jobs, holders: host && await findHolders(get, host), time: jobs.time };
    },
    show({ host, jobs, holders }, { params }, { viewer }) {
      const past = h("a.small", { href: href("jobs", null, { history: "true", machine: name }) }, "List its past jobs");
      if (!host) return patch(node, empty(`drmon knows of no ${say("host")} ${name} at present.`, past));
      const list = jobs.total
        ? [jobTable(jobs.items, params), pager(offsetOf(params), PAGE, jobs.total)]
        : empty(viewer ? say("No job of yours holds slots here.") : say("No job holds slots here."));
      patch(
        node,
        heading(host),
        suspicion(host),
        stats(host),
        card("Jobs", h("span.bar", note(viewer && "only yours; ", "figures are of the whole job"), past), list),
        straysCard(host),
        h("div.columns", card("Description", null, description(host)), card("Reservations", null, reservations(host, holders))),
      );
    },
  };
}

const heading = (host) =>
  h(
    "div.title",
    h("h1", host.name),
    host.available === false && tag("unavailable", "warn"),
    host.poweredDown ? tag("powered down") : host.hasAgent === false && tag("no agent is reporting", host.stale && "bad"),
    host.unmeasuredJobs > 0 && tag(`${plural(host.unmeasuredJobs, "job")} not measured`, "warn", "Its agent cannot measure them, so the scheduler's figures stand in"),
    host.knownToScheduler === false && tag("unknown to the scheduler", "warn"),
    host.stale && staleTag(),
    host.reason && h("p.dim", host.reason),
  );

function suspicion({ suspicion: evidence }) {
  if (!evidence) return null;
  const jobs = some(evidence.jobIds, evidence.jobIds.length, (id) => h("a", { href: href("jobs", id) }, id));
  return h(
    "article.finding.bad",
    h("h2", say("Suspect host")),
    h("p.summary", evidence.summary),
    h("div.wrap.small", h("span.dim", `From ${moment(evidence.since)} to ${moment(evidence.latest)}`), jobs && h("span", h("span.dim", "Jobs that failed "), jobs)),
  );
}

function straysCard({ strays }) {
  const columns = [
    { title: "Owner", cell: ({ owner }) => (owner === null ? h("span.dim", "other users") : clipped(owner)) },
    { title: "Processes", right: true, cell: ({ processes }) => count(processes) },
    { title: "CPUs now", right: true, cell: ({ cpus }) => decimal(cpus) },
    { title: "Memory", right: true, cell: ({ memory }) => size(memory) },
    { title: "Busiest commands", cell: ({ commands }) => some(commands, commands.length, (name) => h("code", h("bdi", name))) },
  ];
  return strays?.length > 0 && card("Processes that belong to no job", null, table(columns, strays));
}

function stats(host) {
  const cpus = host.sockets * host.coresPerSocket * host.threadsPerCore || null;
  const topology = cpus && [plural(host.sockets, "socket"), plural(host.coresPerSocket, "core"), plural(host.threadsPerCore, "thread")].join(" × ");
  const memory = (bytes) => [size(bytes), h("small", `of ${size(host.physMemory)}`)];
  const used = ratio(host.memoryUsed, host.physMemory);
  return h(
    "div.stats",
    stat(say("Slots in use"), [count(host.slotsUsed), h("small", isOverfull(host) ? `${count(host.slots)} on offer` : `of ${count(host.slots)}`)], meter(slotShare(host)), host.slotsSuspended > 0 && `${count(host.slotsSuspended)} suspended`),
    stat("Load", decimal(host.load), meter(ratio(host.load, cpus), { tone: ratio(host.load, cpus) > MODES.get("load").over && "warn" })),
    stat("Processors", count(cpus), topology),
    stat("Memory in use", memory(host.memoryUsed), meter(used, { tone: used > NEARLY_FULL && "warn" }), host.virtMemory > host.physMemory && `${size(host.virtMemory - host.physMemory)} of swap besides`),
    stat("Memory allocated", memory(host.memoryAllocated), meter(ratio(host.memoryAllocated, host.physMemory))),
  );
}

function description(host) {
  const version = host.machineOSVersion;
  return facts([
    ["System", host.machineOS && `${words(host.machineOS)} ${version ? `${version.major}.${version.minor}` : ""}`],
    ["Architecture", host.machineArch],
    [say("Rating of a slot"), host.rating && `${host.rating.value} ${host.rating.benchmark.replace("HEPSCORE", "HEPScore")}`],
    [say("Queues"), host.queues.join(", ")],
    [say("Slots limited by"), host.slotsLimitedBy],
    ...host.gpus.map((gpu) => [`GPU ${gpu.index}`, `${gpu.name ?? gpu.uuid}, ${size(gpu.totalMemory)}${gpu.mig ? ", MIG" : ""}`]),
    ["Last heard", host.updateTime === null ? "never" : moment(host.updateTime)],
    ...Object.entries(host.drmsSpecific).map(([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)]),
  ]);
}

function reservations(host, holders) {
  const name = ({ reservationId: id, reservationName }) => (id === OTHER ? "another user's" : reservationLink(id, clipped(reservationName ?? id)));
  const columns = [
    { title: "Reservation", cell: name },
    { title: "Owner", cell: (share) => clipped(share.owner ?? holders.get(share.reservationId)) },
    { title: "State", cell: (share) => words(share.reservationState) },
    { title: say("Slots in use here"), right: true, cell: (share) => `${count(share.usedSlots)} of ${count(share.reservedSlots)}` },
  ];
  return host.reservations.length ? table(columns, host.reservations) : empty(say("No reservation has slots here."));
}
