// The batch system's own words. The page is written with queue, slot and host, and `say` swaps them.

const USUAL = { queue: "queue", slot: "slot", host: "host", taskSeparator: "_" };

let wording = USUAL;

/** Gives true if that changed the words. */
export function setWording(given) {
  const before = JSON.stringify(wording);
  wording = { ...USUAL, ...given };
  return JSON.stringify(wording) !== before;
}

const like = (model, word) => (/^[A-Z]/.test(model) ? word.slice(0, 1).toUpperCase() + word.slice(1) : word);

/** Only for the page's own text, never a user's. Call it when drawing, since the words arrive after the modules. */
export function say(text) {
  // Where a slot is a CPU, slot-hours must not pass for the CPU-hours that were used.
  const plain = wording.slot === "CPU" ? text.replace(/(?<!(?:idle|reserved|,) )\bslot(?=-hours| time)/gi, (slot) => `${like(slot, "allocated")} slot`) : text;
  return plain.replace(/\b(queue|slot|host)(s?)\b/gi, (_, noun, s) => like(noun, wording[noun.toLowerCase()]) + s);
}

/** An id may end in its submit point, as in `12@schedd`, and that stays last. */
export const taskName = (arrayJobId, number) => arrayJobId.replace(/(?=@|$)/, () => `${wording.taskSeparator}${number}`);

/** The id that the scheduler's own commands print. Only a bare number needs more: other ids already name their task. */
export function shownId({ jobId, arrayJobId, arrayTaskId, drmsSpecific }) {
  const { hetJobId, hetJobOffset } = drmsSpecific ?? {};
  if (hetJobId != null && hetJobOffset != null) return `${hetJobId}+${hetJobOffset}`;
  return /^\d+$/.test(jobId) && arrayJobId && arrayTaskId != null ? taskName(arrayJobId, arrayTaskId) : jobId;
}
