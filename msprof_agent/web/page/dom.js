/** Builds elements. A string only ever becomes a text node, so no name can be read as markup. */

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Child | Child[] | (Child | Child[])[]} Content */

/**
 * Returns a new element with these properties and children.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {...Content} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...nodesOf(children));
  return made;
}

/**
 * Returns a `div` of one class.
 * @param {string} className
 * @param {...Content} children
 */
export function box(className, ...children) {
  return element("div", { className }, ...children);
}

/**
 * Returns a titled part of a view.
 * @param {Content} title
 * @param {...Content} children
 */
export function section(title, ...children) {
  return element("section", {}, element("h2", {}, title), ...children);
}

/**
 * Returns a quiet line of explanation.
 * @param {...Content} children
 */
export function hint(...children) {
  return element("p", { className: "hint" }, ...children);
}

/**
 * @param {string} href
 * @param {...Content} children
 */
export function link(href, ...children) {
  return element("a", { href }, ...children);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {string} [className]
 */
export function button(label, onclick, className = "") {
  return element("button", { type: "button", name: label, className, onclick }, label);
}

/**
 * Returns a labelled list from which one value is chosen.
 * @param {string} label
 * @param {string[]} values
 * @param {string} chosen
 * @param {(value: string) => void} onChoice
 */
export function choice(label, values, chosen, onChoice) {
  const options = values.map((value) => element("option", { value, selected: value === chosen }, value));
  const list = element("select", { name: label, ariaLabel: label }, options);
  list.onchange = () => onChoice(list.value);
  return element("label", { className: "inline" }, label, list);
}

/**
 * Replaces an element's children. The keyboard focus and open folds pass to the new children of the same name.
 * @param {Element} parent
 * @param {...Content} children
 */
export function fill(parent, ...children) {
  const focused = parent.querySelector(":focus");
  const opened = new Set([...parent.querySelectorAll("details[open]")].map(nameOf));
  parent.replaceChildren(...nodesOf(children));
  for (const fold of parent.querySelectorAll("details")) {
    fold.open ||= opened.has(nameOf(fold));
  }
  if (focused) {
    passFocus(focused, parent);
  }
}

/**
 * @param {Element} former
 * @param {Element} parent
 */
function passFocus(former, parent) {
  const candidates = [...parent.querySelectorAll(former.tagName)];
  const successor = candidates.find((candidate) => nameOf(candidate) === nameOf(former));
  if (successor instanceof HTMLElement) {
    successor.focus({ preventScroll: true });
  }
  if (successor instanceof HTMLInputElement && former instanceof HTMLInputElement) {
    successor.selectionStart = former.selectionStart;
  }
}

/** @param {Element} named */
function nameOf(named) {
  return named.getAttribute("name") ?? named.getAttribute("href") ?? named.textContent;
}

/** @param {Content[]} children */
function nodesOf(children) {
  return children.flat(2).filter((child) => typeof child === "string" || child instanceof Node);
}
