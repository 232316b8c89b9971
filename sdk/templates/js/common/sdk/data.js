// The tables, buckets and indexes that the plugin lists in the site file.
//
// Each call waits for its answer, and counts as a subrequest. Cached output is purged when what was read for it changes.

import * as objects from "selvedge:plugin/objects@0.1.1";
import { find } from "selvedge:plugin/search@0.1.1";
import * as tables from "selvedge:plugin/tables@0.1.1";
import { encodeValue, toBytes } from "./encoding.js";
import { hostError } from "./resources.js";

/** @import * as host from "selvedge:plugin/data@0.1.1" */
/** @import { Content } from "./encoding.js" */

/**
 * Which rows or objects to read, in the order of their keys' bytes. The default is all.
 * @typedef {object} Span
 * @property {string} [prefix]
 * @property {string} [start] The first key that may be in it.
 * @property {string} [end] The first key that is beyond it.
 */

/**
 * It is made whole or not at all, in the order of these properties.
 * @typedef {object} Change
 * @property {string} key
 * @property {Record<string, Content | null>} [expect] The values that columns must have, or `null` for none.
 * @property {boolean} [clear] Deletes all that the row has.
 * @property {Record<string, Content | null>} [set] `null` deletes a column.
 * @property {Record<string, number | bigint>} [add] Adds to counters, which are decimal text and begin at 0.
 */

/**
 * @typedef {object} Outcome
 * @property {boolean} applied False if a column was not as expected, or there is an error.
 * @property {Record<string, bigint>} counters The new values of those that it has added to.
 * @property {DataError} [error] Why `writeMany` could not make this change.
 */

/**
 * @typedef {object} ObjectInfo
 * @property {string} name
 * @property {number} size
 * @property {string} tag It changes with the content.
 * @property {string} contentType
 * @property {number} modified Seconds since 1970.
 */

/** @typedef {"absent" | "present" | { tag: string }} Condition An `ObjectInfo` stands for its tag. */

/**
 * @typedef {object} SearchOptions
 * @property {Record<string, string | string[]>} [filters] A result has one of the values of each of these facets.
 * @property {string[]} [facets] Those whose values are counted.
 * @property {number} [offset] Up to 10,000.
 * @property {number} [limit] Up to 100. The default is 10.
 * @property {number} [quality] The share of the shards that must contribute, from 0 to 1. The default is all.
 * @property {number} [deadlineMs] The default is 5,000.
 */

/**
 * @typedef {object} Hit
 * @property {string} key The row's key or the object's name.
 * @property {number} score
 * @property {string} title
 * @property {string} snippet HTML: escaped text, with `<mark>` around what has matched.
 * @property {Record<string, string>} facets
 */

/**
 * @typedef {object} Results
 * @property {number} total
 * @property {Hit[]} hits
 * @property {{ facet: string, value: string, count: number }[]} counts By facet, and then the most frequent first.
 * @property {number} quality The share of the shards that have contributed. Output made from less is not cached.
 */

/**
 * Its `kind` is one of these:
 * - `denied`: the plugin does not list it or may not write to it, or a quota is used up.
 * - `missing`: there is no such table, bucket or index.
 * - `conflict`: an object is not as a condition says.
 * - `invalid`: the call cannot work as it is.
 * - `unavailable`: a write may or may not have been made.
 */
export class DataError extends Error {
  name = "DataError";

  /**
   * @param {host.Error["tag"]} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/**
 * @template T
 * @param {() => T} call
 * @returns {T}
 */
function ask(call) {
  try {
    return call();
  } catch (error) {
    const refusal = hostError(error);
    throw refusal ? new DataError(refusal.tag, refusal.val) : error;
  }
}

/**
 * The bindings would stop the instance at any other type, without saying why.
 * @param {string} value
 * @returns {string}
 */
function checkText(value) {
  if (typeof value !== "string") throw new TypeError(`expected a string, not ${typeof value}`);
  return value;
}

/**
 * The bindings would wrap one around that does not fit.
 * @param {number | bigint} value
 * @param {bigint} least
 * @param {bigint} beyond
 * @returns {bigint}
 */
function checkWhole(value, least, beyond) {
  const whole = BigInt(value);
  if (whole < least || whole >= beyond) throw new RangeError(`${value} is not from ${least} to ${beyond - 1n}`);
  return whole;
}

/** @type {(value: number) => number} */
const u32 = (value) => Number(checkWhole(value, 0n, 1n << 32n));

/** @type {(value: number) => bigint} */
const u64 = (value) => checkWhole(value, 0n, 1n << 64n);

/**
 * Reads a page whenever the last is used up.
 * @template {{ next?: string }} Page
 * @param {Span} span
 * @param {number} limit
 * @param {(span: host.Span) => Page} read
 * @returns {Generator<Page, void>}
 */
function* pages({ prefix = "", start = "", end }, limit, read) {
  /** @type {host.Span} */
  const span = { prefix: checkText(prefix), start: checkText(start), limit: u32(limit) };
  if (end !== undefined) span.end = checkText(end);
  do {
    const page = ask(() => read(span));
    span.after = page.next;
    yield page;
  } while (span.after !== undefined);
}

/** With the newest value of each column. */
export class Row {
  /**
   * @param {string} key
   * @param {Iterable<[string, Uint8Array]>} cells
   */
  constructor(key, cells) {
    this.key = key;
    this.cells = new Map(cells);
  }

