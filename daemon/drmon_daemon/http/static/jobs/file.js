// The job list as a CSV file, in seconds and bytes.

import { fields, toCsv } from "../csv.js";
import { count } from "../format.js";
import { accountOf, projectOf, qosOf } from "../parts/jobs.js";
import { shownId } from "../wording.js";

const PAGE = 1000;
const MOST_JOBS = 20_000;

const COLUMNS = [
  ...fields("jobId"),
  ["shownId", shownId],
  ...fields("jobUid jobName jobOwner"),
  ["account", accountOf],
  ["project", projectOf],
  ["qos", qosOf],
  ...fields("jobState jobSubState queueName slots"),
  ["allocatedMachines", (job) => job.allocatedMachines.map(({ machineName, slots }) => (slots === null ? machineName : `${machineName}:${slots}`))],
  ...fields(`
    reservationId arrayJobId arrayTaskId taskCount attempt submissionTime dispatchTime startTime finishTime wallclockTime
    suspendedTime slotTime gpuTime cpuTime memory peakMemory plannedDuration plannedMemory billing exitStatus terminatingSignal
    floors stale`),
];

/** Every page of `GET jobs` with this query, up to a cap. */
export async function jobsFile(get, query, say) {
  const jobs = [];
  let cursor = null;
  do {
    const page = await get("jobs", { ...query, cursor, limit: PAGE, tasks: false });
    jobs.push(...page.items);
    cursor = page.next;
    say(`Read ${count(jobs.length)} jobs…`);
  } while (cursor && jobs.length < MOST_JOBS);
  return {
    name: "drmon-jobs.csv",
    text: toCsv(COLUMNS, jobs),
    lack: cursor && `The file has only the first ${count(jobs.length)} jobs. Narrow the list, or use drmon jobs --csv.`,
  };
}
