"""Uses all that the SDK has for data, and answers as sdk_data.js does."""

import json

from selvedge import Response, handler
from selvedge.aggregate import Plan, aggregator
from selvedge.data import Bucket, Change, DataError, Index, Row, Table, Tag

table, bucket, index = Table("t"), Bucket("b"), Index("i")


def keys(rows):
    return [row and row.key for row in rows]


def failure(call):
    try:
        call()
    except DataError as error:
        return error.kind
    except (TypeError, ValueError):
        return "misuse"
    return "none"


class Steps:
    def write(self):
        claim = Change(
            "seat",
            expect={"by": None},
            set={"by": "é", "raw": b"\xff", "empty": "", "old": "x"},
        )
        changes = [
            claim,
            claim,
            Change("seat", expect={"by": "é"}, set={"old": None}),
            Change("gone", set={"a": "1"}),
            Change("gone", clear=True),
        ]
        return [table.write(change).applied for change in changes]

    def count(self):
        return [
            str(table.write(Change("n", add={"n": n})).counters["n"])
            for n in (5, -7, 2**60)
        ]

    def many(self):
        bad = Change("seat", add={"by": 1})
        outcomes = table.write_many([Change("m", set={"a": "1"}), bad])
        return [
            [[it.applied, it.error and it.error.kind] for it in outcomes],
            failure(lambda: table.write(bad)),
        ]

    def get(self):
        row = table.get("seat")
        texts = [row.text(column) for column in ("by", "raw", "empty", "old")]
        return [texts, [*row.cells["raw"]], keys(table.get_many(["gone", "m"]))]

    def history(self):
        return [
            [cell.column, cell.time > 1e15, cell.value.decode()]
            for cell in table.history("n")
        ]

    def scan(self):
        return [
            keys(table.scan(prefix="k", page=2)),
            keys(table.scan(start="k2", end="k4")),
        ]

    def lazy(self):
        return [
            next(table.scan(prefix="p", page=1)).key,
            failure(lambda: keys(table.scan(page=1))),
        ]

    def put(self):
        first = bucket.put("a.json", "{}", only_if="absent")
        second = bucket.put(
            "a.json", "hello", content_type="text/x-own", only_if=Tag(first.tag)
        )
        refused = [
            lambda: bucket.put("a.json", "", only_if="absent"),
            lambda: bucket.put("new", "", only_if="present"),
            lambda: bucket.delete("a.json", only_if=Tag(first.tag)),
        ]
        return [
            first.content_type,
            second.content_type,
            second.size,
            [failure(call) for call in refused],
        ]

    def append(self):
        return [bucket.append("log", word) for word in ("one", "two")]

    def read(self):
        parts = [{}, {"offset": 1, "length": 3}, {"offset": 3}]
        return [
            [bucket.get("a.json", **part).content.decode() for part in parts],
            bucket.info("log").size,
        ]

    def list(self):
        return [
            [info.name for info in bucket.list(**span)]
            for span in ({}, {"prefix": "l"}, {"end": "l"})
        ]

    def delete(self):
        bucket.delete("log")
        return [bucket.get("log"), bucket.info("log")]

    def search(self):
        found = index.search(
            "red", facets=["kind"], filters={"kind": ["odd", "even"]}, offset=1, limit=2
        )
        [hit] = index.search("red w2", filters={"kind": "even"}).hits
        return [
            [found.total, len(found.hits), found.quality == 1],
            [[it.facet, it.value, it.count] for it in found.counts],
            [
                hit.key,
                hit.title,
                hit.facets,
                "<mark>red</mark>" in hit.snippet,
                hit.score > 0,
            ],
        ]

    def refused(self):
        calls = [
            lambda: Table("unlisted").get("a"),
            lambda: Table("missing").get("a"),
            lambda: index.search("red", limit=101),
            lambda: table.get(1),
            lambda: table.write(Change("n", add={"n": 2**63})),
            lambda: bucket.get("a.json", offset=-1),
            lambda: bucket.delete("a.json", only_if="absnet"),
        ]
        return [failure(call) for call in calls]


class Gather:
    def plan(self, url):
        query = url.path.split("/")[-1]
        sources = {
            "rows": table.source(prefix="k", start="k2", end="k5"),
            "bytes": table.source(prefix="seat"),
            "hits": index.source("red -w3"),
        }
        return Plan(sources=[sources[query]], quality=1, deadline=30, query=query)

    def map(self, query, source, content):
        if query == "hits":
            return [hit["key"] for hit in json.loads(content)]
        if query == "rows":
            return [row.text("title") for row in Row.all_in(content)]
        return [byte for row in Row.all_in(content) for byte in row.cells["raw"]]

    def reduce(self, query, one, other):
        return one + other

    def finish(self, query, total, coverage):
        return Response.from_json([sorted(total), coverage.sources])


IncomingHandler = handler(
    lambda request: Response.from_json(getattr(Steps(), request.url.path[1:])())
)
Aggregator = aggregator(Gather())
