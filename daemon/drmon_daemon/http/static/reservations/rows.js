// Turns reservations into the rows of a timeline: hosts, and the bars on each.

import { natural } from "../format.js";

/** Above this many hosts, hosts with the same reservations share a row. */
const MAX_SINGLE = 24;

export const hasEnded = (info) => ["DELETED", "EXPIRED", "ENDED"].includes(info.reservationState);

export const isActive = (info, now) =>
  !hasEnded(info) && info.reservationState !== "WAITING" && (info.reservedStartTime ?? 0) <= now;

/** A deleted reservation held its hosts only until its deletion. */
export const spanOf = (info) => [
  info.reservedStartTime ?? -Infinity,
  Math.min(info.reservedEndTime ?? Infinity, hasEnded(info) ? info.updateTime : Infinity),
];

const add = (total, slots) => (total === null || slots === null ? null : total + slots);

/** A row is `{hosts, bars, lanes}`, and a bar `{info, reserved, used, lane}` for the row's hosts. */
export function rowsOf(reservations, search) {
  const byHost = new Map();
  reservations.forEach((info, index) => {
    const used = new Map(info.usedMachines.map((share) => [share.machineName, share.slots]));
    const unplaced = [{ machineName: "", slots: info.reservedSlots }];
    used.set("", info.usedSlots);
    for (const { machineName: name, slots } of info.reservedMachines.length ? info.reservedMachines : unplaced) {
      if (!name.toLowerCase().includes(search)) continue;
      if (!byHost.has(name)) byHost.set(name, []);
      byHost.get(name).push({ index, info, reserved: slots, used: used.has(name) ? used.get(name) : 0 });
    }
  });
  const rows = new Map();
  for (const name of [...byHost.keys()].sort(natural)) {
    const bars = byHost.get(name);
    const key = byHost.size > MAX_SINGLE ? bars.map((bar) => bar.index).join() : name;
    const row = rows.get(key);
    if (!row) rows.set(key, { hosts: [name], bars });
    else {
      row.hosts.push(name);
      row.bars.forEach((bar, place) => {
        bar.reserved = add(bar.reserved, bars[place].reserved);
        bar.used = add(bar.used, bars[place].used);
      });
    }
  }
  return [...rows.values()].map(withLanes);
}

/** Reservations that each have some of a host's slots can overlap in time. */
function withLanes(row) {
  const ends = [];
  for (const bar of row.bars.toSorted((a, b) => spanOf(a.info)[0] - spanOf(b.info)[0] || 0)) {
    const [start, end] = spanOf(bar.info);
    const free = ends.findIndex((last) => last <= start);
    bar.lane = free < 0 ? ends.length : free;
    ends[bar.lane] = end;
  }
  return { ...row, lanes: ends.length };
}
