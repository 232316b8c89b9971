"""An aggregator: it asks many sources at once, and answers with what it has at the deadline."""

from urllib.parse import SplitResult

from selvedge import Response, setting
from selvedge.aggregate import Coverage, Plan, aggregator


class WordCount:
    def plan(self, url: SplitResult) -> Plan[None]:
        return Plan(sources=setting("sources", []), quality=0.5, deadline=1.0, query=None)

    def map(self, query: None, source: int, content: bytes) -> int:
        return len(content.decode().split())

    def reduce(self, query: None, one: int, other: int) -> int:
        return one + other

    def finish(self, query: None, words: int | None, coverage: Coverage) -> Response:
        return Response(f"{words or 0} words in {len(coverage.contributed)} of {coverage.sources} sources\n")


Aggregator = aggregator(WordCount())
