// A `wasi:http` handler, in the types of the Fetch standard.

import { OutgoingResponse, ResponseOutparam } from "wasi:http/types@0.2.12";
import { logFailure } from "./log.js";
import { fromFields, readBody, toFields, writeBody } from "./messages.js";
import { drop } from "./resources.js";

/** @import { IncomingRequest } from "wasi:http/types@0.2.12" */

/**
 * @param {IncomingRequest} incoming
 * @returns {Request}
 */
function toRequest(incoming) {
  const verb = incoming.method();
  const method = verb.tag === "other" ? verb.val : verb.tag.toUpperCase();
  const url = `${incoming.scheme()?.tag.toLowerCase()}://${incoming.authority()}${incoming.pathWithQuery()}`;
  const headers = fromFields(incoming.headers());
  const body = method === "GET" || method === "HEAD" ? null : readBody(incoming.consume());
  drop(incoming);
  return new Request(url, { method, headers, body });
}

/**
 * @param {Response} response
 * @param {ResponseOutparam} out
 * @param {boolean} isHead
 * @returns {Promise<void>}
 */
async function respond(response, out, isHead) {
  if (!(response instanceof Response)) throw new TypeError("a handler must return a Response");
  if (response.bodyUsed) throw new TypeError("the response's body has been read already");
  const outgoing = new OutgoingResponse(toFields(response.headers));
  outgoing.setStatusCode(response.status);
  const body = isHead || response.status === 204 || response.status === 304 ? undefined : outgoing.body();
  ResponseOutparam.set(out, { tag: "ok", val: outgoing });
  // A failed body stays open until the instance stops, or the host might stop that before the reason is logged.
  await (body ? writeBody(response.body, body) : response.body?.cancel());
}

/**
 * Export the result as `incomingHandler`. Both bodies stream.
 * @param {(request: Request) => Response | Promise<Response>} handler
 * @returns {{ handle(incoming: IncomingRequest, out: ResponseOutparam): Promise<void> }}
 */
export function handle(handler) {
  return {
    handle: (incoming, out) =>
      logFailure(async () => {
        const request = toRequest(incoming);
        await respond(await handler(request), out, request.method === "HEAD");
      }),
  };
}
