"""The tables, buckets and indexes that the plugin lists in the site file.

Each call counts as a subrequest. Cached output is purged when what was read for it changes.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, ParamSpec, Self, TypeVar, cast
from urllib.parse import urlencode

from componentize_py_types import Err
from wit_world.imports import data as host
from wit_world.imports import objects, search, tables

from ._body import Chunk, to_bytes
from ._messages import check_text

__all__ = [
    "Bucket",
    "Cell",
    "Change",
    "Condition",
    "DataError",
    "FacetCount",
    "Hit",
    "Index",
    "Object",
    "ObjectInfo",
    "Outcome",
    "Results",
    "Row",
    "Table",
    "Tag",
]

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")
_Page = TypeVar("_Page", tables.Page, objects.Listing)
_Kind = Literal["denied", "missing", "conflict", "invalid", "unavailable"]

Cell = tables.Cell
"""The `value` that a `column` got at a `time`, in microseconds since 1970."""
Object = objects.Object
"""Its `info` and `content`."""
ObjectInfo = objects.Info
"""Its `name`, `size`, `content_type`, a `tag` that changes with the content, and `modified` in seconds since 1970."""
FacetCount = search.FacetCount
"""The `count` of results that have a `value` of a `facet`."""


class DataError(Exception):
    """Its `kind` is one of these:

    - `denied`: the plugin does not list it or may not write to it, or a quota is used up.
    - `missing`: there is no such table, bucket or index.
    - `conflict`: an object is not as a condition says.
    - `invalid`: the call cannot work as it is.
    - `unavailable`: a write may or may not have been made.
    """

    def __init__(self, kind: _Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def _ask(call: Callable[_Arguments, _Answer], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Answer:
    try:
        return call(*args, **kwargs)
    except Err as error:
        kind = type(error.value).__name__.removeprefix("Error_").lower()
        raise DataError(cast(_Kind, kind), error.value.value) from None


def _whole(value: int, beyond: int, least: int = 0) -> int:
    """At any other value the bindings would stop the instance, with no traceback."""
    if not isinstance(value, int) or not least <= value < beyond:
        raise ValueError(f"expected an int from {least} to {beyond - 1}, not {value!r}")
    return value


def _texts(values: Iterable[str]) -> list[str]:
    if isinstance(values, str):
        raise TypeError("expected a list of str, not one str")
    return [check_text(value) for value in values]


def _pages(
    read: Callable[[str, host.Span], _Page], name: str, prefix: str, start: str, end: str | None, limit: int
) -> Iterator[_Page]:
    """Reads a page whenever the last is used up."""
    end = None if end is None else check_text(end)
    span = host.Span(check_text(prefix), check_text(start), end, None, _whole(limit, 1 << 32))
    while True:
        page = _ask(read, name, span)
        yield page
        if page.next is None:
            return
        span.after = page.next


@dataclass
class Row:
    key: str
    cells: dict[str, bytes]
    """The newest value of each column."""

    @classmethod
    def all_in(cls, content: bytes) -> list[Self]:
        """What an aggregator's `map` gets of a table."""

        def decode(value: str | dict[str, str]) -> bytes:
            return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"])

        return [
            cls(row["key"], {column: decode(value) for column, value in row["cells"].items()})
            for row in json.loads(content)
        ]

    def text(self, column: str) -> str | None:
        """`None` if it has no such column, or that is not UTF-8."""
        try:
            return self.cells[column].decode()
        except (KeyError, UnicodeDecodeError):
            return None


@dataclass
class Change:
    """It is made whole or not at all, in the order of these fields."""

    key: str
    _: KW_ONLY
    expect: Mapping[str, Chunk | None] = field(default_factory=dict)
    """The values that columns must have, or `None` for none."""
    clear: bool = False
    """Deletes all that the row has."""
    set: Mapping[str, Chunk | None] = field(default_factory=dict)
    """`None` deletes a column."""
    add: Mapping[str, int] = field(default_factory=dict)
    """Adds to counters, which are decimal text and begin at 0."""


@dataclass
class Outcome:
    applied: bool
    """False if a column was not as expected, or there is an error."""
    counters: dict[str, int]
    """The new values of those that it has added to."""
    error: DataError | None
    """Why `write_many` could not make this change."""


def _values(values: Mapping[str, Chunk | None]) -> list[tuple[str, bytes | None]]:
    return [(check_text(column), None if value is None else to_bytes(value)) for column, value in values.items()]


def _change(change: Change) -> tables.Change:
    add = [(check_text(column), _whole(amount, 1 << 63, -1 << 63)) for column, amount in change.add.items()]
    return tables.Change(check_text(change.key), _values(change.expect), bool(change.clear), _values(change.set), add)


