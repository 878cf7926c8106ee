// The four limits of a job.

import { exactDuration, size } from "../format.js";

export const LIMITS = [
  { name: "wallclockLimit", label: "Wallclock", format: exactDuration },
  { name: "cpuLimit", label: "CPU time", format: exactDuration },
  { name: "memoryLimit", label: "Memory", format: size },
  { name: "virtualMemoryLimit", label: "Virtual memory", format: size },
];
