// The whole cluster: totals, the host map, queues, users, and the hosts that need a look.

import { h, patch } from "../dom.js";
import { capacity, count, decimal, natural, occupancy, percent, plural, ratio, size, slotShare, sum, UNKNOWN } from "../format.js";
import { hostMap } from "../map/map.js";
import { conditions, MODES, strayText } from "../map/modes.js";
import { card, choices, clipped, empty, hostLink, meter, note, staleTag, stat, table, tag } from "../parts/blocks.js";
import { field } from "../parts/field.js";
import { HELD, WAITING } from "../parts/jobs.js";
import { href, hrefWith } from "../route.js";
import { say } from "../wording.js";

const ROWS = 8;
const SUSPECTS = 3;
const ONLY = new Map([
  [null, ["All", () => true]],
  ["suspect", ["Suspect", (host) => host.suspicion !== null]],
  ["silent", ["Silent", (host) => host.silent]],
  ["unavailable", ["Unavailable", (host) => host.available === false]],
  ["reserved", ["Reserved", (host) => host.reserved]],
  ["strays", ["With strays", (host) => host.strayProcesses > 0]],
]);

const inStates = (jobs, states) => sum(states.map((state) => jobs[state] ?? 0));
const jobsLink = (text, filter) => h("a.quiet", { href: href("jobs", null, filter) }, text);

export function clusterView() {
  const map = hostMap();
  const find = field("search", say("Find hosts"), { type: "search" });
  const [suspects, stats, controls, under, lists] = [h("div.stack"), h("div.stats"), h("div.bar"), h("div"), h("div.columns.thirds")];
  const panel = h("section.card", { "aria-label": say("Hosts") }, h("div.head", h("h2", say("Hosts")), h("div.bar", find.node, controls)), map.node, under);
  return {
    title: "Cluster",
    node: h("div.stack.data", h("h1.unseen", "Cluster"), suspects, stats, panel, lists),

    async load(get) {
      find.follow();
      const unlessPrivate = (error) => (error.status === 403 ? { hosts: null, time: Infinity } : Promise.reject(error));
      const [{ hosts, time }, totals, queues] = await Promise.all([get("hostmap").catch(unlessPrivate), get("jobtotals"), get("queues")]);
      return { hosts, totals, queues: queues.items, time: Math.min(time, totals.time) };
    },

    show({ hosts, totals, queues }, { params }, status) {
      panel.hidden = hosts === null;
      patch(suspects, suspectNotices(hosts ?? []));
      if (hosts === null) {
        patch(stats, stat(say("Hosts"), UNKNOWN, "shown only to admins"), jobStats(totals, [], status));
        patch(lists, queueCard(queues, status), ownerCard(totals));
        return;
      }
      const mode = MODES.get(params.colour) ?? MODES.get(null);
      const [, wanted] = ONLY.get(params.only) ?? ONLY.get(null);
      const search = (params.search ?? "").toLowerCase();
      const shown = hosts.filter((host) => wanted(host) && host.name.toLowerCase().includes(search));
      patch(stats, hostStats(hosts, status), jobStats(totals, hosts, status));
      patch(
        controls,
        choices("Show", "only", params.only, [...ONLY].map(([name, [label]]) => [name, label])),
        choices("Colour by", "colour", params.colour, [...MODES].map(([name, { label }]) => [name, say(label)])),
      );
      map.show(shown, mode);
      patch(under, shown.length ? legend(mode, shown.length, hosts.length) : noHosts(hosts));
      patch(lists, queueCard(queues, status), ownerCard(totals), troubleCard(hosts));
    },
  };
}

function suspectNotices(hosts) {
  const found = hosts.filter((host) => host.suspicion);
  const notice = (host) => h("article.finding.bad", { "data-key": host.name }, h("h2", say("Suspect host "), hostLink(host.name)), h("p", host.suspicion));
  return [found.slice(0, SUSPECTS).map(notice), found.length > SUSPECTS && h("a", { href: hrefWith({ only: "suspect" }) }, say(`Show all ${count(found.length)} suspect hosts`))];
}

const noHosts = (hosts) =>
  hosts.length
    ? empty(say("No host matches."), h("a", { href: hrefWith({ search: null, only: null }) }, "Show all"))
    : empty(say("No host has reported yet."), note("Start ", h("code", "drmon agent host"), " on the compute nodes, or ", h("code", "drmon agent scheduler"), " on a submit host."));

function hostStats(hosts, { connected }) {
  const counted = (name) => hosts.filter(ONLY.get(name)[1]).length;
  const trouble = ["suspect", "silent", "unavailable"].map((name) =>
    counted(name) > 0 && h("a", { class: name === "unavailable" ? "warn" : "bad", href: hrefWith({ only: name }) }, `${count(counted(name))} ${name}`));
  // A share counts only the hosts for which both its part and its whole are known.
  const share = (label, part, whole, format, formatWhole, ...below) => {
    const known = hosts.filter((host) => host[part] !== null && whole(host) !== null);
    if (!known.length) return stat(label, UNKNOWN, "not known");
    const [used, all] = [(host) => host[part], whole].map((figure) => sum(known.map(figure)));
    const lacking = hosts.length - known.length;
    return stat(
      label,
      [percent(ratio(used, all)), h("small", `${format(used)} of ${formatWhole(all)}`)],
      meter(ratio(used, all)),
      below,
      lacking > 0 && h("span", `without ${plural(lacking, say("host"))}`),
      known.some((host) => host.stale && !host.silent) && staleTag(),
    );
  };
  const metered = hosts.filter((host) => host.memoryUsed !== null && host.physMemory !== null);
  const allocated = metered.every((host) => host.memoryAllocated !== null) && h("span", `${size(sum(metered.map((host) => host.memoryAllocated)))} allocated`);
  return [
    stat(say("Hosts"), count(hosts.length), trouble.some(Boolean) ? trouble : connected && hosts.length > 0 && "none silent or unavailable", !connected && staleTag()),
    share(say("Slots in use"), "slotsUsed", capacity, count, count),
    share("Load", "load", (host) => host.cpus, decimal, (cpus) => plural(cpus, "CPU")),
    metered.length > 0 && share("Memory in use", "memoryUsed", (host) => host.physMemory, size, size, allocated),
  ];
}

