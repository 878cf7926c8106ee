// One job. Each panel is a function of the loaded data, and may return nothing.

import { h, patch } from "../dom.js";
import { arrayCountsPanel, arrayFactsPanel, arrayHeadingPanel } from "../job/array.js";
import { chartPanels } from "../job/charts.js";
import { commandsPanel } from "../job/commands.js";
import { detailsPanel, gpuPanel } from "../job/details.js";
import { findingsPanel } from "../job/findings.js";
import { hostsPanel } from "../job/hosts.js";
import { memoryPanel } from "../job/memory.js";
import { efficiencyPanel, planPanel } from "../job/plan.js";
import { requestsPanel } from "../job/requests.js";
import { stepsPanel } from "../job/steps.js";
import { stretchesPanel } from "../job/stretches.js";
import { caveatsPanel, headingPanel, statsPanel } from "../job/summary.js";
import { tasksPanel } from "../job/tasks.js";
import { timelinePanel } from "../job/timeline.js";
import { copyOnClick } from "../parts/copy.js";
import { hasEnded } from "../parts/jobs.js";

const beside = (...panels) => (data) => h("div.columns", panels.map((panel) => panel(data)));

const PANELS = [
  headingPanel,
  findingsPanel,
  caveatsPanel,
  statsPanel,
  chartPanels,
  tasksPanel,
  beside(memoryPanel, commandsPanel),
  stepsPanel,
  stretchesPanel,
  hostsPanel,
  gpuPanel,
  beside(efficiencyPanel, planPanel),
  beside(timelinePanel, detailsPanel),
  requestsPanel,
];
const ARRAY_PANELS = [arrayHeadingPanel, findingsPanel, arrayCountsPanel, arrayFactsPanel, requestsPanel];

export function jobView({ name }) {
  const node = h("div.stack.data");
  let ended = false;
  copyOnClick(node);
  return {
    title: `Job ${name}`,
    node,
    // Only late usage can still change an ended job, so it is polled slowly.
    period: () => (ended ? 8000 : null),
    async load(get, { params }) {
      const job = await get(`jobs/${encodeURIComponent(name)}`, { uid: params.uid });
      ended = job.array ? job.array.ended : hasEnded(job);
      const part = (path) => get(`jobs/${encodeURIComponent(job.jobId)}/${path}`, { uid: job.jobUid });
      const [{ findings, unjudged }, series, neighbours] = await Promise.all([part("findings"), ...(job.array ? [] : [part("series"), part("neighbours")])]);
      if (job.array) return { job, findings, unjudged };
      return { job, findings, unjudged, series, hosts: neighbours.hosts, time: neighbours.time };
    },
    show(data, { params }, status) {
      patch(node, (data.job.array ? ARRAY_PANELS : PANELS).map((panel) => panel({ ...data, params, status })));
    },
  };
}
