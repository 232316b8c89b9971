// Calls to the API, and the session that they are made in.

import { h } from "./dom.js";

const PROOF = "selvedge-proof";
const TENANT = "selvedge-tenant";
const ABOUT_THE_FLEET = /^\/v1\/(whoami|status|nodes|networks|canaries|tenants)\b/;

/** It has the event `ended` when the API no longer accepts the session. */
export const session = new EventTarget();

export class Problem extends Error {
  /** @param {number} status @param {Partial<Api.Problem>} told */
  constructor(status, told) {
    super(told.detail ?? `the control plane answered with status ${status}`);
    this.status = status;
    this.help = told.help;
    this.place = told.place;
  }
}

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean | null | undefined>} [query] Empty values are left out.
 * @property {unknown} [json]
 * @property {BodyInit} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/** A template tag that escapes each value as one segment. @type {(parts: TemplateStringsArray, ...values: (string | number)[]) => string} */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** @type {(method: string, target: string, options?: Options) => Promise<Response>} */
export async function request(method, target, { query = {}, json, body, headers: own, signal } = {}) {
  const url = new URL(target, location.origin);
  for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, String(value));
  const [headers, tenant] = [new Headers(own), actingAs()];
  headers.set(PROOF, localStorage.getItem(PROOF) ?? "");
  if (tenant && !ABOUT_THE_FLEET.test(target)) headers.set(TENANT, tenant);
  if (json !== undefined) headers.set("content-type", "application/json");
  const response = await fetch(url, { method, headers, signal, body: body ?? JSON.stringify(json) }).catch((error) => {
    throw signal?.aborted ? error : new Problem(0, { detail: "the control plane cannot be reached" });
  });
  if (response.ok) return response;
  if (response.status === 401 && target !== "/session") session.dispatchEvent(new Event("ended"));
  throw new Problem(response.status, await response.json().catch(() => ({})));
}

/** @type {(method: string, target: string, options?: Options) => Promise<any>} */
export const call = async (method, target, options) => (await request(method, target, options)).json();

/** @type {(target: string, options?: Options) => Promise<any>} */
export const get = (target, options) => call("GET", target, options);

/** @template T @typedef {{items: T[], next: (() => Promise<Page<T>>) | null}} Page */

/** @type {(target: string, options?: Options) => Promise<Page<any>>} */
export async function page(target, options) {
  const response = await request("GET", target, options);
  const link = response.headers.get("link")?.match(/<(\?[^>]*)>; rel="next"/)?.[1];
  const query = { ...options?.query, ...Object.fromEntries(new URLSearchParams(link)) };
  return { items: await response.json(), next: link ? () => page(target, { ...options, query }) : null };
}

/** Gives the records of an endless answer as they arrive. @type {(response: Response) => AsyncGenerator<any[]>} */
export async function* records(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader?.read(); part && !part.done; part = await reader?.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** The blob loses its type, so that a browser never shows it as a page of this origin. @type {(name: string, target: string, options?: Options) => Promise<void>} */
export async function download(name, target, options) {
  const content = await (await request("GET", target, options)).blob();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const hasSession = () => localStorage.getItem(PROOF) !== null;

export const actingAs = () => sessionStorage.getItem(TENANT);

/** @param {string | null} tenant */
export function actAs(tenant) {
  if (tenant) sessionStorage.setItem(TENANT, tenant);
  else sessionStorage.removeItem(TENANT);
}

/** @param {{token: string} | {code: string}} json */
export async function signIn(json) {
  localStorage.setItem(PROOF, (await call("POST", "/session", { json })).proof);
  actAs(null);
}

export function forgetSession() {
  localStorage.removeItem(PROOF);
  actAs(null);
}

export async function signOut() {
  await request("DELETE", "/session").catch((error) => {
    if (error.status !== 401) throw error;
  });
  forgetSession();
}
