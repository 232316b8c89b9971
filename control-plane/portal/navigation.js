// Moving between pages, whose addresses are in the fragment.

/**
 * @typedef {object} View What a page is given.
 * @property {string} name The site, zone, dataset or tenant in its address.
 * @property {string} here Its address, without the query.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal It tells when the page is left.
 */

/** @typedef {(view: View) => Promise<import("./dom.js").Child>} Page */

export const refresh = () => void dispatchEvent(new Event("hashchange"));

/** @type {(target: string, query?: Record<string, string>) => void} */
export function go(target, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const hash = `#${target}${search && `?${search}`}`;
  if (hash === location.hash) refresh();
  else location.hash = hash;
}
