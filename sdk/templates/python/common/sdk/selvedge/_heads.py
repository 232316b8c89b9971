"""Heads that the host owns. Only what a plugin asks for is copied, and they are valid until its function returns."""

from collections.abc import Callable
from urllib.parse import SplitResult, urlsplit

from componentize_py_types import Err
from wit_world.imports import http as host

from ._messages import Field, Headers, check_text, decode_value, encode_value

_REASONS = {
    "invalid": "HTTP does not allow it",
    "forbidden": "the host sets that field itself",
    "too-large": "the head would be too large",
    "too-late": "the head can no longer be changed",
}


class HeadError(Exception):
    """The host has refused a change to a head. `code` is `invalid`, `forbidden`, `too-large` or `too-late`."""

    def __init__(self, action: str, code: str) -> None:
        super().__init__(f"cannot {action}: {_REASONS[code]} ({code})")
        self.code = code


def _change(action: str, call: Callable[[], None]) -> None:
    try:
        call()
    except Err as error:
        raise HeadError(action, error.value.name.lower().replace("_", "-")) from None


class _HeadHeaders(Headers):
    def __init__(self, head: host.Request | host.Response) -> None:
        self._head = head

    def fields(self) -> list[Field]:
        return self._head.headers()

    def add(self, name: str, value: str) -> None:
        _change(f"add the header {name}", lambda: self._head.append_header(name, encode_value(value)))

    def __getitem__(self, name: str) -> str:
        if (value := self._head.header(name)) is None:
            raise KeyError(name)
        return decode_value(value)

    def __setitem__(self, name: str, value: str) -> None:
        _change(f"set the header {name}", lambda: self._head.set_header(name, encode_value(value)))

    def __delitem__(self, name: str) -> None:
        _change(f"delete the header {name}", lambda: self._head.remove_header(name))


class RequestHead:
    """The head of the request that a filter is run for. A change takes effect at once, or raises `HeadError`."""

    __slots__ = ("_head",)

    def __init__(self, head: host.Request) -> None:
        self._head = head

    @property
    def headers(self) -> Headers:
        return _HeadHeaders(self._head)

    @property
    def method(self) -> str:
        return self._head.method()

    @method.setter
    def method(self, method: str) -> None:
        _change("set the method", lambda: self._head.set_method(check_text(method)))

    @property
    def target(self) -> str:
        """The path and query, as they were sent. The cache and the origin get a changed one; the route stays."""
        return self._head.target()

    @target.setter
    def target(self, target: str) -> None:
        _change("set the target", lambda: self._head.set_target(check_text(target)))

    @property
    def authority(self) -> str:
        """The host in lower case, with its port unless that is the scheme's own."""
        return self._head.authority()

    @property
    def is_https(self) -> bool:
        return self._head.is_https()

    @property
    def url(self) -> SplitResult:
        return urlsplit(f"{'https' if self.is_https else 'http'}://{self.authority}{self.target}")

    @property
    def client_address(self) -> str:
        return self._head.client_address()

    def extend_cache_key(self, part: str) -> None:
        """Keeps the cached responses of requests with different parts apart, whatever the origin's `Vary` says."""
        # The host takes only valid UTF-8, and text from a header may not be. Escaping keeps different parts apart.
        escaped = check_text(part).replace("\\", "\\\\").encode(errors="backslashreplace").decode()
        _change("extend the cache key", lambda: self._head.extend_cache_key(escaped))


class ResponseHead:
    """The head of the response that a filter or a transform is run for."""

    __slots__ = ("_head",)

    def __init__(self, head: host.Response) -> None:
        self._head = head

    @property
    def headers(self) -> Headers:
        return _HeadHeaders(self._head)

    @property
    def status(self) -> int:
        return self._head.status()

    @status.setter
    def status(self, status: int) -> None:
        # The bindings would stop the instance at a number that does not fit.
        if not isinstance(status, int) or status not in range(1 << 16):
            raise HeadError("set the status", "invalid")
        _change("set the status", lambda: self._head.set_status(status))
