// Places hosts on a grid: one block for each family of names, with tiles as large as will fit.

import { natural } from "../format.js";

const MAX_FAMILIES = 40;
const HEIGHT = 440;
/** A tile's step across and down. The first has room for a name. */
const STEPS = [[184, 56], ...[34, 30, 27, 24, 22, 20, 18, 16, 14, 12, 10, 9, 8].map((step) => [step, step])];
const MAX_NAMED = 48;
const LABEL_WIDTH = 84;
const BLOCK_GAP = 8;

/** `rack3-node12.example.org` is of the family `rack3-node`. */
const familyOf = (name) => name.split(".")[0].replace(/[-_]?[0-9]+$/, "");

function families(hosts) {
  const found = new Map();
  for (const host of hosts) {
    const family = familyOf(host.name);
    if (!found.has(family)) found.set(family, []);
    found.get(family).push(host);
  }
  return found.size > 1 && found.size <= MAX_FAMILIES ? found : new Map([["", hosts]]);
}

/** Gives `rows` of `{y, label, hosts}`. The tile of a row's i-th host is at `left + i * across`. */
export function layOut(unsorted, width) {
  const hosts = unsorted.toSorted((a, b) => natural(a.name, b.name));
  const named = hosts.length <= MAX_NAMED;
  const blocks = named ? new Map([["", hosts]]) : families(hosts);
  const left = blocks.size > 1 ? LABEL_WIDTH : 0;
  let layout;
  for (const [across, down] of named ? STEPS.slice(0, 1) : STEPS.slice(1)) {
    const columns = Math.max(1, Math.floor((width - left) / across));
    const rows = [];
    let y = 0;
    for (const [label, members] of blocks) {
      for (let first = 0; first < members.length; first += columns, y += down) {
        rows.push({ y, label: first ? "" : label, hosts: members.slice(first, first + columns) });
      }
      y += BLOCK_GAP;
    }
    layout = { rows, left, across, down, named, height: Math.max(0, y - BLOCK_GAP) };
    if (layout.height <= HEIGHT) break;
  }
  return layout;
}