class Table:
    """A column is `FAMILY:NAME`, or a name alone in the table's main family."""

    def __init__(self, name: str) -> None:
        self.name = check_text(name)

    def get(self, key: str) -> Row | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[str]) -> list[Row | None]:
        """Up to 1,000, in the order of the keys."""
        rows = _ask(tables.get, self.name, _texts(keys))
        return [None if row is None else Row(row.key, dict(row.cells)) for row in rows]

    def history(self, key: str) -> list[Cell]:
        """All versions of a row's values: by column, and then the newest first."""
        return _ask(tables.history, self.name, check_text(key))

    def scan(self, *, prefix: str = "", start: str = "", end: str | None = None, page: int = 1000) -> Iterator[Row]:
        """From `start` to before `end`, by the keys' bytes. Each call fetches up to `page` rows, and at most 10,000."""
        for found in _pages(tables.scan, self.name, prefix, start, end, page):
            yield from (Row(row.key, dict(row.cells)) for row in found.rows)

    def write(self, change: Change) -> Outcome:
        """Returns when it is durable."""
        [outcome] = self.write_many([change])
        if outcome.error:
            raise outcome.error
        return outcome

    def write_many(self, changes: Iterable[Change]) -> list[Outcome]:
        """Each row's change is atomic, but not all of them together, so each outcome has its own `error`."""
        return [
            Outcome(it.applied, dict(it.counters), None if it.problem is None else DataError("invalid", it.problem))
            for it in _ask(tables.write, self.name, [_change(change) for change in changes])
        ]

    def source(self, *, prefix: str = "", start: str = "", end: str | None = None) -> str:
        """As a plan's only source, it stands for the table's tablets.

        `map` runs beside each, on one page of rows at a time: see `Row.all_in`.
        """
        span = {"prefix": prefix, "start": start} | ({} if end is None else {"end": end})
        return f"table:{self.name}?{urlencode(span)}"


Tag = objects.Condition_Tag
"""`Tag(info.tag)` holds while the object has the same content."""
Condition = Literal["absent", "present"] | Tag


def _condition(condition: Condition | None) -> objects.Condition | None:
    match condition:
        case None:
            return None
        case "absent":
            return objects.Condition_Absent()
        case "present":
            return objects.Condition_Present()
        case Tag(str()):
            return condition
    raise ValueError(f'a condition is "absent", "present" or a Tag, not {condition!r}')


class Bucket:
    """One call reads or writes up to 16 MiB."""

    def __init__(self, name: str) -> None:
        self.name = check_text(name)

    def get(self, name: str, *, offset: int = 0, length: int | None = None) -> Object | None:
        """With as much of that range as the object has. Without a length it is all from the offset on."""
        length = None if length is None else _whole(length, 1 << 64)
        return _ask(objects.get, self.name, check_text(name), _whole(offset, 1 << 64), length)

    def info(self, name: str) -> ObjectInfo | None:
        found = self.get(name, length=0)
        return None if found is None else found.info

    def list(self, *, prefix: str = "", start: str = "", end: str | None = None) -> Iterator[ObjectInfo]:
        """From `start` to before `end`, by the names' bytes. Each call fetches up to 1,000."""
        for found in _pages(objects.browse, self.name, prefix, start, end, 1000):
            yield from found.objects

    def put(
        self, name: str, content: Chunk, *, content_type: str | None = None, only_if: Condition | None = None
    ) -> ObjectInfo:
        """Without a type, that goes by the name's extension."""
        content_type = None if content_type is None else check_text(content_type)
        return _ask(objects.put, self.name, check_text(name), to_bytes(content), content_type, _condition(only_if))

    def delete(self, name: str, *, only_if: Condition | None = None) -> None:
        _ask(objects.remove, self.name, check_text(name), _condition(only_if))

    def append(self, name: str, content: Chunk) -> int:
        """Adds up to 1 MiB in one piece, whoever else does so, and makes the object if need be. Returns the offset."""
        return _ask(objects.append, self.name, check_text(name), to_bytes(content))


@dataclass
class Hit:
    key: str
    """The row's key or the object's name."""
    score: float
    title: str
    snippet: str
    """HTML: escaped text, with `<mark>` around what has matched."""
    facets: dict[str, str]


@dataclass
class Results:
    total: int
    hits: list[Hit]
    counts: list[FacetCount]
    """By facet, and then the most frequent first."""
    quality: float
    """The share of the shards that have contributed. Output that is made from less than all is not cached."""


class Index:
    def __init__(self, name: str) -> None:
        self.name = check_text(name)

    def search(
        self,
        text: str,
        *,
        filters: Mapping[str, str | Iterable[str]] | None = None,
        facets: Iterable[str] = (),
        offset: int = 0,
        limit: int = 10,
        quality: float = 1.0,
        deadline: float = 5.0,
    ) -> Results:
        """For words and "phrases" that must all occur. `OR` between two allows either, and `-` before one forbids it.

        A result has one of the values of each facet in `filters`, and the values of `facets` are counted. `offset` is
        up to 10,000 and `limit` up to 100. `quality` is the share of the shards that must contribute within `deadline`
        seconds.
        """
        pairs = [
            (check_text(facet), value)
            for facet, values in (filters or {}).items()
            for value in ([values] if isinstance(values, str) else _texts(values))
        ]
        offset, limit, deadline_ms = (_whole(number, 1 << 32) for number in (offset, limit, round(deadline * 1000)))
        query = search.Query(check_text(text), pairs, _texts(facets), offset, limit, float(quality), deadline_ms)
        found = _ask(search.find, self.name, query)
        hits = [Hit(hit.key, hit.score, hit.title, hit.snippet, dict(hit.facets)) for hit in found.hits]
        return Results(found.total, hits, found.counts, found.quality)

    def source(self, text: str, *, limit: int = 10) -> str:
        """As a plan's only source, it stands for the index's shards. `map` gets each one's best hits, as JSON."""
        return f"index:{self.name}?{urlencode({'limit': limit, 'q': text})}"
