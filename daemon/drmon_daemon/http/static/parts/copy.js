// Text that a click copies.

import { h } from "../dom.js";

/** `text` is the element whose text is copied. The whole is matched by `.copyable`. */
export const copyable = (kind, text, button) => h(`${kind}.copyable`, text, h("span.dim.small", { role: "status" }), button);

export function copyOnClick(parent) {
  parent.addEventListener("click", async ({ target }) => {
    if (!target.matches(".copyable button")) return;
    const [text, status] = target.parentElement.children;
    getSelection().selectAllChildren(text);
    // Only a page on HTTPS or loopback has `navigator.clipboard`.
    const written = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    status.textContent = written || document.execCommand("copy") ? "Copied" : "Selected; copy it with the keyboard";
  });
}
