// Elements are built here, and only from text nodes.

const SVG = "http://www.w3.org/2000/svg";
const PROPERTIES = new Set(["value", "checked", "selected"]);
// Control characters, and those that would reorder or hide the text around them.
const UNSEEN = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069]|[\u{e0000}-\u{e007f}]/gu;

// Also whatever shows nothing or passes for a space, and the space that ends a text.
const UNCLEAR = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|\s$/gu;

function symbolOf(character) {
  const code = character.codePointAt(0);
  return code < 0x20 ? String.fromCodePoint(0x2400 + code) : `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
}

/** For reading: joiners and the like stay, since emoji and several scripts need them. */
export const visible = (text) => text.replaceAll("\r\n", "\n").replace(UNSEEN, symbolOf);

/** For judging: what a person approves must be what runs, so every character can be seen. */
export const exact = (text) => text.replace(UNCLEAR, symbolOf);

const isAbsent = (value) => value === null || value === undefined || value === false;

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => !isAbsent(child) && child !== "");
  return present.map((child) => (child instanceof Node ? child : visible(String(child))));
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.append(...nodes(rest));
  for (const [name, value] of Object.entries(attributes)) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (PROPERTIES.has(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** `h("a.button", {href}, "Text")`. The attributes are optional, and null or false stands for nothing. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS(SVG, tag), classes, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/** Returns a function that redraws only when its data has changed, which spares the focus and the selection. */
export function redrawing(element, draw) {
  let drawn;
  return (...data) => {
    const state = JSON.stringify(data);
    if (state !== drawn) fill(element, draw(...data));
    drawn = state;
  };
}

/** Returns a function that makes `parent` hold these `{key, version, draw}` rows, and leaves unchanged ones alone. */
export function keyed(parent) {
  let known = new Map();
  return (rows) => {
    const wanted = new Map();
    for (const { key, version, draw } of rows) {
      const old = known.get(key);
      wanted.set(key, old && old.version === version ? old : { version, element: draw(old?.element) });
    }
    const focused = [...known].find(([, row]) => row.element === document.activeElement)?.[0];
    for (const [key, row] of known) if (wanted.get(key) !== row) row.element.remove();
    let next = parent.firstChild;
    for (const { element } of wanted.values()) {
      if (element === next) next = next.nextSibling;
      else parent.insertBefore(element, next);
    }
    wanted.get(focused)?.element.focus({ preventScroll: true });
    known = wanted;
  };
}
