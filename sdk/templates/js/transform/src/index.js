// A transform: it changes a body as that streams by. The original and the result are both cached.

import { profile, transform } from "../sdk/index.js";

export const transformer = transform((_url, response, body) => {
  response.headers.set("x-device", profile("device") ?? "");
  for (const chunk of body) {
    body.write(chunk.map(toAsciiUpperCase));
  }
});

/** @type {(byte: number) => number} */
const toAsciiUpperCase = (byte) => (byte >= 0x61 && byte <= 0x7a ? byte - 0x20 : byte);
