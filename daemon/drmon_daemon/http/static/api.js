// Reads the daemon's API, by relative URLs so that a proxy may serve it under any prefix.

const PATIENCE = 60_000;
// Two clusters can share an origin behind one proxy.
const TOKEN_KEY = `drmon token ${location.pathname}`;

export class ApiError extends Error {
  /** `status` is 0 if nothing answered. */
  constructor(status, message, wantsToken = false) {
    super(message);
    Object.assign(this, { status, wantsToken });
  }
}

// A typed token lasts as long as its tab. The session of a login link expires, and serves all tabs.
const STORAGES = [() => sessionStorage, () => localStorage];

function inStorage(storage, action) {
  try {
    return action(storage());
  } catch {
    // Where storage is forbidden, the token lasts until the page is reloaded.
    return null;
  }
}

let token = STORAGES.map((storage) => inStorage(storage, (s) => s.getItem(TOKEN_KEY))).find(Boolean) ?? null;

export const hasToken = () => token !== null;

export function setToken(text, { allTabs = false } = {}) {
  for (const storage of STORAGES) {
    // Another tab may have logged in since.
    inStorage(storage, (s) => (text !== null || s.getItem(TOKEN_KEY) === token) && s.removeItem(TOKEN_KEY));
  }
  token = text;
  if (text !== null) inStorage(STORAGES[allTabs ? 1 : 0], (s) => s.setItem(TOKEN_KEY, text));
}

const session = (method, secret) =>
  fetch("login/session", { method, headers: { Authorization: `Bearer ${secret}` } });

/** Trades the code of a link from `drmon web` for a session. Gives the cause if that fails. */
export async function logIn(code) {
  const answer = await session("POST", code).then((response) => response.json()).catch(() => null);
  if (!answer?.secret) return answer?.error ?? "no answer came for that link";
  setToken(answer.secret, { allTabs: true });
  return null;
}

export function logOut() {
  session("DELETE", token).catch(() => {});
  setToken(null);
}

/** Leaves out the parameters that have no value. */
export function queryString(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Gives a `get(path, params, patience)` whose requests end with `signal`. */
export const reader = (signal) => async (path, params = {}, patience = PATIENCE) => {
  const control = new AbortController();
  const abort = () => control.abort();
  const timer = setTimeout(abort, patience);
  signal.addEventListener("abort", abort);
  let response, body;
  try {
    // With no token of its own, the page must leave the header to a login proxy.
    const headers = token === null ? {} : { Authorization: `Bearer ${token}` };
    response = await fetch(`api/v1/${path}${queryString(params)}`, { headers, signal: control.signal });
    body = await response.json().catch(() => null);
  } catch {
    throw new ApiError(0, "no answer");
  } finally {
    clearTimeout(timer);
  }
  if (response.ok && body) return body;
  const wantsToken = /^Bearer/.test(response.headers.get("WWW-Authenticate") ?? "");
  if (typeof body?.error === "string") throw new ApiError(response.status, body.error, wantsToken);
  throw new ApiError(0, `HTTP ${response.status}, with no answer of the daemon's`);
};
