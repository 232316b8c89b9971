// Filters, which see the head of every request and response.

import { toAnswer } from "./encoding.js";
import { RequestHead, ResponseHead } from "./heads.js";
import { logFailure } from "./log.js";

/** @import * as host from "selvedge:plugin/http@0.1.1" */

/**
 * Export the result as `requestFilter`. A response, of up to 1 MiB, ends the request.
 * @param {(request: RequestHead) => Response | void | Promise<Response | void>} filter
 * @returns {{ onRequest(request: host.Request): Promise<host.Answer | undefined> }}
 */
export function onRequest(filter) {
  return {
    onRequest: (request) =>
      logFailure(async () => {
        const response = await filter(new RequestHead(request));
        return response ? toAnswer(response) : undefined;
      }),
  };
}

/**
 * Export the result as `responseFilter`.
 * @param {(request: RequestHead, response: ResponseHead) => void | Promise<void>} filter
 * @returns {{ onResponse(request: host.Request, response: host.Response): Promise<void> }}
 */
export function onResponse(filter) {
  return {
    onResponse: (request, response) => logFailure(() => filter(new RequestHead(request), new ResponseHead(response))),
  };
}
