// Describing elements, and changing the document to match. Text only ever becomes a text node.

/**
 * Describe an element, such as `h("p.quiet", {title}, "text", child)`. Empty children are dropped.
 *
 * Three attributes are special. `key` tells an item of a list from its siblings, `fill` is a
 * width from 0 to 1, and `box` has any of `left`, `top`, `width` and `height` on that scale.
 */
export function h(selector, ...children) {
  const first = children[0];
  const attributes = first?.constructor === Object && !first.selector ? children.shift() : {};
  return { selector, attributes, children: children.flat(Infinity).filter(Boolean) };
}

/**
 * Make an element's children match their descriptions, and touch nothing that already does.
 *
 * That is what keeps a viewer's focus, selection and place on the page through a refresh.
 */
export function patch(parent, descriptions) {
  const wanted = byIdentity(descriptions.filter(Boolean));
  const present = new Map();
  for (const node of [...parent.childNodes]) {
    if (wanted.has(node.identity)) present.set(node.identity, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, description] of wanted) {
    const node = present.get(identity) ?? Object.assign(create(description), { identity });
    update(node, description);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Name each description by its selector, its key, and how many like it come before. */
function byIdentity(descriptions) {
  const named = new Map();
  const seen = new Map();
  for (const description of descriptions) {
    const kind = `${description.selector} ${description.attributes?.key}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    named.set(`${seen.get(kind)} ${kind}`, description);
  }
  return named;
}

function create(description) {
  if (!description.selector) return document.createTextNode("");
  const [tag, ...classes] = description.selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return element;
}

function update(node, description) {
  if (!description.selector) {
    const text = printable(description);
    if (node.data !== text) node.data = text;
    return;
  }
  const { key, fill, box = {}, ...attributes } = description.attributes;
  if (fill !== undefined) node.style.width = `${Math.min(fill, 1) * 100}%`;
  for (const [side, part] of Object.entries(box)) node.style[side] = `${part * 100}%`;
  for (const [name, value] of Object.entries(attributes)) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, description.children);
}

/** Spell out control characters, so that one user's text can't reverse or hide what follows it. */
export function printable(text) {
  const spell = (character) => `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu, spell);
}
