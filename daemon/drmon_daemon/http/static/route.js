// All of the state that a link must restore is in the URL's fragment: `#/jobs?owner=alice`.

import { queryString } from "./api.js";

/** The address has a setting that makes no sense. The message is for the reader. */
export class AddressError extends Error {}

function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The view, the job or host that it shows, and its settings. */
export function route() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s);
  return { view, name: decode(name), params: Object.fromEntries(new URLSearchParams(query)) };
}

export const href = (view, name, params = {}) =>
  `#/${view}${name ? `/${encodeURIComponent(name)}` : ""}${queryString(params)}`;

/** The present address with some settings changed; null removes one. */
export function hrefWith(changes) {
  const { view, name, params } = route();
  return href(view, name, { ...params, ...changes });
}

/** Change settings with no new entry in the browser's history, as typing should. */
export const adjust = (changes) => location.replace(hrefWith(changes));
