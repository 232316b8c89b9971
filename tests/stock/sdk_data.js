// Uses all that the SDK has for data, and answers as sdk_data.py does.

import { aggregate, Bucket, DataError, handle, Index, Row, Table } from "../sdk/index.js";

const [table, bucket, index] = [new Table("t"), new Bucket("b"), new Index("i")];
const text = (bytes) => new TextDecoder().decode(bytes);
const keys = (rows) => Array.from(rows, (row) => row.key);

function failure(call) {
  try {
    call();
    return "none";
  } catch (error) {
    if (error instanceof DataError) return error.kind;
    if (error instanceof TypeError || error instanceof RangeError) return "misuse";
    throw error;
  }
}

const steps = {
  write() {
    const claim = { key: "seat", expect: { by: null }, set: { by: "é", raw: Uint8Array.of(255), empty: "", old: "x" } };
    const changes = [
      claim,
      claim,
      { key: "seat", expect: { by: "é" }, set: { old: null } },
      { key: "gone", set: { a: "1" } },
      { key: "gone", clear: true },
    ];
    return changes.map((change) => table.write(change).applied);
  },
  count: () => [5, -7, 2n ** 60n].map((n) => String(table.write({ key: "n", add: { n } }).counters.n)),
  many() {
    const bad = { key: "seat", add: { by: 1 } };
    const outcomes = table.writeMany([{ key: "m", set: { a: "1" } }, bad]);
    return [outcomes.map(({ applied, error }) => [applied, error?.kind]), failure(() => table.write(bad))];
  },
  get() {
    const row = table.get("seat");
    const texts = ["by", "raw", "empty", "old"].map((column) => row.text(column));
    return [texts, [...row.cells.get("raw")], table.getMany(["gone", "m"]).map((found) => found?.key)];
  },
  history: () => table.history("n").map(({ column, time, value }) => [column, time > 1e15, text(value)]),
  scan: () => [keys(table.scan({ prefix: "k", page: 2 })), keys(table.scan({ start: "k2", end: "k4" }))],
  lazy: () => [table.scan({ prefix: "p", page: 1 }).next().value.key, failure(() => keys(table.scan({ page: 1 })))],
  put() {
    const first = bucket.put("a.json", "{}", { onlyIf: "absent" });
    const second = bucket.put("a.json", "hello", { contentType: "text/x-own", onlyIf: first });
    const refused = [
      () => bucket.put("a.json", "", { onlyIf: "absent" }),
      () => bucket.put("new", "", { onlyIf: "present" }),
      () => bucket.delete("a.json", { onlyIf: { tag: first.tag } }),
    ];
    return [first.contentType, second.contentType, second.size, refused.map(failure)];
  },
  append: () => ["one", "two"].map((word) => bucket.append("log", word)),
  read: () => [
    [{}, { offset: 1, length: 3 }, { offset: 3 }].map((range) => text(bucket.get("a.json", range).content)),
    bucket.info("log").size,
  ],
  list: () => [{}, { prefix: "l" }, { end: "l" }].map((span) => Array.from(bucket.list(span), (info) => info.name)),
  delete() {
    bucket.delete("log");
    return [bucket.get("log"), bucket.info("log")];
  },
  search() {
    const all = index.search("red", { facets: ["kind"], filters: { kind: ["odd", "even"] }, offset: 1, limit: 2 });
    const [hit] = index.search("red w2", { filters: { kind: "even" } }).hits;
    return [
      [all.total, all.hits.length, all.quality === 1],
      all.counts.map(({ facet, value, count }) => [facet, value, count]),
      [hit.key, hit.title, hit.facets, hit.snippet.includes("<mark>red</mark>"), hit.score > 0],
    ];
  },
  refused: () =>
    [
      () => new Table("unlisted").get("a"),
      () => new Table("missing").get("a"),
      () => index.search("red", { limit: 101 }),
      () => table.get(1),
      () => table.write({ key: "n", add: { n: 2n ** 63n } }),
      () => bucket.get("a.json", { offset: -1 }),
      () => bucket.delete("a.json", { onlyIf: "absnet" }),
    ].map(failure),
};

export const incomingHandler = handle((request) => Response.json(steps[new URL(request.url).pathname.slice(1)]()));

export const aggregator = aggregate({
  plan({ pathname }) {
    const query = pathname.split("/").pop();
    const source = {
      rows: table.source({ prefix: "k", start: "k2", end: "k5" }),
      bytes: table.source({ prefix: "seat" }),
      hits: index.source("red -w3"),
    }[query];
    return { sources: [source], quality: 1, deadlineMs: 30000, query };
  },
  map(query, _source, content) {
    if (query === "hits") return keys(JSON.parse(text(content)));
    return Row.allIn(content).flatMap((row) => (query === "rows" ? row.text("title") : [...row.cells.get("raw")]));
  },
  reduce: (_query, one, other) => [...one, ...other],
  finish: (_query, all, { sources }) => Response.json([all.sort(), sources]),
});
