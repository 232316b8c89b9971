// An aggregator: it asks many sources at once, and answers with what it has at the deadline.

import { aggregate, setting } from "../sdk/index.js";

export const aggregator = aggregate({
  plan() {
    return { sources: setting("sources") ?? [], quality: 0.5, deadlineMs: 1000 };
  },

  map(_query, _source, content) {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(content);
    return text.match(/\S+/g)?.length ?? 0;
  },

  reduce(_query, one, other) {
    return one + other;
  },

  finish(_query, words, { contributed, sources }) {
    return new Response(`${words ?? 0} words in ${contributed.length} of ${sources} sources\n`);
  },
});
