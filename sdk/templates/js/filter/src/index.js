// A filter: it sees the head of every request and response on its route, cached or not.

import { config, count, log, onRequest, onResponse } from "../sdk/index.js";

export const requestFilter = onRequest((request) => {
  if (request.headers.get("x-team") === "rivals") {
    log.info(`turned away a request for ${request.target}`);
    count("refusals");
    return new Response("No entry.\n", { status: 403 });
  }
  request.headers.set("x-checked", "yes");
});

export const responseFilter = onResponse((_request, response) => {
  response.headers.set("x-greeting", config("greeting") ?? "");
});
