// The global `fetch`. The engine's own leaks a handle for each chunk that it reads, so that the host would stop it some
// megabytes into a body, and it does not say why a request has failed.

import { handle } from "wasi:http/outgoing-handler@0.2.12";
import { OutgoingRequest } from "wasi:http/types@0.2.12";
import { fromFields, readBody, toFields, writeBody } from "./messages.js";
import { drop, hostError, ready } from "./resources.js";

/** @import { ErrorCode, FutureIncomingResponse, IncomingResponse } from "wasi:http/types@0.2.12" */
/** @typedef {"invalid" | "denied" | "cycle" | "timed-out" | "failed"} FetchCode */

/** @type {[FetchCode, string]} */
const INVALID = ["invalid", "a request needs an http or https URL"];

/** @type {Partial<Record<ErrorCode["tag"], [FetchCode, string]>>} */
const FAILURES = {
  "HTTP-request-denied": ["denied", "the plugin may not reach that server, or has no subrequests left"],
  "HTTP-request-URI-invalid": INVALID,
  "HTTP-response-timeout": ["timed-out", "the request timed out"],
  "loop-detected": ["cycle", "the request leads back to itself"],
};

/** No response has come. It is a `TypeError`, as the Fetch standard has it. */
export class FetchError extends TypeError {
  name = "FetchError";

  /**
   * @param {FetchCode} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {ErrorCode} code
 * @returns {FetchError}
 */
function failure(code) {
  const detail = code.tag === "internal-error" && code.val ? code.val : code.tag;
  return new FetchError(...(FAILURES[code.tag] ?? ["failed", `the request failed: ${detail}`]));
}

/**
 * @param {Request} request
 * @returns {{ future: FutureIncomingResponse, uploading?: Promise<void> }}
 */
function send(request) {
  const { protocol, host, pathname, search } = new URL(request.url);
  if (protocol !== "http:" && protocol !== "https:") throw new FetchError(...INVALID);
  const outgoing = new OutgoingRequest(toFields(request.headers));
  try {
    outgoing.setMethod({ tag: "other", val: request.method });
    outgoing.setScheme(protocol === "https:" ? { tag: "HTTPS" } : { tag: "HTTP" });
    outgoing.setAuthority(host);
    outgoing.setPathWithQuery(pathname + search);
    const upload = request.body ? outgoing.body() : undefined;
    const future = handle(outgoing, undefined);
    return { future, uploading: upload && writeBody(request.body, upload, () => drop(upload)) };
  } catch (error) {
    const code = hostError(error);
    throw code ? failure(code) : new FetchError(...INVALID);
  }
}

/**
 * @param {IncomingResponse} incoming
 * @param {string} url
 * @param {AbortSignal} [signal]
 * @returns {Response}
 */
function toResponse(incoming, url, signal) {
  const status = incoming.status();
  const headers = fromFields(incoming.headers());
  const body = [204, 205, 304].includes(status) ? null : readBody(incoming.consume(), signal);
  drop(incoming);
  return Object.defineProperty(new Response(body, { status, headers }), "url", { value: url });
}

/**
 * Redirects are not followed, and a content coding is not undone.
 * @param {RequestInfo | URL} input
 * @param {RequestInit} [init]
 * @returns {Promise<Response>}
 */
export async function fetch(input, init) {
  const request = new Request(input, init);
  const signal = init?.signal ?? (input instanceof Request ? input.signal : undefined);
  signal?.throwIfAborted();
  const { future, uploading } = send(request);
  try {
    await new Promise((resolve, reject) => {
      ready(future).then(resolve);
      uploading?.catch(reject);
      signal?.addEventListener("abort", () => reject(signal.reason));
    });
    signal?.throwIfAborted();
    const outcome = future.get();
    if (outcome?.tag !== "ok") throw new FetchError("failed", "the request was lost");
    if (outcome.val.tag === "err") throw failure(outcome.val.val);
    return toResponse(outcome.val.val, request.url, signal);
  } finally {
    drop(future);
  }
}
