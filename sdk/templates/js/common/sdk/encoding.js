// Between JavaScript's values and the bytes that the host deals in.

/** @import { Answer, Field } from "selvedge:plugin/http@0.1.1" */
/** @typedef {string | ArrayBuffer | ArrayBufferView} Content Text is sent as UTF-8. */

/**
 * @param {Content} content
 * @returns {Uint8Array}
 */
export function toBytes(content) {
  if (typeof content === "string") return new TextEncoder().encode(content);
  if (content instanceof ArrayBuffer) return new Uint8Array(content);
  if (ArrayBuffer.isView(content)) return new Uint8Array(content.buffer, content.byteOffset, content.byteLength);
  throw new TypeError("a body is made of strings or bytes");
}

/**
 * A header has one character for each byte, as in the Fetch standard, so that any value survives the way back.
 * @param {Uint8Array} bytes
 * @returns {string}
 */
export function decodeValue(bytes) {
  return Reflect.apply(String.fromCharCode, undefined, bytes);
}

/**
 * @param {string} text
 * @returns {Uint8Array}
 */
export function encodeValue(text) {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code > 0xff) throw new TypeError("a header's value cannot have characters beyond U+00FF");
    bytes[at] = code;
  }
  return bytes;
}

/**
 * @param {Field[]} fields
 * @returns {[string, string][]}
 */
export function decodeFields(fields) {
  return fields.map(([name, value]) => [name, decodeValue(value)]);
}

/**
 * @param {Headers} headers
 * @returns {Field[]}
 */
export function encodeFields(headers) {
  return Array.from(headers, ([name, value]) => [name, encodeValue(value)]);
}

/**
 * @param {Response} response
 * @returns {Promise<Answer>}
 */
export async function toAnswer(response) {
  if (!(response instanceof Response)) throw new TypeError("an answer must be a Response");
  const body = new Uint8Array(await response.arrayBuffer());
  return { status: response.status, headers: encodeFields(response.headers), body };
}
