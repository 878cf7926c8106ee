// The commands that used most of a job's CPU time.

import { h } from "../dom.js";
import { duration, ratio, sum } from "../format.js";
import { card, meter, note, table } from "../parts/blocks.js";

export function commandsPanel({ job }) {
  if (!job.commands.length) return null;
  const whole = Math.max(job.attempts.at(-1)?.cpuTime ?? 0, sum(job.commands.map((command) => command.cpuTime)));
  const columns = [
    { title: "Command", cell: ({ name }) => h("code", h("bdi", name)) },
    { title: "CPU time seen", right: true, cell: ({ cpuTime }) => h("span.gauge.wide", duration(cpuTime), meter(ratio(cpuTime, whole), { silent: true })) },
  ];
  return card("Busiest commands", note("short-lived processes can be missed"), table(columns, job.commands));
}
