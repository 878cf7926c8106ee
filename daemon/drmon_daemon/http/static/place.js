// Keeps the reader's place. The browser cannot, since a view is still empty when Back arrives at it.

const MOST_PLACES = 200;

/** The scroll position and the focused link, by the id of each entry in the browser's history. */
const places = new Map();
let entry = null;
let pending = null;

export function startPlaces() {
  history.scrollRestoration = "manual";
  addEventListener("click", ({ target }) => {
    const list = target.closest(".pager a")?.closest("section");
    if (list?.getBoundingClientRect().top < 0) list.scrollIntoView();
  });
}

/** Call this when the address has changed, before the view does. */
export function leavePlace() {
  if (entry !== null && history.state?.entry === entry) return;
  places.set(entry, pending ?? { top: scrollY, link: document.activeElement.getAttribute("href") });
  if (places.size > MOST_PLACES) places.delete(places.keys().next().value);
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  pending = places.get(entry) ?? null;
}

/** Call this once the view is drawn. */
export function returnToPlace() {
  if (!pending) return;
  const { top, link } = pending;
  pending = null;
  [...document.querySelectorAll("main a")].find((node) => node.getAttribute("href") === link)?.focus({ preventScroll: true });
  scrollTo(0, top);
}
