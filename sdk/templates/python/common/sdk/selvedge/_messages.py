"""Requests and responses that the plugin owns."""

import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import SplitResult

from componentize_py_types import Err
from wit_world.imports import http as host
from wit_world.imports import types as wasi

from ._body import Body, Content, to_body

Field = tuple[str, bytes]
HeaderSource = Mapping[str, str] | Iterable[tuple[str, str]]


def check_text(value: str) -> str:
    """At any other type the bindings would stop the instance, with no traceback."""
    if not isinstance(value, str):
        raise TypeError(f"expected str, not {type(value).__name__}")
    return value


def encode_value(value: str) -> bytes:
    return check_text(value).encode(errors="surrogateescape")


def decode_value(value: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back."""
    return value.decode(errors="surrogateescape")


class Headers(MutableMapping[str, str]):
    """Names ignore letter case. Looking one up gives its first value, and assigning replaces them all."""

    def __init__(self, headers: HeaderSource = ()) -> None:
        self._fields: list[Field]
        if isinstance(headers, Headers):
            self._fields = headers.fields()
        else:
            pairs = headers.items() if isinstance(headers, Mapping) else headers
            self._fields = [(name.lower(), encode_value(value)) for name, value in pairs]

    def fields(self) -> list[Field]:
        """Every name and value, with the values as bytes."""
        return list(self._fields)

    def get_all(self, name: str) -> list[str]:
        return [decode_value(value) for other, value in self.fields() if other == name.lower()]

    def add(self, name: str, value: str) -> None:
        """Keeps the values that the name has already."""
        self._fields.append((name.lower(), encode_value(value)))

    def __getitem__(self, name: str) -> str:
        if values := self.get_all(name):
            return values[0]
        raise KeyError(name)

    def __setitem__(self, name: str, value: str) -> None:
        del self[name]
        self.add(name, value)

    def __delitem__(self, name: str) -> None:
        """A name that is not there is no error."""
        self._fields = [field for field in self._fields if field[0] != name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.fields()))

    def __len__(self) -> int:
        return len(dict(self.fields()))

    def __repr__(self) -> str:
        return f"Headers({[(name, decode_value(value)) for name, value in self.fields()]})"


@dataclass
class Request:
    """What a handler is asked."""

    method: str
    url: SplitResult
    headers: Headers
    body: Body


class Response:
    """From a handler or a subrequest, or the answer of a filter or an aggregator. A `str` is plain text by default."""

    def __init__(self, body: Content = b"", *, status: int = 200, headers: HeaderSource = ()) -> None:
        self.status = status
        self.headers = Headers(headers)
        self.body = to_body(body)
        if isinstance(body, str):
            self.headers.setdefault("content-type", "text/plain; charset=utf-8")

    @classmethod
    def from_json(cls, value: object, *, status: int = 200, headers: HeaderSource = ()) -> Self:
        response = cls(json.dumps(value, separators=(",", ":")).encode(), status=status, headers=headers)
        response.headers.setdefault("content-type", "application/json")
        return response


def check_response(response: Response) -> None:
    """The bindings would stop the instance without saying why."""
    if not isinstance(response, Response):
        raise TypeError(f"expected a Response, not {type(response).__name__}")
    if not isinstance(response.status, int) or not 200 <= response.status <= 599:
        raise ValueError(f"a status is a number from 200 to 599, not {response.status!r}")


def to_answer(response: Response) -> host.Answer:
    check_response(response)
    return host.Answer(response.status, response.headers.fields(), response.body.read())


def from_fields(fields: wasi.Fields) -> Headers:
    with fields:
        return Headers((name, decode_value(value)) for name, value in fields.entries())


def to_fields(headers: Headers, length: int | None) -> wasi.Fields:
    """Leaves out those that are the host's to set."""
    fields = wasi.Fields()
    for name, value in headers.fields():
        try:
            fields.append(name, value)
        except Err as error:
            if error.value != wasi.HeaderError_Forbidden():
                raise ValueError(f"the header {name!r} is not valid") from None
    if length is not None:
        fields.set("content-length", [str(length).encode()])
    return fields
