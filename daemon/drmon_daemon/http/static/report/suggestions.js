// Limits for recurring jobs, with the lines that ask for them.

import { h } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { card, empty, note, table } from "../parts/blocks.js";
import { copyable } from "../parts/copy.js";
import { LIMITS } from "../parts/limits.js";
import { say } from "../wording.js";

export function suggestionsCard(suggestions, name) {
  const none = name ? "No limit is suggested: it has too few runs, or its limits fit already." : "No job has both enough runs and limits worth changing.";
  const body = suggestions.length ? h("div.columns", suggestions.map(suggestion)) : empty(none);
  return card("Suggested limits", suggestions.length > 0 && note("for the whole job; those that would free the most come first"), body);
}

function suggestion(one) {
  const figures = (title, limits) => ({ title, right: true, cell: ({ name, format }) => format(limits[name]) });
  const columns = [{ title: "Limit", cell: ({ label }) => label }, figures("Current", one.current), figures("Most needed", one.needed), figures("Suggested", one.limits)];
  const killed = one.killedRuns > 0 && ` (${count(one.killedRuns)} killed at a limit)`;
  const suggested = LIMITS.filter(({ name }) => one.limits[name] !== null);
  const unexplained = suggested.length && !one.directives.length && !one.notes.some((text) => text.startsWith("no line"));
  const notes = unexplained ? [...one.notes, "no scheduler agent has said how its batch system spells these limits"] : one.notes;
  return h(
    "article.suggestion",
    { "data-key": JSON.stringify([one.jobOwner, one.jobName, one.slots]) },
    h("h3", h("bdi", one.jobName), h("span.dim", one.jobOwner && [" of ", h("bdi", one.jobOwner)], ` on ${plural(one.slots, say("slot"))}`)),
    h("p.dim.small", plural(one.runs, "run"), killed, suggested.length ? `, margin ${percent(one.margin - 1)}` : ", no limit suggested"),
    suggested.length > 0 && table(columns, suggested),
    notes.map((text) => h("p.warn.small", `Note: ${text}.`)),
    one.directives.length > 0 &&
      copyable("div.directives", h("pre", `${one.directives.join("\n")}\n`), h("button.row-link", { "aria-label": `Copy the directives for ${one.jobName}` }, "Copy")),
  );
}
