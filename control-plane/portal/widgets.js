// The small parts that pages are made of.

import { Problem } from "./api.js";
import { div, h, span } from "./dom.js";
import { plural } from "./format.js";

/** @import {Attributes, Child, Children} from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {(title: Child, about?: Child, ...actions: Children) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h("header", { class: "heading" }, div("", h("h1", {}, title), about && h("p", {}, about)), div("actions", actions));

/** @type {(title: Child, body: Child, ...actions: Children) => HTMLElement} */
export const card = (title, body, ...actions) =>
  h("section", { class: "card" }, title && h("header", {}, h("h2", {}, title), div("actions", actions)), body);

/** @type {(title: string, advice?: Child, ...actions: Children) => HTMLElement} */
export const empty = (title, advice, ...actions) =>
  div("empty", h("strong", {}, title), advice && h("p", {}, advice), actions);

/** @type {(tone: Tone, text: Child) => HTMLElement} */
export const badge = (tone, text) => span(`badge ${tone}`, text);

/** @type {(status: number) => HTMLElement} */
export const statusBadge = (status) => badge(status >= 500 ? "bad" : status >= 400 ? "warn" : "good", status);

/** @type {(text: Child) => HTMLElement} */
export const code = (text) => h("code", {}, text);

/** @type {(text: Child) => HTMLElement} */
export const aside = (text) => h("small", {}, text);

/** @type {(target: string, text: Child, classes?: string) => HTMLElement} */
export const link = (target, text, classes) => h("a", { href: `#${target}`, class: classes }, text);

/** @type {(tone: Tone, ...children: Children) => HTMLElement} */
export const notice = (tone, ...children) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, children);

/** @type {(text: string) => string} */
export const sentence = (text) => text.replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));

/** @param {unknown} error */
export function failure(error) {
  const help = error instanceof Problem && error.help;
  const detail = error instanceof Error ? error.message : String(error);
  return notice("bad", h("strong", {}, sentence(detail)), help && h("p", {}, sentence(help)));
}

/** @param {HTMLElement} message */
export function toast(message) {
  const toasts = document.querySelector(".toasts");
  toasts?.replaceChildren(...toasts.querySelectorAll("[role=alert]"), message);
  setTimeout(() => message.remove(), message.role === "alert" ? 12_000 : 5000);
}

/** @param {string} text */
export const done = (text) => toast(notice("good", text));

/** Runs one job at a time for a control, which keeps the focus meanwhile. @type {(control: HTMLElement, job: () => unknown, failed: (error: unknown) => void) => Promise<void>} */
export async function busy(control, job, failed) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await job();
  } catch (error) {
    failed(error);
  } finally {
    control.ariaBusy = null;
  }
}

/** @type {(label: Child, action: () => unknown, attributes?: Attributes) => HTMLButtonElement} */
export function button(label, action, attributes) {
  const onclick = () => busy(element, action, (error) => toast(failure(error)));
  /** @type {HTMLButtonElement} */
  const element = h("button", { type: "button", onclick, ...attributes }, label);
  return element;
}

/** @type {(label: string, action: () => unknown) => HTMLButtonElement} */
export const primary = (label, action) => button(label, action, { class: "primary" });

/** A button in a row, whose full name says which row. @type {(label: string, subject: string, action: () => unknown) => HTMLButtonElement} */
export const rowButton = (label, subject, action) =>
  button(label, action, { class: "small", "aria-label": `${label} ${subject}` });

/** @type {(figures: [label: string, value: Child, detail?: Child][]) => HTMLElement} */
export const stats = (figures) =>
  h(
    "dl",
    { class: "stats" },
    figures.map(([label, value, detail]) => div("", h("dt", {}, label), h("dd", {}, value, detail && aside(detail)))),
  );

/** @type {(share: number, tone?: Tone, start?: number) => HTMLElement} */
export function bar(share, tone = "info", start = 0) {
  const part = span(tone);
  part.style.width = `${Math.min(1, share) * 100}%`;
  part.style.marginLeft = `${start * 100}%`;
  return span("bar", part);
}

/** A bar that turns to a warning as it fills. @param {number} share */
export const gauge = (share) => bar(share, share >= 0.95 ? "bad" : share >= 0.8 ? "warn" : "info");

/** @type {(label: string, classes: string, links: [target: string, text: string, isCurrent: boolean][]) => HTMLElement} */
export const choices = (label, classes, links) =>
  h(
    "nav",
    { class: classes, "aria-label": label },
    links.map(([target, text, isCurrent]) => h("a", { href: `#${target}`, "aria-current": isCurrent && "page" }, text)),
  );

/** @param {string} unified */
export function diff(unified) {
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  const lines = unified
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .trimEnd()
    .split("\n");
  if (!lines.some((line) => kinds[line[0]])) return notice("plain", "Nothing differs.");
  return h(
    "pre",
    { class: "diff", tabindex: 0 },
    lines.map((line) => span(kinds[line[0]] ?? "", `${line}\n`)),
  );
}

/** @type {(what: string, receipt: Api.Receipt) => HTMLElement} */
export const receipt = (what, { applied, failed, unreachable }) =>
  notice(
    failed.length ? "bad" : unreachable.length ? "warn" : "good",
    h("strong", {}, `${what} on ${plural(applied.length, "node")}`),
    h("p", {}, applied.join(", ")),
    unreachable.length > 0 && h("p", {}, `These are silent, and catch up when they return: ${unreachable.join(", ")}`),
    failed.map(({ node, reason }) => h("p", {}, `${node} failed: ${reason}`)),
  );
