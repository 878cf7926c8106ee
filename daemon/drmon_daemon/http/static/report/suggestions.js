// Limits for recurring jobs, with the lines that ask for them.

import { h } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { card, empty, note, table } from "../parts/blocks.js";
import { LIMITS } from "../parts/limits.js";

export function suggestionsCard(suggestions) {
  const body = suggestions.length ? h("div.columns", suggestions.map(suggestion)) : empty("No job has both enough runs and limits worth changing.");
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
    h("h3", h("bdi", one.jobName), h("span.dim", one.jobOwner && [" of ", h("bdi", one.jobOwner)], ` on ${plural(one.slots, "slot")}`)),
    h("p.dim.small", plural(one.runs, "run"), killed, suggested.length ? `, margin ${percent(one.margin - 1)}` : ", no limit suggested"),
    suggested.length > 0 && table(columns, suggested),
    notes.map((text) => h("p.warn.small", `Note: ${text}.`)),
    one.directives.length > 0 &&
      h("div.directives", h("pre", `${one.directives.join("\n")}\n`), h("span.dim.small", { role: "status" }), h("button.row-link", { "aria-label": `Copy the directives for ${one.jobName}` }, "Copy")),
  );
}

export function copyOnClick(parent) {
  parent.addEventListener("click", async ({ target }) => {
    if (!target.matches(".directives button")) return;
    const [text, status] = target.parentElement.children;
    getSelection().selectAllChildren(text);
    // Only a page on HTTPS or loopback has `navigator.clipboard`.
    const written = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    status.textContent = written || document.execCommand("copy") ? "Copied" : "Selected; copy it with the keyboard";
  });
}
