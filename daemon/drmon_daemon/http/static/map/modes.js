// The figures that can colour the host map, and the labels for a host's condition.

import { count, decimal, isOverfull, occupancy, ratio, size, slotShare } from "../format.js";
import { say } from "../wording.js";

export const MODES = new Map([
  [null, {
    label: "Slots",
    part: slotShare,
    text: (host) => say(isOverfull(host) ? `${count(host.slotsUsed)} slots in use, ${count(host.slots)} on offer` : `${occupancy(host)} slots`),
    over: 1,
  }],
  ["load", {
    label: "Load",
    part: (host) => ratio(host.load, host.cpus),
    text: (host) => `load ${decimal(host.load)} on ${count(host.cpus)} CPUs`,
    // A full host's load hovers about its count of CPUs.
    over: 1.25,
  }],
  ["memory", {
    label: "Memory",
    part: (host) => ratio(host.memoryUsed ?? host.jobMemory, host.physMemory),
    text: (host) => (host.memoryUsed === null ? `jobs hold ${size(host.jobMemory)} of ${size(host.physMemory)}` : `${size(host.memoryUsed)} of ${size(host.physMemory)} in use`),
    over: 1,
  }],
  ["allocated", {
    label: "Allocated memory",
    part: (host) => ratio(host.memoryAllocated, host.physMemory),
    text: (host) => `${size(host.memoryAllocated)} allocated`,
    over: 1,
  }],
]);

export const conditions = (host) =>
  [host.suspicion && "suspect", host.silent ? "silent" : host.stale && "stale", host.poweredDown && "powered down", host.available === false && "unavailable", host.reserved && "reserved"].filter(Boolean);

export const strayText = (number) => `${count(number)} ${number === 1 ? "process" : "processes"} of no job`;

export const describe = (host) => [...MODES.values()].map((mode) => mode.text(host)).concat(conditions(host), host.strayProcesses ? strayText(host.strayProcesses) : []);
