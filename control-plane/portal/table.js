// Tables, whole or a page at a time.

import { div, h } from "./dom.js";
import { button } from "./widgets.js";

/** @import {Child} from "./dom.js" */
/** @template T @typedef {[title: string, cell: (item: T) => Child, classes?: string]} Column */

/** @type {<T>(item: T, columns: Column<T>[]) => HTMLElement} */
export const row = (item, columns) =>
  h(
    "tr",
    {},
    columns.map(([, cell, classes]) => h("td", { class: classes }, cell(item))),
  );

/** @type {<T>(columns: Column<T>[], body: HTMLElement) => HTMLElement} */
export function frame(columns, body) {
  const titles = columns.map(([title, , classes]) => h(title ? "th" : "td", { class: classes }, title));
  return div("scroll", h("table", {}, h("thead", {}, h("tr", {}, titles)), body));
}

/** @type {<T>(items: T[], columns: Column<T>[], none?: Child) => Child} */
export const table = (items, columns, none) =>
  items.length
    ? frame(
        columns,
        h(
          "tbody",
          {},
          items.map((item) => row(item, columns)),
        ),
      )
    : none;

/** @type {<T>(first: import("./api.js").Page<T>, columns: Column<T>[], none: Child) => Child} */
export function pagedTable({ items, next }, columns, none) {
  if (!next) return table(items, columns, none);
  let load = next;
  const body = h(
    "tbody",
    {},
    items.map((item) => row(item, columns)),
  );
  const more = button("Show more", async () => {
    const page = await load();
    body.append(...page.items.map((item) => row(item, columns)));
    if (page.next) load = page.next;
    else more.parentElement?.remove();
  });
  return [frame(columns, body), div("more", more)];
}
