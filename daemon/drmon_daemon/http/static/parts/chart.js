// A step chart of one series against a limit. An unknown step is a gap.

import { h } from "../dom.js";
import { clock, minute, most } from "../format.js";

/** A limit further above the figures than this would flatten them, so it is left off the scale. */
const FARTHEST_LIMIT = 20;

/** A round distance between grid lines, of at least `least`. */
function gridStep(least, binary) {
  if (binary) return 2 ** Math.max(0, Math.ceil(Math.log2(least)));
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

/** Round levels from 0, of which `steps` or fewer reach `top`. */
export function gridLevels(top, steps, binary = false) {
  const step = gridStep(top / steps, binary);
  return Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
}

function outline(values, y) {
  let [line, area] = ["", ""];
  values.forEach((value, index) => {
    if (value === null) return;
    line += `${values[index - 1] == null ? "M" : "L"}${index} ${y(value)}h1`;
    area += `M${index} 100V${y(value)}h1V100z`;
  });
  return { line, area };
}

export function chart({ name, values, start, step, format, binary, limit, limitLabel }) {
  const highest = most(values);
  const drawn = limit != null && (limit <= highest * FARTHEST_LIMIT || !binary);
  const top = 1.12 * Math.max(highest, drawn ? limit : 0, binary ? 1024 : 0.1);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const levels = gridLevels(top, 4, binary);
  const span = values.length * step;
  const when = (index) => (span > 86400 ? minute(start + index * step) : clock(start + index * step, span < 1800));
  const { line, area } = outline(values, y);
  const label = `${name} from ${when(0)} to ${when(values.length)}: at most ${format(highest)}, last ${format(values.findLast((value) => value !== null))}`;
  const column = (value, index) =>
    h("span", { class: value === null && index < values.length - 1 && "gap", "data-tip": `${when(index)} · ${value === null ? "not measured" : format(value)}` });
  return h(
    "div.chart",
    { role: "img", "aria-label": label },
    h(
      "div.plot",
      levels.map((level) => h("div.level", { style: `top:${y(level)}%` }, h("span", format(level)))),
      h("svg", { viewBox: `0 0 ${values.length} 100`, preserveAspectRatio: "none" }, h("path.area", { d: area }), h("path.line", { d: line })),
      limit != null && h("div.limit", { class: !drawn && "beyond", style: `top:${drawn ? y(limit) : 0}%` }, h("span", drawn ? limitLabel : `↑ ${limitLabel}`)),
      h("div.steps", values.map(column)),
    ),
    h("div.times", [0, 0.5, 1].map((part) => h("span", when(part * values.length)))),
  );
}
