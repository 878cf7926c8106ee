// Shows how fresh the figures are: the header's status light, and the notices under it.

import { h, patch } from "./dom.js";
import { clock, duration, moment } from "./format.js";
import { say } from "./wording.js";

/** Figures may be this many seconds late before the page stops calling them live. */
const GRACE = 15;

const byId = (id) => document.getElementById(id);
const seconds = () => Date.now() / 1000;

export class Health {
  #status;
  #loss = null;
  #locked = false;
  /** By this browser's clock: when the figures were made, the refresh period, and when an unanswered request began. */
  #made = null;
  #period = 0;
  #asked = null;

  constructor() {
    setInterval(() => this.#show(), 1000);
    document.addEventListener("visibilitychange", () => this.#show());
  }

  asking() {
    this.#asked ??= seconds();
    this.#locked = false;
    this.#show();
  }

  heard(status, made, period) {
    this.#made = seconds() - (status && made ? Math.max(0, status.time - made) : 0);
    this.#status = status;
    this.#period = period / 1000;
    this.#loss = this.#asked = null;
    this.#show();
  }

  lost(why) {
    this.#loss = why;
    this.#show();
  }

  locked() {
    this.#locked = true;
    this.#status = this.#loss = this.#made = this.#asked = null;
    this.#show();
  }

  #show() {
    const status = this.#status;
    const waiting = !document.hidden && this.#asked !== null && seconds() - this.#asked > GRACE;
    const since = this.#made === null ? "" : ` The figures are from ${moment(this.#made)}.`;
    const notices = [];
    if (this.#loss) notices.push(["bad", `Disconnected from the daemon (${this.#loss}).${since} Trying again.`]);
    else if (waiting) notices.push(["warn", `The daemon is slow to answer.${since}`]);
    else if (status) notices.push(...doubts(status));
    patch(byId("notices"), notices.map(([tone, text]) => h("p.notice", { class: tone }, text)));
    document.body.classList.toggle("cut-off", Boolean(this.#loss) || waiting);

    const [tone, text] = this.#pulse(notices.length > 0);
    byId("pulse").className = tone;
    patch(byId("pulse"), text);
    patch(byId("cluster"), status?.cluster !== "default" && status?.cluster);
    patch(byId("viewer"), status?.viewer && [`Only ${status.viewer}'s jobs`, status.viewerAccounts.join(", ")].filter(Boolean).join(", and those of ") + (status.viewerPending ? ", until the scheduler agent has polled" : ""));
    patch(byId("version"), status && `drmon ${status.version}`);
  }

  #pulse(doubted) {
    if (this.#locked) return ["", "Locked"];
    if (this.#loss) return ["bad", "Disconnected"];
    if (document.hidden) return ["", "Paused"];
    if (this.#made === null) return ["", "Connecting"];
    if (!this.#status) return ["bad", "Refused"];
    if (seconds() - this.#made > GRACE || this.#period > GRACE) return ["", `As of ${clock(this.#made)}`];
    return doubted ? ["warn", "Partly stale"] : ["good", "Live"];
  }
}

function* doubts({ connected, schedulers, time }) {
  if (!connected) yield ["bad", "The daemon is not hearing the broker, so all figures are the last known."];
  for (const { name, stale, lastSuccess, pollError, restricted } of schedulers.slice(0, 5)) {
    if (stale && connected) {
      const when = lastSuccess === null ? "has had no good poll" : `had its last good poll ${ago(time - lastSuccess)}`;
      const why = pollError ? ` ${pollError}` : "";
      yield ["warn", `The scheduler agent ${name} ${when}. Job states and ${say("slots")} are the last known.${why}`];
    } else if (restricted) {
      yield ["warn", `The scheduler agent ${name} may not see every job, so counts and ${say("slots")} may be too low.`];
    }
  }
}

// No finer than minutes, or a screen reader would read the notice out at each refresh.
const ago = (age) => (age < 60 ? "under a minute ago" : `${duration(age - (age % 60))} ago`);
