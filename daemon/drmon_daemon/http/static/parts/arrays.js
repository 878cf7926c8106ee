// How far an array has come.

import { h } from "../dom.js";
import { count, words } from "../format.js";

export const STATE_ORDER = ["DONE", "FAILED", "RUNNING", "SUSPENDED", "QUEUED", "QUEUED_HELD", "REQUEUED", "REQUEUED_HELD", "UNDETERMINED"];
const TONES = { DONE: "good", FAILED: "bad", RUNNING: "busy", SUSPENDED: "warn", UNDETERMINED: "warn" };

/** A bar of its tasks' states, and such as "40 tasks: 30 done, 4 failed, 6 running". */
export function progress({ size, floors, counts, neverStartedCount, unreportedCount }) {
  const parts = [
    ...STATE_ORDER.map((state) => [counts[state], words(state).toLowerCase(), TONES[state]]),
    [neverStartedCount, "never started", "warn"],
    [unreportedCount, "not reported"],
  ].filter(([number]) => number > 0);
  const text = ([number, label, tone], index) => [index ? ", " : "", h("span", { class: tone === "bad" && tone }, `${count(number)} ${label}`)];
  return h(
    "span.gauge",
    h("span.progress", { "aria-hidden": "true" }, parts.map(([number, , tone]) => h("i", { class: tone, style: `flex-grow:${number}` }))),
    h("span.counts", h("span.dim", `${floors.includes("size") ? "≥ " : ""}${count(size)} ${size === 1 ? "task" : "tasks"}: `), parts.map(text)),
  );
}
