// Aggregators, with their own values in place of the bytes that pass between the steps.

import { encodeFields, toAnswer, toBytes } from "./encoding.js";
import { describe, logFailure } from "./log.js";

/** @import * as host from "selvedge:plugin/aggregator@0.1.1" */
/** @import { Content } from "./encoding.js" */

/**
 * @typedef {object} Source
 * @property {string | URL} url It may be relative to the request's URL.
 * @property {HeadersInit} [headers]
 * @property {Content} [body] With one the source is asked with POST, and otherwise with GET, through the cache.
 */

/**
 * @template Query
 * @typedef {object} Plan
 * @property {(string | URL | Source)[]} sources
 * @property {number} quality The share of them that must contribute, from 0 to 1.
 * @property {number} deadlineMs When to stop waiting for the others.
 * @property {Query} [query] What the later steps need to know of the request.
 */

/**
 * @typedef {object} Coverage
 * @property {number} sources How many the plan had.
 * @property {number[]} contributed The places of those that contributed, in order.
 */

/**
 * The steps share only their arguments, which travel as JSON.
 * @template Query, Partial
 * @typedef {object} Steps
 * @property {(url: URL) => Plan<Query> | Response | Promise<Plan<Query> | Response>} plan
 *   Says what to gather, or answers at once.
 * @property {(query: Query, source: number, content: Uint8Array) => Partial | Promise<Partial>} map
 *   Gets what the source at this place has answered with a 2xx status. After an exception, it has not contributed.
 * @property {(query: Query, one: Partial, other: Partial) => Partial | Promise<Partial>} reduce
 *   Sources answer in any order, so neither order nor grouping may matter.
 * @property {(query: Query, total: Partial | undefined, coverage: Coverage) => Response | Promise<Response>} finish
 *   Runs only if the quality is met. There is no total if no source has contributed.
 */

/** @type {(value: unknown) => Uint8Array} */
const encode = (value) => toBytes(JSON.stringify(value) ?? "");

/** @type {(bytes: Uint8Array | undefined) => any} */
const decode = (bytes) => (bytes?.length ? JSON.parse(new TextDecoder().decode(bytes)) : undefined);

/**
 * @param {string | URL | Source} source
 * @returns {host.Source}
 */
function toSource(source) {
  if (typeof source === "string" || source instanceof URL) return { url: String(source), headers: [] };
  const { url, headers, body } = source;
  return {
    url: String(url),
    headers: encodeFields(new Headers(headers)),
    body: body === undefined ? undefined : toBytes(body),
  };
}

/**
 * @param {Plan<unknown>} plan
 * @returns {host.Gathering}
 */
function toGathering({ sources, quality, deadlineMs, query }) {
  if (!(quality >= 0 && quality <= 1)) throw new RangeError("a plan needs a quality from 0 to 1");
  if (!(deadlineMs >= 0)) throw new RangeError("a plan needs a deadlineMs of 0 or more");
  return {
    sources: sources.map(toSource),
    quality,
    deadlineMs: Math.min(deadlineMs, 2 ** 32 - 1),
    query: encode(query),
  };
}

/**
 * Export the result as `aggregator`.
 * @template Query, Partial
 * @param {Steps<Query, Partial>} steps
 */
export function aggregate(steps) {
  return {
    /** @type {(url: string) => Promise<host.Gathering>} */
    async plan(url) {
      const planned = await logFailure(async () => {
        const plan = await steps.plan(new URL(url));
        return plan instanceof Response ? toAnswer(plan) : toGathering(plan);
      });
      // The bindings take the second case of a result from what is thrown.
      if ("status" in planned) throw planned;
      return planned;
    },

    /** @type {(query: Uint8Array, part: host.Part) => Promise<Uint8Array>} */
    async map(query, { source, content }) {
      try {
        return encode(await steps.map(decode(query), source, content));
      } catch (error) {
        throw describe(error);
      }
    },

    /** @type {(query: Uint8Array, one: Uint8Array, other: Uint8Array) => Promise<Uint8Array>} */
    reduce: (query, one, other) =>
      logFailure(async () => encode(await steps.reduce(decode(query), decode(one), decode(other)))),

    /** @type {(query: Uint8Array, total: Uint8Array | undefined, coverage: host.Coverage) => Promise<host.Answer>} */
    finish: (query, total, { sources, contributed }) =>
      logFailure(async () =>
        toAnswer(await steps.finish(decode(query), decode(total), { sources, contributed: [...contributed] })),
      ),
  };
}
