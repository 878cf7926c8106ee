// Builds elements, and updates them in place so that focus, selection and scrolling survive.
// Build every element with `h`: the page's Content-Security-Policy makes `innerHTML` fail.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "line"]);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** `h("a.big", {href}, "text")`. A string is always text. `data-key` tells list items apart. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "class") classes.push(value);
    else set(node, name, value === true ? "" : value);
  }
  if (classes.length) node.setAttribute("class", classes.join(" "));
  // Not spread into one call, which has a limit on its arguments.
  for (const child of nodes(children)) node.append(child);
  return node;
}

function set(node, name, value) {
  // The Content-Security-Policy refuses a style attribute, but not the style object.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

/** Update `parent`'s children in place to match `children`. Listeners belong on `parent` or above it. */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, nodes(children));
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement && focused?.isConnected) {
    focused.focus({ preventScroll: true });
  }
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function reconcile(parent, wanted) {
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const kept = wanted.map((node) => {
    const old = spare.get(kindOf(node))?.pop();
    return old ? update(old, node) : node;
  });
  for (const rest of spare.values()) rest.forEach((node) => node.remove());
  let place = parent.firstChild;
  for (const node of kept) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // The reader decides which <details> are open.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  reconcile(old, [...fresh.childNodes]);
  return old;
}
