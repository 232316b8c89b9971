// Transforms, which change a body once for each cached variant.

import { toBytes } from "./encoding.js";
import { ResponseHead } from "./heads.js";
import { describe } from "./log.js";

/** @import * as host from "selvedge:plugin/http@0.1.1" */
/** @import { Body } from "selvedge:plugin/streams@0.1.1" */
/** @import { Content } from "./encoding.js" */

const MAX_WRITE_BYTES = 1 << 20;

/** Iterating gives the input, and writing adds to the output. If the input breaks off, the host stops the plugin. */
export class Pipe {
  #body;

  /** @param {Body} body */
  constructor(body) {
    this.#body = body;
  }

  /**
   * The unread input, in chunks of up to 64 KiB. One may end in the middle of a character.
   * @returns {Generator<Uint8Array>}
   */
  *[Symbol.iterator]() {
    for (let chunk = this.#body.read(); chunk; chunk = this.#body.read()) yield chunk;
  }

  /**
   * All of the unread input.
   * @returns {Uint8Array}
   */
  bytes() {
    const chunks = [...this];
    const whole = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
    let at = 0;
    for (const chunk of chunks) {
      whole.set(chunk, at);
      at += chunk.length;
    }
    return whole;
  }

  /**
   * The same as UTF-8 text.
   * @returns {string}
   */
  text() {
    return new TextDecoder().decode(this.bytes());
  }

  /**
   * Adds to the output. From then on the head cannot be changed.
   * @param {Content} content
   * @returns {void}
   */
  write(content) {
    const bytes = toBytes(content);
    for (let at = 0; at < bytes.length; at += MAX_WRITE_BYTES) {
      this.#body.write(bytes.subarray(at, at + MAX_WRITE_BYTES));
    }
  }

  /**
   * Has the input that is unread at the end follow the output unchanged.
   * @returns {void}
   */
  pass() {
    this.#body.pass();
  }
}

/**
 * Export the result as `transformer`.
 * @param {(url: URL, response: ResponseHead, body: Pipe) => void | Promise<void>} change
 * @returns {{ transform(url: string, response: host.Response, body: Body): Promise<void> }}
 */
export function transform(change) {
  return {
    async transform(url, response, body) {
      try {
        await change(new URL(url), new ResponseHead(response), new Pipe(body));
      } catch (error) {
        // The bindings make a thrown string the call's error, which the host logs.
        throw describe(error);
      }
    },
  };
}
