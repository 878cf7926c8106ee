// What is typed as an owner: a whole name if a job has that owner, and else the beginning of one in any case.

import { h } from "../dom.js";

/** Milliseconds for which it is taken as known that no job has that owner. */
const LIFE = 30_000;

let known = null;

/** The API's filters for the address's. */
export async function withOwner(get, { owner, ...others }) {
  if (!owner) return others;
  if (known?.owner !== owner || (!known.whole && Date.now() - known.at > LIFE)) {
    // A caller who sees only their own jobs may ask for no other name.
    const unlessRefused = (error) => (error.status === 403 ? { items: [] } : Promise.reject(error));
    const { items } = await get("jobs", { owner, limit: 1, tasks: false }).catch(unlessRefused);
    known = { owner, whole: items.length > 0, at: Date.now() };
  }
  return { ...others, [known.whole ? "owner" : "ownerPrefix"]: owner };
}

export const ownersLike = (prefix) => ["owners whose names begin with “", h("bdi", prefix), "”"];