function jobStats({ jobs }, hosts, { schedulers, connected, viewer, viewerAccounts }) {
  const heard = schedulers.length > 0 || Object.keys(jobs).length > 0;
  const stale = !connected || schedulers.some((scheduler) => scheduler.stale);
  const floor = schedulers.some((scheduler) => scheduler.restricted) ? "≥ " : "";
  const tile = (label, states, known, other, otherStates) => {
    const name = viewer ? `Your ${viewerAccounts.length ? "groups' " : ""}${label.toLowerCase()} jobs` : label;
    if (!known) return stat(name, UNKNOWN, "no scheduler agent has reported");
    const others = jobsLink(`${count(inStates(jobs, otherStates))} ${other}`, { state: otherStates.join() });
    return stat(name, jobsLink(floor + count(inStates(jobs, states)), { state: states.join() }), others, stale && staleTag());
  };
  return [
    tile("Running", ["RUNNING"], heard || hosts.length > 0, "suspended", ["SUSPENDED"]),
    tile("Waiting", WAITING, schedulers.length > 0, "held", HELD),
  ];
}

function legend(mode, shown, all) {
  const key = (kind, text) => h("span", h("i.key", { class: kind }), text);
  return h(
    "div.legend",
    h("span", "0", h("span.ramp", [0, 1, 2, 3, 4, 5].map((shade) => h("i.key", { style: `background:var(--use-${shade})` }))), "100%"),
    mode !== MODES.get(null) && key("over", `over ${percent(mode.over)}`),
    key("unknown", "not known"),
    key("suspect", "suspect"),
    key("silent", "silent"),
    key("unavailable", "unavailable"),
    key("reserved", "reserved"),
    shown < all && h("span", `${count(shown)} of ${plural(all, say("host"))}`),
  );
}

function queueCard(queues, status) {
  const columns = [
    { title: say("Queue"), cell: (queue) => [jobsLink(clipped(queue.name), { queue: queue.name }), queue.stale && staleTag()] },
    { title: say("Slots in use"), right: true, cell: (queue) => h("span.gauge.wide", occupancy(queue), meter(slotShare(queue))) },
  ];
  const none = status.private.includes("QUEUES") ? say("The scheduler shows its queues only to admins.") : say("No queues are known.");
  return card(say("Queues"), null, queues.length ? h("div.tall", table(columns, queues)) : empty(none));
}

function ownerCard({ owners, ownerCount }) {
  const top = owners[0]?.slotsUsed;
  const columns = [
    { title: "Owner", cell: ({ owner }) => owner && jobsLink(clipped(owner), { owner }) },
    { title: "Running", right: true, cell: ({ jobs }) => count(jobs.RUNNING ?? 0) },
    { title: "Waiting", right: true, cell: ({ jobs }) => count(inStates(jobs, WAITING)) },
    { title: say("Slots"), right: true, cell: ({ slotsUsed }) => h("span.gauge", count(slotsUsed), meter(ratio(slotsUsed, top || 1))) },
  ];
  const aside = ownerCount > owners.length && note(`the top ${owners.length} of ${count(ownerCount)}`);
  return card("Users", aside, owners.length ? h("div.tall", table(columns, owners)) : empty("No unfinished jobs are known."));
}

function troubleCard(hosts) {
  const load = MODES.get("load");
  const overloaded = (host) => !host.silent && load.part(host) > load.over;
  const urgency = (host) => (host.suspicion ? 4 : host.silent ? 3 : host.available === false || overloaded(host) ? 2 : host.strayProcesses ? 1 : 0);
  const found = hosts.filter(urgency).sort((a, b) => urgency(b) - urgency(a) || natural(a.name, b.name));
  const marks = (host) => [
    conditions(host).filter((name) => name !== "reserved").map((name) => tag(name, ["suspect", "silent"].includes(name) ? "bad" : "warn")),
    overloaded(host) && tag(`load ${percent(load.part(host))}`, "warn"),
    host.strayProcesses > 0 && tag(strayText(host.strayProcesses)),
  ];
  const columns = [
    { title: say("Host"), cell: (host) => hostLink(host.name) },
    { title: "Condition", cell: (host) => h("div.notes", marks(host)) },
    { title: say("Slots in use"), right: true, cell: (host) => count(host.slotsUsed) },
  ];
  const aside = found.length > ROWS && note(`${ROWS} of ${count(found.length)}`);
  const body = found.length ? table(columns, found.slice(0, ROWS), (host) => ({ "data-key": host.name })) : empty(say("No host is known to be suspect, silent, unavailable or overloaded."));
  return card("Needs a look", aside, body);
}
