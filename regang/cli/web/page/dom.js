// Builds and updates elements. Whatever comes from the cluster goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

// `attributes` is an object, or just the class. A child that is falsy is left out.
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  const given = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(given)) if (value) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

// Changes only what differs, so that the focus, a selection and a scroll position survive.
// A child with `data-key` keeps its element when others come and go around it.
export function fill(parent, children) {
  const wanted = children.filter(Boolean);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  const keyed = new Map([...parent.childNodes].filter(keyOf).map((old) => [keyOf(old), old]));
  let next = parent.firstChild;
  for (const child of wanted) {
    const old = keyOf(child) ? keyed.get(keyOf(child)) : next && !keyOf(next) && next;
    keyed.delete(keyOf(child));
    const kept = old && old.nodeName === child.nodeName ? update(old, child) : child;
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept, next);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => node.dataset?.key;

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  fill(old, [...fresh.childNodes]);
  return old;
}
