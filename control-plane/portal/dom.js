// Builds elements. A string always becomes a text node, so no text is ever read as markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Array<Child>} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/** @type {(child: Child) => (Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : String(child)];
}

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Children) => E} */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Children) => HTMLElementTagNameMap[K]} */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Children) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(classes: string, ...children: Children) => HTMLDivElement} */
export const div = (classes, ...children) => h("div", { class: classes || null }, children);

/** @type {(classes: string, ...children: Children) => HTMLSpanElement} */
export const span = (classes, ...children) => h("span", { class: classes }, children);

/** @type {<E extends Element>(element: E, ...children: Children) => E} */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

/**
 * Like `fill`, but leaves alone what is the same, so that a refresh keeps the focus, the selection and the scrolling.
 * A button that looks the same keeps its old listener, so its label must name what it acts on.
 * @type {(element: Element, ...children: Children) => void}
 */
export function update(element, ...children) {
  /** @type {(old: Node, fresh: Node) => boolean} */
  const isAlike = (old, fresh) => old.nodeName !== "BUTTON" && old.cloneNode().isEqualNode(fresh.cloneNode());
  /** @type {(old: Node, fresh: Node) => void} */
  const merge = (old, fresh) => {
    const [had, wanted] = [[...old.childNodes], [...fresh.childNodes]];
    for (const extra of had.slice(wanted.length)) extra.remove();
    wanted.forEach((node, index) => {
      const own = had[index];
      if (!own) old.appendChild(node);
      else if (own.isEqualNode(node)) return;
      else if (isAlike(own, node)) merge(own, node);
      else own.replaceWith(node);
    });
  };
  merge(element, div("", children));
}