  /**
   * What an aggregator's `map` gets of a table.
   * @param {Uint8Array} content
   * @returns {Row[]}
   */
  static allIn(content) {
    /** @type {{ key: string, cells: Record<string, string | { base64: string }> }[]} */
    const rows = JSON.parse(new TextDecoder().decode(content));
    /** @type {(cell: [string, string | { base64: string }]) => [string, Uint8Array]} */
    const decode = ([column, value]) => [
      column,
      typeof value === "string" ? toBytes(value) : encodeValue(atob(value.base64)),
    ];
    return rows.map(({ key, cells }) => new Row(key, Object.entries(cells).map(decode)));
  }

  /**
   * Nothing if it has no such column, or that is not UTF-8.
   * @param {string} column
   * @returns {string | undefined}
   */
  text(column) {
    const bytes = this.cells.get(column);
    try {
      return bytes && new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
    } catch {
      return undefined;
    }
  }
}

/** @type {(values: Record<string, Content | null>) => [string, Uint8Array | undefined][]} */
const toValues = (values) =>
  Object.entries(values).map(([column, value]) => [column, value === null ? undefined : toBytes(value)]);

/** @type {(change: Change) => tables.Change} */
const toChange = ({ key, expect = {}, clear = false, set = {}, add = {} }) => ({
  key: checkText(key),
  expect: toValues(expect),
  clear: Boolean(clear),
  set: toValues(set),
  add: Object.entries(add).map(([column, amount]) => [column, checkWhole(amount, -(1n << 63n), 1n << 63n)]),
});

/** A column is `FAMILY:NAME`, or a name alone in the table's main family. */
export class Table {
  /** @param {string} name */
  constructor(name) {
    this.name = checkText(name);
  }

  /**
   * @param {string} key
   * @returns {Row | undefined}
   */
  get(key) {
    return this.getMany([key])[0];
  }

  /**
   * Up to 1,000, in the order of the keys.
   * @param {string[]} keys
   * @returns {(Row | undefined)[]}
   */
  getMany(keys) {
    return ask(() => tables.get(this.name, keys.map(checkText))).map((row) => row && new Row(row.key, row.cells));
  }

  /**
   * All versions of a row's values: by column, and then the newest first. A time is in microseconds since 1970.
   * @param {string} key
   * @returns {{ column: string, time: number, value: Uint8Array }[]}
   */
  history(key) {
    return ask(() => tables.history(this.name, checkText(key))).map((cell) => ({ ...cell, time: Number(cell.time) }));
  }

  /**
   * As the rows are used it fetches up to `page` more, and at most 10,000.
   * @param {Span & { page?: number }} [span]
   * @returns {Generator<Row, void>}
   */
  *scan({ page = 1000, ...span } = {}) {
    for (const { rows } of pages(span, page, (next) => tables.scan(this.name, next))) {
      for (const { key, cells } of rows) yield new Row(key, cells);
    }
  }

  /**
   * Returns when it is durable.
   * @param {Change} change
   * @returns {Outcome}
   */
  write(change) {
    const [outcome] = this.writeMany([change]);
    if (outcome.error) throw outcome.error;
    return outcome;
  }

  /**
   * Each row's change is atomic, but not all of them together, so each outcome has its own `error`.
   * @param {Iterable<Change>} changes
   * @returns {Outcome[]}
   */
  writeMany(changes) {
    const all = Array.from(changes, toChange);
    return ask(() => tables.write(this.name, all)).map(({ applied, counters, problem }) => ({
      applied,
      counters: Object.fromEntries(counters),
      error: problem === undefined ? undefined : new DataError("invalid", problem),
    }));
  }

