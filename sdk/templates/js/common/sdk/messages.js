// Between the parts of a `wasi:http` message and those of the Fetch standard.

import { Fields, OutgoingBody } from "wasi:http/types@0.2.12";
import { decodeFields, encodeFields, toBytes } from "./encoding.js";
import { drop, hostError, ready } from "./resources.js";

/** @import { IncomingBody } from "wasi:http/types@0.2.12" */
/** @import { InputStream, OutputStream } from "wasi:io/streams@0.2.12" */

const CHUNK_BYTES = BigInt(64 * 1024);

/**
 * The host's streams behind those that nobody has read from yet.
 * @type {WeakMap<ReadableStream, () => InputStream>}
 */
const unread = new WeakMap();

/**
 * @param {Fields} fields
 * @returns {[string, string][]}
 */
export function fromFields(fields) {
  const headers = decodeFields(fields.entries());
  drop(fields);
  return headers;
}

/**
 * Leaves out those that are the host's to set.
 * @param {Headers} headers
 * @returns {Fields}
 */
export function toFields(headers) {
  const fields = new Fields();
  for (const [name, value] of encodeFields(headers)) {
    try {
      fields.append(name, value);
    } catch (error) {
      if (hostError(error)?.tag !== "forbidden") throw new TypeError(`the header ${name} is not valid`);
    }
  }
  return fields;
}

/**
 * Returns if the stream has merely been closed.
 * @param {unknown} error
 * @returns {void}
 */
function throwUnlessClosed(error) {
  const cause = hostError(error);
  if (cause?.tag === "closed") return;
  throw cause ? new TypeError(`the body broke off: ${cause.val.toDebugString()}`) : error;
}

/**
 * The stream reads only when it is asked to, and fails once `signal` is aborted.
 * @param {IncomingBody} body
 * @param {AbortSignal} [signal]
 * @returns {ReadableStream<Uint8Array>}
 */
export function readBody(body, signal) {
  /** @type {InputStream | undefined} */
  let stream;
  let isOpen = true;

  /** @type {() => InputStream} */
  const open = () => {
    signal?.throwIfAborted();
    stream ??= body.stream();
    return stream;
  };

  /** @type {() => void} */
  const cancel = () => {
    if (!isOpen) return;
    unread.delete(readable);
    isOpen = false;
    if (stream) drop(stream);
    drop(body);
  };

  /** @type {(controller: ReadableStreamDefaultController<Uint8Array>) => void} */
  const start = (controller) => {
    signal?.addEventListener("abort", () => {
      cancel();
      controller.error(signal.reason);
    });
  };

  /** @type {(controller: ReadableStreamDefaultController<Uint8Array>) => Promise<void>} */
  const pull = async (controller) => {
    unread.delete(readable);
    try {
      while (isOpen) {
        const chunk = open().read(CHUNK_BYTES);
        if (chunk.length > 0) return controller.enqueue(chunk);
        await ready(open());
      }
    } catch (error) {
      cancel();
      throwUnlessClosed(error);
      controller.close();
    }
  };

  const readable = new ReadableStream({ start, pull, cancel }, { highWaterMark: 0 });
  unread.set(readable, open);
  return readable;
}

/**
 * @param {OutputStream} stream
 * @param {Uint8Array} bytes
 * @returns {Promise<boolean>} Whether anybody is still reading.
 */
async function writeAll(stream, bytes) {
  try {
    for (let at = 0; at < bytes.length; ) {
      const room = Number(stream.checkWrite());
      if (room > 0) stream.write(bytes.subarray(at, at + room));
      else await ready(stream);
      at += room;
    }
    return true;
  } catch (error) {
    throwUnlessClosed(error);
    return false;
  }
}

/**
 * Has the host move the bytes, because all that pass through the bindings stay in memory until the call ends.
 * @param {() => InputStream} open
 * @param {OutputStream} stream
 * @returns {Promise<boolean>} Whether anybody is still reading.
 */
async function splice(open, stream) {
  try {
    for (;;) {
      if (!stream.splice(open(), CHUNK_BYTES)) await ready(stream.checkWrite() ? open() : stream);
    }
  } catch (error) {
    throwUnlessClosed(error);
  }
  // Either of them may be the one that has closed.
  try {
    stream.checkWrite();
    return true;
  } catch (error) {
    throwUnlessClosed(error);
    return false;
  }
}

/**
 * @param {ReadableStream<Uint8Array>} body
 * @param {OutputStream} stream
 * @returns {Promise<boolean>} Whether anybody is still reading.
 */
async function copy(body, stream) {
  const [reader, open] = [body.getReader(), unread.get(body)];
  let isWanted = open ? await splice(open, stream) : true;
  while (!open && isWanted) {
    const { done, value } = await reader.read();
    if (done) return true;
    isWanted = await writeAll(stream, toBytes(value));
  }
  await reader.cancel();
  return isWanted;
}

/**
 * After an error `outgoing` is left unfinished, so that its reader can tell.
 * @param {ReadableStream<Uint8Array> | null} body
 * @param {OutgoingBody} outgoing
 * @param {() => void} [abandon] Called when `outgoing` is left so, and may be dropped.
 * @returns {Promise<void>}
 */
export async function writeBody(body, outgoing, abandon) {
  const stream = outgoing.write();
  let isWanted;
  try {
    isWanted = !body || (await copy(body, stream));
  } catch (error) {
    drop(stream);
    abandon?.();
    throw error;
  }
  drop(stream);
  // A client may leave, and a server may answer without reading it all.
  if (!isWanted) return drop(outgoing);
  try {
    OutgoingBody.finish(outgoing, undefined);
  } catch {
    throw new TypeError("the body's length is not what its content-length says");
  }
}
