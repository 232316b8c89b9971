// Heads that the host owns. Only what a plugin asks for is copied, and they are valid until its function is done.

import { decodeFields, decodeValue, encodeValue } from "./encoding.js";
import { hostError } from "./resources.js";

/** @import * as host from "selvedge:plugin/http@0.1.1" */

const REASONS = {
  invalid: "HTTP does not allow it",
  forbidden: "the host sets that field itself",
  "too-large": "the head would be too large",
  "too-late": "the head can no longer be changed",
};

/** The host has refused a change to a head. */
export class HeadError extends Error {
  name = "HeadError";

  /**
   * @param {string} action
   * @param {host.Error} code
   */
  constructor(action, code) {
    super(`cannot ${action}: ${REASONS[code]} (${code})`);
    this.code = code;
  }
}

/**
 * @param {string} action
 * @param {() => void} call
 * @returns {void}
 */
function change(action, call) {
  try {
    call();
  } catch (error) {
    const code = hostError(error);
    throw code ? new HeadError(action, code) : error;
  }
}

/** Names ignore letter case. A change takes effect at once, or throws a `HeadError`. */
class HeadHeaders {
  #head;

  /** @param {host.Request | host.Response} head */
  constructor(head) {
    this.#head = head;
  }

  /**
   * The first value.
   * @param {string} name
   * @returns {string | null}
   */
  get(name) {
    const value = this.#head.header(name);
    return value ? decodeValue(value) : null;
  }

  /**
   * @param {string} name
   * @returns {string[]}
   */
  getAll(name) {
    const wanted = name.toLowerCase();
    return this.#head.headers().flatMap(([other, value]) => (other === wanted ? [decodeValue(value)] : []));
  }

  /**
   * @param {string} name
   * @returns {boolean}
   */
  has(name) {
    return this.get(name) !== null;
  }

  /**
   * @param {string} name
   * @param {string} value
   * @returns {void}
   */
  set(name, value) {
    change(`set the header ${name}`, () => this.#head.setHeader(name, encodeValue(String(value))));
  }

  /**
   * @param {string} name
   * @param {string} value
   * @returns {void}
   */
  append(name, value) {
    change(`append the header ${name}`, () => this.#head.appendHeader(name, encodeValue(String(value))));
  }

  /**
   * @param {string} name
   * @returns {void}
   */
  delete(name) {
    change(`delete the header ${name}`, () => this.#head.removeHeader(name));
  }

  /** @returns {IterableIterator<[string, string]>} */
  [Symbol.iterator]() {
    return decodeFields(this.#head.headers()).values();
  }
}

/** The head of the request that a filter is run for. */
export class RequestHead {
  #head;

  /** @param {host.Request} head */
  constructor(head) {
    this.#head = head;
    /** @readonly */
    this.headers = new HeadHeaders(head);
  }

  /** @returns {string} */
  get method() {
    return this.#head.method();
  }

  set method(method) {
    change("set the method", () => this.#head.setMethod(method));
  }

  /**
   * The path and query, as they were sent. The cache and the origin get a changed one; the route stays.
   * @returns {string}
   */
  get target() {
    return this.#head.target();
  }

  set target(target) {
    change("set the target", () => this.#head.setTarget(target));
  }

  /**
   * The host in lower case, with its port unless that is the scheme's own.
   * @returns {string}
   */
  get authority() {
    return this.#head.authority();
  }

  /** @returns {boolean} */
  get isHttps() {
    return this.#head.isHttps();
  }

  /** @returns {string} */
  get url() {
    return `${this.isHttps ? "https" : "http"}://${this.authority}${this.target}`;
  }

  /** @returns {string} */
  get clientAddress() {
    return this.#head.clientAddress();
  }

  /**
   * Keeps the cached responses of requests with different parts apart, whatever the origin's `Vary` says.
   * @param {string} part
   * @returns {void}
   */
  extendCacheKey(part) {
    change("extend the cache key", () => this.#head.extendCacheKey(part));
  }
}

/** The head of the response that a filter or a transform is run for. */
export class ResponseHead {
  #head;

  /** @param {host.Response} head */
  constructor(head) {
    this.#head = head;
    /** @readonly */
    this.headers = new HeadHeaders(head);
  }

  /** @returns {number} */
  get status() {
    return this.#head.status();
  }

  set status(status) {
    // The bindings would wrap it around to 16 bits, and so perhaps to a valid one.
    if (status !== (status & 0xffff)) throw new HeadError("set the status", "invalid");
    change("set the status", () => this.#head.setStatus(status));
  }
}
