// Why a job, a step or a task failed, in a few words.

import { words } from "../format.js";
import { say } from "../wording.js";

const CAUSES = { MEMORY_LIMIT: "out of memory", WALLCLOCK_LIMIT: "time limit", CPU_LIMIT: "CPU time limit", NODE_FAILURE: "host failure" };
/** The exit status or the signal says as much. */
const PLAIN = ["NONZERO_EXIT", "SIGNALLED", "FAILED"];

export const causeWords = (cause) => say(CAUSES[cause] ?? words(cause).replace(/^\w(?=[a-z])/, (first) => first.toLowerCase()));

export const causeTitle = (cause) => causeWords(cause).replace(/^\w/, (first) => first.toUpperCase());

/** Such as "out of memory, SIGKILL" or "exit 3". Null if nothing is known. */
export function ending(cause, { exitStatus, terminatingSignal }) {
  const named = cause && !PLAIN.includes(cause) && causeWords(cause);
  // A job that the scheduler ended may have a status of 0, which is not its own.
  const status = terminatingSignal ?? (exitStatus !== null && (exitStatus !== 0 || !named) && `exit ${exitStatus}`);
  return [named, status].filter(Boolean).join(", ") || null;
}
