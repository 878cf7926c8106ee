// The host map: a canvas, since 10,000 elements would be slow, with a pointer and keyboard cursor.

import { h, patch } from "../dom.js";
import { href } from "../route.js";
import { say } from "../wording.js";
import { layOut } from "./layout.js";
import { describe } from "./modes.js";
import { paint } from "./paint.js";

const MOVES = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  PageUp: [-10, 0],
  PageDown: [10, 0],
  Home: [-Infinity, -Infinity],
  End: [Infinity, Infinity],
};
const within = (value, length) => Math.max(0, Math.min(length - 1, value));

export function hostMap() {
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": say("Host map. The arrow keys choose a host, and Enter opens it.") });
  const ring = h("div.ring", { hidden: true });
  const tip = h("div.tip", { hidden: true });
  const spoken = h("div.unseen", { "aria-live": "polite" });
  const node = h("div.map", canvas, ring, tip, spoken);
  let hosts = [], mode, layout, width;
  /** The chosen host, by name, since its position changes when hosts come and go. */
  let chosen = null;

  function draw() {
    if (!mode || !(width = node.clientWidth)) return;
    layout = layOut(hosts, width);
    paint(canvas, layout, width, mode);
    choose(chosen);
  }

  function placeOf(name) {
    for (const [row, { hosts }] of (layout?.rows ?? []).entries()) {
      const column = hosts.findIndex((host) => host.name === name);
      if (column >= 0) return { row, column, host: hosts[column] };
    }
    return null;
  }

  function choose(name) {
    const place = name === null ? null : placeOf(name);
    chosen = place && name;
    ring.hidden = tip.hidden = !place;
    canvas.style.cursor = place ? "pointer" : "";
    if (!place) return;
    const [x, y] = [layout.left + place.column * layout.across, layout.rows[place.row].y];
    ring.style.cssText = `left:${x - 2}px;top:${y - 2}px;width:${layout.across + 1}px;height:${layout.down + 1}px`;
    patch(tip, h("strong", name), describe(place.host).map((line) => h("div", line)));
    tip.style.cssText = `left:${Math.max(0, Math.min(x, width - tip.offsetWidth))}px;top:${y + layout.down + 6}px`;
  }

  function under({ offsetX, offsetY }) {
    const row = layout?.rows.find(({ y }) => offsetY >= y && offsetY < y + layout.down);
    return row?.hosts[Math.floor((offsetX - layout.left) / layout.across)]?.name ?? null;
  }

  function move([down, across]) {
    const from = placeOf(chosen);
    let row = from ? within(from.row + down, layout.rows.length) : 0;
    let column = from ? from.column + across : 0;
    if (!down && column < 0 && row > 0) [row, column] = [row - 1, Infinity];
    else if (!down && column >= layout.rows[row].hosts.length && layout.rows[row + 1]) [row, column] = [row + 1, 0];
    const host = layout.rows[row].hosts[within(column, layout.rows[row].hosts.length)];
    choose(host.name);
    ring.scrollIntoView({ block: "nearest" });
    spoken.textContent = [host.name, ...describe(host)].join(", ");
  }

  const open = (name) => name !== null && (location.hash = href("hosts", name));
  canvas.addEventListener("pointermove", (event) => choose(under(event)));
  canvas.addEventListener("pointerleave", () => choose(null));
  canvas.addEventListener("click", (event) => open(under(event)));
  canvas.addEventListener("focus", () => chosen === null && canvas.matches(":focus-visible") && move([0, 0]));
  canvas.addEventListener("blur", () => choose(null));
  canvas.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") open(chosen);
    else if (event.key in MOVES) move(MOVES[event.key]);
    else return;
    event.preventDefault();
  });
  canvas.addEventListener("repaint", draw);
  // Drawing changes the height, which an observer may not do in its own callback.
  new ResizeObserver(() => node.clientWidth !== width && requestAnimationFrame(draw)).observe(node);

  return {
    node,
    show(newHosts, newMode) {
      [hosts, mode] = [newHosts, newMode];
      node.hidden = !hosts.length;
      draw();
    },
  };
}
