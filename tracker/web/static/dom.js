// Builds elements, and brings the page up to date in place. No text is ever parsed as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    // The content security policy forbids the style attribute, but not the style object.
    if (name === "style") for (const key in value) element.style.setProperty(key, value[key]);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** `h("p.muted", {title: "…"}, "text", child)`; the attributes may be left out. */
function builder(create) {
  return (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    const names = [...classes, attributes.class].filter(Boolean).join(" ");
    return fill(create(tag), { ...attributes, class: names || null }, rest);
  };
}

export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

/** Makes the parent's children look like `wanted`, keeping the focus, the selection and what is being typed. */
export function patch(parent, ...wanted) {
  const focused = document.activeElement;
  patchChildren(parent, present(wanted));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// An element with a `data-key` keeps its identity when it moves, so a focused link never changes its target.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;

function patchChildren(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patchNode(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patchNode(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  // A canvas's size belongs to whoever paints it, and whether details are open to the user.
  const own = { CANVAS: ["width", "height"], DETAILS: ["open"] }[old.nodeName] ?? [];
  for (const { name } of [...old.attributes]) {
    if (!node.hasAttribute(name) && !own.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else old.setAttribute(name, value);
  }
  const value = node.value;
  patchChildren(old, [...node.childNodes]);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
  return old;
}
