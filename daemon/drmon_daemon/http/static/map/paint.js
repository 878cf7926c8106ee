// Draws the host map. Each condition has a shape, so that none is told by colour alone.

import { percent } from "../format.js";
import { conditions } from "./modes.js";

const SHADES = 5;
const COLOURS = ["text", "dim", "faint", "card", "bad", "bad-soft", "warn", "over", "reserved"];

export function paint(canvas, layout, width, mode) {
  const style = getComputedStyle(canvas);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const colours = Object.fromEntries(COLOURS.map((name) => [name, read(name)]));
  colours.shades = Array.from({ length: SHADES + 1 }, (_, shade) => read(`use-${shade}`));
  // Browsers refuse a canvas that is much taller.
  const scale = Math.min(devicePixelRatio, 16_000 / Math.max(1, layout.height));
  canvas.width = Math.round(width * scale);
  canvas.height = Math.round(layout.height * scale);
  canvas.style.height = `${layout.height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.textBaseline = "middle";
  pen.font = `12px ${style.fontFamily}`;

  const { across, down, left } = layout;
  const gap = layout.named ? 6 : across > 16 ? 3 : across > 10 ? 2 : 1;
  for (const { y, label, hosts } of layout.rows) {
    pen.fillStyle = colours.dim;
    pen.fillText(fitted(pen, label, left - 8), 0, y + Math.max(6, (down - gap) / 2));
    hosts.forEach((host, index) => {
      const box = { x: left + index * across, y, w: across - gap, h: down - gap };
      if (layout.named) namedTile(pen, colours, box, host, mode);
      else tile(pen, colours, box, host, mode);
    });
  }
}

function tile(pen, colours, { x, y, w, h }, host, mode) {
  const part = mode.part(host);
  const radius = w > 12 ? 3 : 0;
  pen.beginPath();
  if (host.silent || part !== null) {
    pen.globalAlpha = host.stale && !host.silent ? 0.45 : 1;
    if (host.silent) pen.fillStyle = colours[w > 12 ? "bad-soft" : "bad"];
    else pen.fillStyle = part > mode.over ? colours.over : colours.shades[Math.ceil(Math.min(1, part) * SHADES)];
    pen.roundRect(x, y, w, h, radius);
    pen.fill();
    pen.globalAlpha = 1;
  } else {
    pen.strokeStyle = colours.faint;
    pen.lineWidth = 1;
    pen.roundRect(x + 0.5, y + 0.5, w - 1, h - 1, radius);
    pen.stroke();
  }

  const inset = Math.floor(w / 4);
  const [x0, y0, x1, y1] = [x + inset, y + inset, x + w - inset, y + h - inset];
  pen.lineWidth = w > 12 ? 2 : 1;
  if (host.silent) strokes(pen, colours[w > 12 ? "bad" : "card"], [x0, y0, x1, y1], [x0, y1, x1, y0]);
  else if (host.available === false) strokes(pen, colours.warn, [x0, y1, x1, y0]);
  if (host.suspicion) {
    pen.strokeStyle = colours.bad;
    pen.lineWidth = w > 12 ? 3 : 2;
    pen.beginPath();
    pen.roundRect(x + 1, y + 1, w - 2, h - 2, radius);
    pen.stroke();
  }
  if (host.reserved) {
    const side = Math.max(4, w * 0.38);
    pen.fillStyle = colours.reserved;
    pen.beginPath();
    pen.moveTo(x + w - side, y);
    pen.arcTo(x + w, y, x + w, y + side, radius);
    pen.lineTo(x + w, y + side);
    pen.fill();
  }
}

function strokes(pen, colour, ...lines) {
  pen.strokeStyle = colour;
  pen.beginPath();
  for (const [x0, y0, x1, y1] of lines) {
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
  }
  pen.stroke();
}

function namedTile(pen, colours, { x, y, w, h }, host, mode) {
  const side = h - 10;
  tile(pen, colours, { x, y: y + 5, w: side, h: side }, host, mode);
  const write = (text, colour, line) => {
    pen.fillStyle = colour;
    pen.fillText(fitted(pen, text, w - side - 8), x + side + 8, y + h / 2 + line * 9);
  };
  const figure = host.silent ? [] : [percent(mode.part(host))];
  write(host.name, colours.text, -1);
  write([...figure, ...conditions(host)].join(" · "), host.silent || host.suspicion ? colours.bad : colours.dim, 1);
}

function fitted(pen, text, room) {
  let kept = text.length;
  const cut = () => (kept < text.length ? `${text.slice(0, kept)}…` : text);
  while (kept > 0 && pen.measureText(cut()).width > room) kept--;
  return cut();
}
