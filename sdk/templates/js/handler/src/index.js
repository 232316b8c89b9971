// A handler: it answers in place of an origin, and is cached as one would be.

import { config, handle } from "../sdk/index.js";

const headers = { "content-type": "text/plain; charset=utf-8" };

export const incomingHandler = handle(async (request) => {
  const path = new URL(request.url).pathname;
  switch (path) {
    case "/origin":
      // `main` is the origin of that name in site.toml.
      return new Response((await fetch("http://main/")).body, { headers });
    case "/echo":
      return new Response(request.body, { headers });
    default:
      return new Response(`${config("greeting") ?? ""} from ${path}\n`, { headers });
  }
});
