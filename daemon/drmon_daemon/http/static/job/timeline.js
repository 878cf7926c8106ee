// What has happened to a job, in order.

import { h } from "../dom.js";
import { duration, minute, moment, words } from "../format.js";
import { card, empty, hostLink, note, some } from "../parts/blocks.js";
import { causeWords } from "../parts/endings.js";
import { hasEnded, HELD } from "../parts/jobs.js";
import { requestLabel, requestValue } from "./requests.js";

const MAX_ALTERATIONS = 20;

export function timelinePanel({ job, status }) {
  const steps = [...happenings(job, status.time)].filter(([time]) => time != null).sort(([a], [b]) => a - b);
  const step = ([time, text, tone]) => h("li", { class: tone }, h("time", tone === "ahead" ? `${minute(time)} or so` : moment(time)), h("span", text));
  const aside = job.alterations.length > MAX_ALTERATIONS && note(`with the last ${MAX_ALTERATIONS} of ${job.alterations.length} changes`);
  return card("Timeline", aside, steps.length ? h("ol.timeline", steps.map(step)) : empty("No times are known."));
}

function* happenings(job, now) {
  yield [job.submissionTime, ["Submitted", job.submissionMachine && ` from ${job.submissionMachine}`]];
  for (const attempt of job.attempts) {
    const which = job.attempts.length > 1 ? ` (attempt ${attempt.attempt})` : "";
    const hosts = some(attempt.allocatedMachines, 4, (share) => hostLink(share.machineName));
    const waited = attempt.attempt === 1 && job.submissionTime !== null && attempt.dispatchTime >= job.submissionTime;
    const wait = waited && ` after ${duration(attempt.dispatchTime - job.submissionTime)}`;
    yield [attempt.dispatchTime, ["Dispatched", hosts && [" to ", hosts], wait, which]];
    yield [attempt.startTime, `Started${which}`, "busy"];
    if (attempt !== job.attempts.at(-1) || job.finishTime === null) {
      yield [attempt.finishTime, ["Stopped", which, attempt.cause && `: ${causeWords(attempt.cause)}`], "warn"];
    }
  }
  if (!job.attempts.length) yield [job.startTime, "Started", "busy"];
  yield* pauses(job.stateChanges);
  for (const { when, field, old, new: fresh } of job.alterations.slice(-MAX_ALTERATIONS)) {
    yield [when, ["Change seen: ", requestLabel(field), ` ${requestValue(field, old) ?? "unset"} → ${requestValue(field, fresh) ?? "unset"}`], "warn"];
  }
  if (hasEnded(job)) {
    yield [job.finishTime, [words(job.jobState), job.jobSubState && `: ${causeWords(job.jobSubState)}`], job.jobState === "DONE" ? "good" : "bad"];
  } else if (job.wallclockRemaining > 0 && job.jobState === "RUNNING") {
    yield [now + job.wallclockRemaining, "Reaches its time limit", "ahead"];
  }
}

/** Holds and suspensions, with the times at which drmon saw them begin and end. */
function* pauses(changes) {
  let before = null;
  for (const { time, jobState: state, jobSubState: cause } of changes) {
    const why = cause && `: ${words(cause)}`;
    if (HELD.includes(state)) yield [time, ["Seen held", cause !== "HOLD" && why], "warn"];
    else if (state === "SUSPENDED") yield [time, `Seen ${words(cause?.startsWith(state) ? cause : state).toLowerCase()}`, "warn"];
    else if (HELD.includes(before) && ["QUEUED", "REQUEUED"].includes(state)) yield [time, "Seen released"];
    else if (before === "SUSPENDED" && state === "RUNNING") yield [time, "Seen resumed", "busy"];
    before = state;
  }
}
