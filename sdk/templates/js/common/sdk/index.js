// Write Selvedge plugins in JavaScript.
//
// A plugin exports what `onRequest`, `onResponse`, `transform`, `aggregate` or `handle` makes of its functions, which
// may be async. An exception goes to the plugin's log and fails the request.
//
// Send requests with the global `fetch`. They go through the cache, and `http://NAME/` is the origin of that name.
//
// The engine keeps all bytes that a call reads or writes until the call ends, so `memory_mb` limits them. A body that
// is handed on unread does not count.
//
// A module's top level runs once, during the build, where there is no host to ask for settings or anything else.

import { fetch } from "./fetch.js";

globalThis.fetch = fetch;

export { aggregate } from "./aggregate.js";
export { Bucket, DataError, Index, Row, Table } from "./data.js";
export { FetchError } from "./fetch.js";
export { onRequest, onResponse } from "./filter.js";
export { handle } from "./handle.js";
export { HeadError, RequestHead, ResponseHead } from "./heads.js";
export { log } from "./log.js";
export { client, config, count, onlySettings, profile, secret, setting } from "./services.js";
export { Pipe, transform } from "./transform.js";
