// Fields and forms. A form shows the error of its own request.

import { div, fill, h, span } from "./dom.js";
import { aside, busy, failure } from "./widgets.js";

/** @import {Attributes, Child} from "./dom.js" */
/** @typedef {Attributes & {hint?: string}} Traits */

let fieldCount = 0;

/** @type {(label: string, control: HTMLElement, hint?: string) => HTMLElement} */
function field(label, control, hint) {
  const id = `field-${++fieldCount}`;
  control.id = id;
  if (hint) control.setAttribute("aria-describedby", `${id}-hint`);
  return div("field", h("label", { for: id }, label), control, hint && h("small", { id: `${id}-hint` }, hint));
}

export const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
export const NAME = { required: true, pattern: "[A-Za-z0-9_\\-]{1,63}", title: "Letters, digits, - and _" };

/** @type {(label: string, name: string, traits?: Traits) => HTMLElement} */
export const input = (label, name, { hint, ...traits } = {}) =>
  field(label, h("input", { name, ...LITERAL, ...traits }), hint);

/** @type {(label: string, name: string, traits?: Traits) => HTMLElement} */
export const textarea = (label, name, { hint, ...traits } = {}) =>
  field(label, h("textarea", { name, rows: 4, ...LITERAL, ...traits }), hint);

/** @type {(label: string, name: string, options: (string | string[])[], chosen?: string | null) => HTMLElement} */
export function select(label, name, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return field(
    label,
    h(
      "select",
      { name },
      pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

/** @type {(label: string, name: string, traits?: Traits) => HTMLElement} */
export const checkbox = (label, name, { hint, ...traits } = {}) =>
  h(
    "label",
    { class: "check" },
    h("input", { type: "checkbox", name, ...traits }),
    span("", label, hint && aside(hint)),
  );

/** What has been entered in a form. */
export class Values extends FormData {
  /** @param {string} name */
  text(name) {
    return String(this.get(name) ?? "").trim();
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : null;
  }

  /** @param {string} name */
  list(name, separator = /[\s,]+/) {
    return this.text(name).split(separator).filter(Boolean);
  }

  /** @param {string} name */
  file(name) {
    return /** @type {File} */ (this.get(name));
  }
}

/**
 * @typedef {object} Form
 * @property {Child} [fields]
 * @property {string} action The label of its button.
 * @property {(values: Values) => unknown} run
 * @property {"primary" | "danger" | ""} [tone]
 * @property {boolean} [inline]
 * @property {Child} [beside] More buttons.
 */

/** @param {Form} form */
export function form({ fields, action, run, tone = "primary", inline, beside }) {
  const [problem, submit] = [div("outcome"), h("button", { type: "submit", class: tone }, action)];
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    fill(problem);
    busy(
      submit,
      () => run(new Values(element)),
      (error) => fill(problem, failure(error)),
    );
  };
  const element = h(
    "form",
    { class: inline ? "inline" : null, onsubmit },
    fields,
    problem,
    div("actions", submit, beside),
  );
  return element;
}
