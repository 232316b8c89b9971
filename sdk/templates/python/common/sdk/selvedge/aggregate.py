"""Aggregators, with their own values in place of the bytes that pass between the steps.

This module can be imported only if `wit/world.wit` exports an aggregator.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import SplitResult, urlsplit

from componentize_py_types import Err
from wit_world.exports import aggregator as host
from wit_world.imports.http import Answer

from ._body import Chunk, to_bytes
from ._call import Call
from ._messages import Headers, HeaderSource, Response, to_answer

__all__ = ["Coverage", "Plan", "Source", "Steps", "aggregator"]

Query = TypeVar("Query")
Partial = TypeVar("Partial")

Coverage = host.Coverage
"""How many `sources` the plan had, and the places of those that `contributed`, in order."""


@dataclass
class Source:
    url: str
    """It may be relative to the request's URL."""
    headers: HeaderSource = ()
    body: Chunk | None = None
    """With one the source is asked with POST, and otherwise with GET, through the cache."""


@dataclass
class Plan(Generic[Query]):
    sources: Sequence[str | Source]
    quality: float
    """The share of them that must contribute, from 0 to 1."""
    deadline: float
    """When to stop waiting for the others, in seconds."""
    query: Query
    """What the later steps need to know of the request."""


class Steps(Protocol[Query, Partial]):
    """They share only their arguments, which travel as JSON."""

    def plan(self, url: SplitResult, /) -> Plan[Query] | Response:
        """Says what to gather, or answers at once."""

    def map(self, query: Query, source: int, content: bytes, /) -> Partial:
        """Gets what the source at this place has answered with a 2xx status. After an exception it does not count."""

    def reduce(self, query: Query, one: Partial, other: Partial, /) -> Partial:
        """Sources answer in any order, so neither order nor grouping may matter."""

    def finish(self, query: Query, total: Partial | None, coverage: Coverage, /) -> Response:
        """Runs only if the quality is met. There is no total if no source has contributed."""


def _encode(value: object) -> bytes:
    return json.dumps(value).encode()


def _source(source: str | Source) -> host.Source:
    if isinstance(source, str):
        return host.Source(source, [], None)
    body = None if source.body is None else to_bytes(source.body)
    return host.Source(source.url, Headers(source.headers).fields(), body)


def _gathering(plan: Plan[Any]) -> host.Gathering:
    if not 0 <= plan.quality <= 1 or plan.deadline < 0:
        raise ValueError("a plan needs a quality from 0 to 1, and a deadline of 0 or more")
    sources, deadline_ms = [_source(source) for source in plan.sources], round(min(plan.deadline * 1000, 2**32 - 1))
    return host.Gathering(sources, float(plan.quality), deadline_ms, _encode(plan.query))


def aggregator(steps: Steps[Query, Partial]) -> type:
    """Export the result as `Aggregator`."""

    class Exported:
        def plan(self, url: str) -> host.Gathering:
            with Call():
                plan = steps.plan(urlsplit(url))
                if isinstance(plan, Plan):
                    return _gathering(plan)
                answer = to_answer(plan)
            # The bindings take the second case of a result from what is raised.
            raise Err(answer)

        def map(self, query: bytes, part: host.Part) -> bytes:
            with Call(returns_errors=True):
                return _encode(steps.map(json.loads(query), part.source, part.content))

        def reduce(self, query: bytes, one: bytes, other: bytes) -> bytes:
            with Call():
                return _encode(steps.reduce(json.loads(query), json.loads(one), json.loads(other)))

        def finish(self, query: bytes, total: bytes | None, coverage: Coverage) -> Answer:
            with Call():
                partial = None if total is None else json.loads(total)
                return to_answer(steps.finish(json.loads(query), partial, coverage))

    return Exported
