// Keyboard shortcuts. Each action can also be reached with Tab and Enter.

import { h, patch } from "./dom.js";
import { href } from "./route.js";
import { TABS } from "./views.js";
import { say } from "./wording.js";

const HELP = [
  ...TABS.map(({ key, label }) => [`g ${key}`, `Go to ${label}`]),
  ["/", "Search this view, or the jobs"],
  ["j  k", "Next and previous row in a list"],
  ["← ↑ → ↓", "Move about the host map, once it has the focus"],
  ["Enter", "Open the job or host"],
  ["Esc", "Leave the search box"],
  ["t", "Change the theme"],
  ["?", "Show these keys"],
];

export function startKeys() {
  const dialog = document.getElementById("keys");
  const close = h("button", "Close");
  const list = h("dl.facts");
  const show = () => {
    patch(list, HELP.map(([keys, text]) => [h("dt", h("kbd", keys)), h("dd", say(text))]));
    dialog.showModal();
  };
  patch(dialog, h("h2", "Keys"), list, close);
  close.addEventListener("click", () => dialog.close());
  document.getElementById("help").addEventListener("click", show);

  const actions = new Map([
    ["/", search],
    ["j", () => step(1)],
    ["k", () => step(-1)],
    ["t", () => document.getElementById("theme").click()],
    ["?", show],
  ]);
  let going = false;
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
    if (event.target.matches("input, select")) {
      if (event.key !== "Escape") return;
      // By default, Escape would also empty a search box.
      event.preventDefault();
      document.querySelector("main").focus({ preventScroll: true });
      return;
    }
    const tab = going && TABS.find(({ key }) => key === event.key);
    going = event.key === "g";
    if (tab) location.hash = href(tab.view);
    else if (actions.has(event.key)) actions.get(event.key)();
    else return;
    event.preventDefault();
  });
}

function search() {
  const box = document.querySelector("main input[type=search]");
  if (box) {
    box.focus();
    box.select();
  } else if (!document.querySelector("main").hidden) {
    addEventListener("hashchange", search, { once: true });
    location.hash = href("jobs");
  }
}

function step(by) {
  const links = [...document.querySelectorAll("main .row-link")];
  const row = document.activeElement.closest("tr, article");
  const here = links.findIndex((link) => row?.contains(link));
  links[here < 0 ? 0 : here + by]?.focus();
}
