// The hosts of a running job, and who else is on them.

import { h } from "../dom.js";
import { count, decimal, occupancy, plural } from "../format.js";
import { MODES } from "../map/modes.js";
import { card, hostLink, meter, note, staleTag, table, tag } from "../parts/blocks.js";
import { href } from "../route.js";
import { say, shownId } from "../wording.js";

const ROWS = 32;

export function hostsPanel({ hosts, status }) {
  if (!hosts.length) return null;
  const load = MODES.get("load");
  const urgency = ({ host, otherSlots }) => 4 * host.silent + 2 * (load.part(host) > load.over) + (otherSlots !== 0);
  const rows = hosts.toSorted((a, b) => urgency(b) - urgency(a)).slice(0, ROWS);
  const columns = [
    { title: say("Host"), cell: ({ host }) => [hostLink(host.name), host.silent ? tag("silent", "bad") : host.stale && staleTag()] },
    {
      title: "Load of CPUs",
      right: true,
      cell: ({ host }) => h("span.gauge", `${decimal(host.load)} of ${count(host.cpus)}`, meter(load.part(host), { tone: load.part(host) > load.over && "warn" })),
    },
    { title: say("Slots in use"), right: true, cell: ({ host }) => occupancy(host) },
    { title: "Other jobs", cell: (row) => h("div.wrap", others(row, status.viewer)) },
  ];
  const aside = hosts.length > ROWS && note(`${ROWS} of ${count(hosts.length)}: silent, overloaded and shared ones first`);
  return card(say("Hosts and neighbours"), aside, table(columns, rows, ({ host }) => ({ "data-key": host.name })));
}

function others({ host, jobs, moreJobs, otherSlots }, viewer) {
  if (!jobs.length && otherSlots === 0) return h("span.dim", "none");
  const job = ({ jobId, jobName, jobOwner, slots, arrayJobId, arrayTaskId }) =>
    h("span", h("a", { href: href("jobs", jobId) }, shownId({ jobId, arrayJobId, arrayTaskId })), " ", h("bdi", jobName), h("span.dim", ` ${[jobOwner, plural(slots, say("slot"))].filter(Boolean).join(", ")}`));
  return [
    jobs.map(job),
    moreJobs > 0 && h("a", { href: href("hosts", host.name) }, `${count(moreJobs)} more`),
    viewer && h("span.dim", `${plural(otherSlots, say("slot"))} in all, other users' included`),
  ];
}
