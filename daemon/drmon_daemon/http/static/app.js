// Picks the view for the URL, and refreshes that view's figures.

import { ApiError, hasToken, logIn, logOut, reader, setToken } from "./api.js";
import { h, patch } from "./dom.js";
import { Health } from "./health.js";
import { startKeys } from "./keys.js";
import { empty } from "./parts/blocks.js";
import { leavePlace, returnToPlace, startPlaces } from "./place.js";
import { Poller } from "./poller.js";
import { AddressError, href, route } from "./route.js";
import { startTheme } from "./theme.js";
import { TABS, viewAt } from "./views.js";
import { setWording } from "./wording.js";

const PERIOD = 2000;
/** Milliseconds for which the first view waits for the scheduler's words. */
const WORDS_PATIENCE = 2000;

const main = document.querySelector("main");
const login = document.getElementById("login");
const signOut = document.getElementById("sign-out");
const problem = h("div.problem");
const health = new Health();
const poller = new Poller(refresh);
let view, place;

const nowhere = () => ({
  title: "No such page",
  node: empty("There is no such page.", h("a", { href: "#/" }, "Go to the cluster")),
  load: async () => ({}),
  show() {},
});

function navigate() {
  const at = route();
  const before = place;
  leavePlace();
  place = href(at.view, at.name);
  if (place === before) {
    if (main.dataset.state === "shown") main.dataset.state = "changing";
  } else {
    view = viewAt(at) ?? nowhere();
    main.dataset.state = "loading";
    patch(problem);
    main.replaceChildren(view.node, problem);
    document.title = `${view.title} · drmon`;
    showTabs(at);
    if (before) {
      main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }
  if (login.hidden) poller.now();
}

function showTabs(at) {
  const tab = ({ view, label, also }) =>
    h("a", { href: href(view), "aria-current": [view, also].includes(at.view) && "page" }, label);
  patch(document.getElementById("tabs"), TABS.map(tab));
}

async function refresh(signal) {
  const [get, at] = [reader(signal), route()];
  health.asking();
  const [status, data] = await Promise.allSettled([get("status"), view.load(get, at)]);
  if (signal.aborted) return null;
  const error = status.reason ?? data.reason;
  if (error?.wantsToken) {
    askForToken(hasToken() ? "The daemon refused that token." : "");
    setToken(null);
    return null;
  }
  if (error instanceof ApiError && error.status === 0) {
    health.lost(error.message);
    // The old figures would be mistaken for the answer to the new settings.
    if (main.dataset.state !== "shown") fail("Nothing can be shown until the daemon answers.");
    return null;
  }
  if (status.value && setWording(status.value.wording)) {
    // A view labels its fields only once.
    place = null;
    navigate();
    return null;
  }
  const period = view.period?.(at) ?? PERIOD;
  health.heard(status.value, data.value?.time, period);
  signOut.hidden = !hasToken();
  // A link cannot send the token.
  document.getElementById("links").hidden = hasToken();
  document.getElementById("metrics").hidden = Boolean(status.value?.viewer || status.value?.private.length);
  try {
    if (error) throw error;
    // Done first, so that the view can measure its elements.
    main.dataset.state = "shown";
    patch(problem);
    view.show(data.value, at, status.value);
    returnToPlace();
  } catch (cause) {
    if (cause instanceof AddressError) {
      fail(cause.message);
      return period;
    }
    if (!(cause instanceof ApiError)) reportError(cause);
    const lead = cause instanceof ApiError ? "The daemon says" : "This page failed";
    fail(`${lead}: ${cause.message}.`);
  }
  return period;
}

function fail(text) {
  main.dataset.state = "failed";
  patch(problem, empty(text));
}

function askForToken(refusal) {
  poller.stop();
  health.locked();
  document.getElementById("refusal").textContent = refusal;
  main.replaceChildren();
  main.hidden = signOut.hidden = true;
  login.hidden = false;
  login.token.focus();
}

function leaveLogin() {
  login.hidden = true;
  main.hidden = false;
  place = null;
}

/** The address may be a link from `drmon web`. */
async function follow() {
  const code = location.hash.match(/^#login=([\w-]*)/)?.[1];
  if (code !== undefined) {
    history.replaceState(null, "", "#/");
    const cause = await logIn(code);
    if (cause && !hasToken()) return askForToken(`Not logged in: ${cause}.`);
    leaveLogin();
  }
  navigate();
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(login.token.value.trim());
  login.reset();
  leaveLogin();
  navigate();
});
signOut.addEventListener("click", () => {
  logOut();
  askForToken("");
});
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("hashchange", follow);
startTheme();
startKeys();
startPlaces();
main.dataset.state = "loading";
main.append(problem);
const first = await reader(new AbortController().signal)("status", {}, WORDS_PATIENCE).catch(() => null);
setWording(first?.wording);
follow();
