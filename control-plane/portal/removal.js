// The button that deletes something, once the user has confirmed it.

import { call } from "./api.js";
import { confirm } from "./dialogs.js";
import { refresh } from "./navigation.js";
import { rowButton } from "./widgets.js";

/** @type {(action: string, subject: string, effect: string, target: string, then?: () => void) => HTMLElement} */
export const removal = (action, subject, effect, target, then = refresh) =>
  rowButton(action, subject, () => confirm(action, subject, effect, () => call("DELETE", target).then(then)));
