// An input that is bound to one setting in the address.

import { h } from "../dom.js";
import { adjust, route } from "../route.js";

/** A search starts when typing has paused for this many milliseconds. */
const PAUSE = 250;

export function field(name, label, { type = "text", reset = {} } = {}) {
  const node = h("input", { type, name, placeholder: label, "aria-label": label, maxlength: 255, autocomplete: "off", spellcheck: "false" });
  let timer = null;
  const send = () => {
    clearTimeout(timer);
    timer = null;
    if (node.isConnected) adjust({ ...reset, [name]: node.value.trim() });
  };
  const follow = () => {
    const value = route().params[name] ?? "";
    if (timer === null && node.value.trim() !== value) node.value = value;
  };
  node.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(send, PAUSE);
  });
  // Links are made from the address, so it must be up to date before one is followed.
  node.addEventListener("change", () => timer !== null && send());
  follow();
  return { node, follow };
}
