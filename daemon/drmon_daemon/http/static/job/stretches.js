// A job's allocation over time: its suspensions and its changes of size.

import { count, decimal, duration, moment } from "../format.js";
import { card, hostLink, note, some, table, tag } from "../parts/blocks.js";
import { say } from "../wording.js";

const ROWS = 30;

export const shareText = ({ machineName, slots }) => [hostLink(machineName), slots !== null && ` (${count(slots)})`];

export function stretchesPanel({ job, status }) {
  const rows = job.attempts.flatMap((attempt) => attempt.stretches.map((stretch) => ({ ...stretch, attempt })));
  if (!rows.some((row) => row.attempt.stretches.length > 1 || row.suspendedTime > 0)) return null;
  const state = ({ start, finish, suspendedTime, attempt }) => {
    const whole = finish === null ? job.jobState === "SUSPENDED" : suspendedTime > Math.max(0, finish - start - 1);
    if (!whole && !suspendedTime) return "running";
    return [tag(whole ? "suspended" : `suspended for ${duration(suspendedTime)}`, "warn"), attempt.suspensionFreesSlots && tag(say("slots freed"))];
  };
  const columns = [
    job.attempts.length > 1 && { title: "Attempt", right: true, cell: (row) => count(row.attempt.attempt) },
    { title: "From", cell: (row) => moment(row.start) },
    { title: "For", right: true, cell: (row) => duration((row.finish ?? status.time) - row.start) },
    { title: "State", cell: state },
    { title: say("Slots"), right: true, cell: (row) => count(row.slots) },
    rows.some((row) => row.gpus > 0) && { title: "GPUs", right: true, cell: (row) => decimal(row.gpus) },
    { title: say("Hosts (slots)"), cell: (row) => some(row.machines, 24, shareText) },
  ];
  const aside = rows.length > ROWS && note(`the last ${ROWS} of ${count(rows.length)}`);
  return card("Allocation over time", aside, table(columns, rows.slice(-ROWS)));
}
