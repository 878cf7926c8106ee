// A button that saves what a view shows as a CSV file.

import { ApiError, reader } from "../api.js";
import { h, patch } from "../dom.js";

/** Milliseconds that the browser has to read a file out of memory. */
const FILE_LIFE = 60_000;

function save(name, text) {
  const url = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), FILE_LIFE);
}

/** `make(get, say)` gives the file's `name` and `text`, and a `lack` if it is not whole. A change of address cancels it. */
export function downloadButton(make) {
  const [button, status] = [h("button", "Download CSV"), h("span.small", { role: "status" })];
  const say = (text, tone = "dim") => patch(status, h("span", { class: tone }, text));
  button.addEventListener("click", async () => {
    const control = new AbortController();
    const cancel = () => {
      control.abort();
      patch(status);
    };
    addEventListener("hashchange", cancel, { once: true });
    button.disabled = true;
    say("Reading…");
    try {
      const { name, text, lack } = await make(reader(control.signal), say);
      if (control.signal.aborted) return;
      save(name, text);
      say(lack, "warn");
    } catch (error) {
      if (!control.signal.aborted) say(`Nothing was saved: ${error.message}.`, "bad");
      if (!(error instanceof ApiError)) throw error;
    } finally {
      button.disabled = false;
    }
  });
  return h("span.bar.download.data", status, button);
}