  /**
   * As a plan's only source, it stands for the table's tablets. `map` runs beside each, on one page of rows at a time:
   * see `Row.allIn`.
   * @param {Span} [span]
   * @returns {string}
   */
  source({ prefix = "", start = "", end } = {}) {
    return `table:${this.name}?${new URLSearchParams(end === undefined ? { prefix, start } : { prefix, start, end })}`;
  }
}

/** @type {(info: objects.Info) => ObjectInfo} */
const fromInfo = (info) => ({ ...info, size: Number(info.size), modified: Number(info.modified) });

/**
 * @param {Condition | undefined} condition
 * @returns {objects.Condition | undefined}
 */
function toCondition(condition) {
  if (condition === undefined) return undefined;
  if (condition === "absent" || condition === "present") return { tag: condition };
  if (typeof condition?.tag !== "string") throw new TypeError('a condition is "absent", "present" or { tag }');
  return { tag: "tag", val: condition.tag };
}

/** One call reads or writes up to 16 MiB. */
export class Bucket {
  /** @param {string} name */
  constructor(name) {
    this.name = checkText(name);
  }

  /**
   * With as much of that range as the object has. Without a length it is all from the offset on.
   * @param {string} name
   * @param {{ offset?: number, length?: number }} [range]
   * @returns {{ info: ObjectInfo, content: Uint8Array } | undefined}
   */
  get(name, { offset = 0, length } = {}) {
    const most = length === undefined ? undefined : u64(length);
    const found = ask(() => objects.get(this.name, checkText(name), u64(offset), most));
    return found && { info: fromInfo(found.info), content: found.content };
  }

  /**
   * @param {string} name
   * @returns {ObjectInfo | undefined}
   */
  info(name) {
    return this.get(name, { length: 0 })?.info;
  }

  /**
   * As they are used it fetches up to 1,000 more.
   * @param {Span} [span]
   * @returns {Generator<ObjectInfo, void>}
   */
  *list(span = {}) {
    for (const page of pages(span, 1000, (next) => objects.browse(this.name, next))) yield* page.objects.map(fromInfo);
  }

  /**
   * Without a type, that goes by the name's extension.
   * @param {string} name
   * @param {Content} content
   * @param {{ contentType?: string, onlyIf?: Condition }} [options]
   * @returns {ObjectInfo}
   */
  put(name, content, { contentType, onlyIf } = {}) {
    const type = contentType === undefined ? undefined : checkText(contentType);
    return fromInfo(ask(() => objects.put(this.name, checkText(name), toBytes(content), type, toCondition(onlyIf))));
  }

  /**
   * @param {string} name
   * @param {{ onlyIf?: Condition }} [options]
   * @returns {void}
   */
  delete(name, { onlyIf } = {}) {
    ask(() => objects.remove(this.name, checkText(name), toCondition(onlyIf)));
  }

  /**
   * Adds up to 1 MiB in one piece, whoever else does so, and makes the object if need be. Returns the offset.
   * @param {string} name
   * @param {Content} content
   * @returns {number}
   */
  append(name, content) {
    return Number(ask(() => objects.append(this.name, checkText(name), toBytes(content))));
  }
}

export class Index {
  /** @param {string} name */
  constructor(name) {
    this.name = checkText(name);
  }

  /**
   * @param {string} text Words and "phrases" that must all occur. `OR` between two allows either, and `-` forbids one.
   * @param {SearchOptions} [options]
   * @returns {Results}
   */
  search(text, { filters = {}, facets = [], offset = 0, limit = 10, quality = 1, deadlineMs = 5000 } = {}) {
    /** @type {(filter: [string, string | string[]]) => [string, string][]} */
    const pairs = ([facet, values]) => [values].flat().map((value) => [facet, checkText(value)]);
    const query = {
      text: checkText(text),
      filters: Object.entries(filters).flatMap(pairs),
      facets: facets.map(checkText),
      offset: u32(offset),
      limit: u32(limit),
      quality: Number(quality),
      deadlineMs: u32(Math.round(deadlineMs)),
    };
    const results = ask(() => find(this.name, query));
    return {
      total: Number(results.total),
      hits: results.hits.map((hit) => ({ ...hit, facets: Object.fromEntries(hit.facets) })),
      counts: results.counts.map((counted) => ({ ...counted, count: Number(counted.count) })),
      quality: results.quality,
    };
  }

  /**
   * As a plan's only source, it stands for the index's shards. `map` gets each one's best hits, as a JSON array.
   * @param {string} text
   * @param {{ limit?: number }} [options]
   * @returns {string}
   */
  source(text, { limit = 10 } = {}) {
    return `index:${this.name}?${new URLSearchParams({ limit: String(limit), q: text })}`;
  }
}
