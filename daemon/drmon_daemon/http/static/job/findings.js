// What the daemon has to say about a job: why it failed, why it is slow, and what is at risk.

import { h } from "../dom.js";
import { words } from "../format.js";
import { hostLink, some } from "../parts/blocks.js";
import { copyable } from "../parts/copy.js";
import { href } from "../route.js";
import { say, taskName } from "../wording.js";

const TONES = { FAILURE: "bad", RISK: "warn", WASTE: "waste" };
const TITLES = { BAD_HOST: "Suspect host", IO_WAIT: "Waiting on I/O", IDLE_CPUS: "Idle CPUs", IDLE_GPUS: "Idle GPUs", SIGNALLED: "Killed by a signal", NONZERO_EXIT: "Exited with an error" };
const MOST_LINKS = 12;

export const findingTitle = ({ kind }) => say(TITLES[kind] ?? words(kind));
export const findingTone = (finding) => TONES[finding.severity] ?? "waste";

const option = (text) => copyable("span.option", h("code", text), h("button", { "aria-label": `Copy ${text}` }, "Copy"));

/** What can be pasted as it stands is between backticks. */
const adviceText = (advice) => advice.split(/`([^`]+)`/).map((part, place) => (place % 2 ? option(part) : part));

/** Links to the first tasks of a list such as `2,5-99:2`. Tasks that never started have no page. */
function failedTasks({ kind, arrayTaskIds }, { jobId }, link) {
  if (kind === "CANCELLED" || !arrayTaskIds) return null;
  const numbers = arrayTaskIds.split(",", MOST_LINKS + 1).flatMap((range) => {
    const [first, last = first, step = 1] = range.split(/[-:]/).map(Number);
    return Array.from({ length: Math.min(MOST_LINKS + 1, Math.floor((last - first) / step) + 1) }, (_, index) => first + index * step);
  });
  const shown = numbers.slice(0, MOST_LINKS);
  return [some(shown, MOST_LINKS, (number) => link(`${jobId}_${number}`, taskName(jobId, number))), numbers.length > MOST_LINKS && ", …"];
}

function findingCard(finding, job, index) {
  const jobLink = (id, text = id) => h("a", { href: href("jobs", id) }, text);
  const links = [
    [say(finding.machines.length > 1 ? "Hosts" : "Host"), some(finding.machines, MOST_LINKS, hostLink)],
    job.array ? ["Tasks", failedTasks(finding, job, jobLink)] : ["Other jobs", some(finding.jobIds.slice(1), MOST_LINKS, jobLink)],
  ].filter(([, shown]) => shown);
  return h(
    "article.finding",
    { class: findingTone(finding), "data-key": `${finding.kind} ${index}` },
    h("h2", findingTitle(finding)),
    h("p.summary", finding.summary),
    h("p.advice", adviceText(finding.advice)),
    finding.siteAdvice && h("p.site", h("span.dim", "At this site: "), adviceText(finding.siteAdvice)),
    links.length > 0 && h("div.wrap.small", links.map(([label, shown]) => h("span", h("span.dim", `${label} `), shown))),
  );
}

export function findingsPanel({ job, findings, unjudged }) {
  if (!findings.length && !unjudged.length) return null;
  return h(
    "section.findings",
    { "data-key": "findings", "aria-label": "Findings" },
    findings.map((finding, index) => findingCard(finding, job, index)),
    unjudged.length > 0 && h("p.unjudged.dim.small", unjudged.join(" ")),
  );
}
