// What a plugin can ask its host for.

import { get as getClient } from "selvedge:plugin/client@0.1.1";
import { get as getConfig, keys } from "selvedge:plugin/config@0.1.1";
import { add } from "selvedge:plugin/counters@0.1.1";
import { get as getProfile } from "selvedge:plugin/profile@0.1.1";
import { get as getSecret } from "selvedge:plugin/secrets@0.1.1";

/**
 * A value from the plugin's `config` table in the site file, as text.
 * @param {string} key
 * @returns {string | undefined}
 */
export function config(key) {
  return getConfig(key);
}

/**
 * The same as a number, a boolean, an array or an object. Text that is not JSON stays text.
 * @param {string} key
 * @returns {any}
 */
export function setting(key) {
  const text = config(key);
  try {
    return text && JSON.parse(text);
  } catch {
    return text;
  }
}

/**
 * Throws if the `config` table has any other key, so that a misspelt setting is not taken for an absent one.
 * @param {string[]} known
 * @returns {void}
 */
export function onlySettings(known) {
  const unknown = keys().find((key) => !known.includes(key));
  if (unknown !== undefined) {
    throw new Error(`the setting \`${unknown}\` is not known: the plugin takes ${known.join(", ") || "none"}`);
  }
}

/**
 * A value from the plugin's `secrets` table.
 * @param {string} name
 * @returns {string | undefined}
 */
export function secret(name) {
  return getSecret(name);
}

/**
 * The visitor's value for one of the fields that the plugin's `profile` lists.
 * @param {string} field
 * @returns {string | undefined}
 */
export function profile(field) {
  return getProfile(field);
}

/**
 * Adds to a counter, which `selvedge plugin counters` shows.
 * @param {string} name
 * @param {number | bigint} [amount]
 * @returns {void}
 */
export function count(name, amount = 1) {
  if (amount < 0) throw new RangeError(`the counter ${name} cannot go down`);
  add(name, BigInt(amount));
}

/**
 * Only for filters and handlers. The other kinds make output for many visitors, and have `profile` instead.
 * @returns {{ address: string, country?: string, protocol: string, pop: string } | undefined}
 */
export function client() {
  return getClient();
}
