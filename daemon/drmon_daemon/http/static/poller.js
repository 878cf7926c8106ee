// Repeats a refresh: never two at once, none while hidden, and fewer if they are slow.

/** The pause is at least this many times as long as the refresh took. */
const RESTRAINT = 5;
const LONGEST_PAUSE = 30_000;
const LONGEST_RETRY = 10_000;

export class Poller {
  #timer;
  #control;
  #failures = 0;
  #stopped = true;

  /** `refresh(signal)` gives the least pause in milliseconds, or null if it failed. */
  constructor(refresh) {
    this.refresh = refresh;
    document.addEventListener("visibilitychange", () => this.#stopped || this.now());
    addEventListener("online", () => this.#stopped || this.now());
  }

  stop() {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.#control?.abort();
  }

  async now() {
    this.stop();
    this.#stopped = false;
    if (document.hidden) return;
    const { signal } = (this.#control = new AbortController());
    const began = performance.now();
    const least = await this.refresh(signal);
    if (signal.aborted) return;
    this.#failures = least === null ? this.#failures + 1 : 0;
    const pause = this.#failures
      ? Math.min(LONGEST_RETRY, 1000 * this.#failures)
      : Math.max(least, Math.min(LONGEST_PAUSE, RESTRAINT * (performance.now() - began)));
    // Pages that lost the daemon together must not all return together.
    this.#timer = setTimeout(() => this.now(), pause * (0.9 + Math.random() / 5));
  }
}
