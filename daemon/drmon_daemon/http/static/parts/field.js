// An input that is bound to one setting in the address.

import { h } from "../dom.js";
import { adjust, route } from "../route.js";

/** A search starts when typing has paused for this many milliseconds. */
const PAUSE = 250;

export function field(name, label, { type = "text", reset = {}, pause = PAUSE } = {}) {
  const node = h("input", { type, name, placeholder: label, "aria-label": label, maxlength: 255, autocomplete: "off", spellcheck: "false" });
  // A year that is half typed, such as 0020, is not valid, and so starts no search.
  if (type === "date") Object.assign(node, { min: "1970-01-01", max: "9999-12-31" });
  let timer = null;
  const send = () => {
    clearTimeout(timer);
    timer = null;
    if (node.isConnected && node.validity.valid) adjust({ ...reset, [name]: node.value.trim() });
  };
  const follow = () => {
    const value = route().params[name] ?? "";
    const halfTyped = !node.validity.valid && node === document.activeElement;
    if (timer === null && !halfTyped && node.value.trim() !== value) node.value = value;
  };
  node.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(send, pause);
  });
  // Links are made from the address, so it must be up to date before one is followed. A date changes at each key.
  node.addEventListener(type === "date" ? "blur" : "change", () => timer !== null && send());
  // A date that starts no search would otherwise seem to have been taken.
  if (type === "date") node.addEventListener("blur", () => node.setAttribute("aria-invalid", !node.validity.valid));
  follow();
  return { node, follow };
}
