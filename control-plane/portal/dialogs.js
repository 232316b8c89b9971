// Modal dialogs.

import { div, h } from "./dom.js";
import { form } from "./forms.js";
import { button, done } from "./widgets.js";

/** @import {Child} from "./dom.js" */

/** @type {(title: string, content: (close: () => void) => Child) => void} */
function open(title, content) {
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h2", {}, title),
    content(() => dialog.close()),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** @type {(title: string, ...content: Child[]) => void} */
export const show = (title, ...content) =>
  open(title, (close) => div("stack", content, div("actions", button("Close", close))));

/** It stays open, with the error, if the form fails. @type {(title: string, asked: import("./forms.js").Form) => void} */
export const ask = (title, asked) =>
  open(title, (close) =>
    form({
      ...asked,
      beside: button("Cancel", close, { autofocus: asked.tone === "danger" }),
      run: async (values) => {
        await asked.run(values);
        close();
      },
    }),
  );

/** Asks before something that is hard to undo. @type {(action: string, subject: string, effect: Child, run: () => unknown) => void} */
export const confirm = (action, subject, effect, run) =>
  ask(`${action} ${subject}?`, { fields: div("", effect), action, tone: "danger", run });

/** @type {(title: string, secret: string) => void} */
export function showSecret(title, secret) {
  const copy = async () => {
    await navigator.clipboard.writeText(secret);
    done("Copied.");
  };
  show(
    title,
    h("p", {}, "Copy it now. It is not shown again."),
    div("secret", h("code", {}, secret), button("Copy", copy)),
  );
}
