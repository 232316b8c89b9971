"""A plugin's own requests. They go through the cache, to the site, its origins and the plugin's `hosts`."""

from urllib.parse import urlsplit

from componentize_py_types import Err, Ok
from wit_world.imports import monotonic_clock, outgoing_handler, poll
from wit_world.imports import types as wasi

from ._body import Content, HostBody, to_body, write_outgoing
from ._messages import Headers, HeaderSource, Response, from_fields, to_fields

_INVALID = ("invalid", "a request needs a valid method and an absolute URL")
_TIMED_OUT = ("timed-out", "the request timed out")
_FAILURES: dict[type, tuple[str, str]] = {
    wasi.ErrorCode_HttpRequestDenied: ("denied", "the plugin may not reach that server, or has no subrequests left"),
    wasi.ErrorCode_HttpRequestUriInvalid: _INVALID,
    wasi.ErrorCode_HttpResponseTimeout: _TIMED_OUT,
    wasi.ErrorCode_LoopDetected: ("cycle", "the request leads back to itself"),
}


class FetchError(OSError):
    """No response has come. `code` is `invalid`, `denied`, `cycle`, `timed-out` or `failed`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def _failure(code: wasi.ErrorCode) -> FetchError:
    detail = repr(code).removeprefix("ErrorCode_").removesuffix("()")
    return FetchError(*_FAILURES.get(type(code), ("failed", f"the request failed: {detail}")))


class Pending:
    """A request that is under way. Dropping it gives the request up."""

    def __init__(self, future: wasi.FutureIncomingResponse) -> None:
        self._future = future
        self._sent = monotonic_clock.now()

    def wait(self, timeout: float | None = None) -> Response:
        """Returns with the response's head, unless that has not come `timeout` seconds after the request was sent."""
        with self._future.subscribe() as answered:
            if timeout is None:
                answered.block()
            else:
                with monotonic_clock.subscribe_instant(self._sent + int(max(timeout, 0) * 1e9)) as deadline:
                    poll.poll([answered, deadline])
        match self._future.get():
            case None:
                raise FetchError(*_TIMED_OUT)
            case Ok(Ok(incoming)):
                headers = from_fields(incoming.headers())
                return Response(HostBody(incoming.consume()), status=incoming.status(), headers=headers)
            case Ok(Err(code)):
                raise _failure(code)
            case _:
                raise RuntimeError("the response has been taken already")


def _outgoing(url: str, method: str, fields: wasi.Fields) -> wasi.OutgoingRequest:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise FetchError(*_INVALID)
    outgoing = wasi.OutgoingRequest(fields)
    try:
        outgoing.set_method(wasi.Method_Other(method))
        outgoing.set_scheme(wasi.Scheme_Https() if parts.scheme == "https" else wasi.Scheme_Http())
        outgoing.set_authority(parts.netloc)
        outgoing.set_path_with_query((parts.path or "/") + (f"?{parts.query}" if parts.query else ""))
    except Err:
        raise FetchError(*_INVALID) from None
    return outgoing


def send(url: str, *, method: str = "GET", headers: HeaderSource = (), body: Content = b"") -> Pending:
    """Returns without waiting for the response, so that several requests can be under way at once."""
    content, has_body = to_body(body), method not in ("GET", "HEAD")
    if content.length and not has_body:
        raise FetchError("invalid", f"a {method} request cannot have a body")
    outgoing = _outgoing(url, method, to_fields(Headers(headers), content.length if has_body else None))
    upload = outgoing.body() if has_body else None
    try:
        pending = Pending(outgoing_handler.handle(outgoing, None))
    except Err as error:
        raise _failure(error.value) from None
    if upload is not None:
        write_outgoing(content, upload)
    return pending


def fetch(
    url: str, *, method: str = "GET", headers: HeaderSource = (), body: Content = b"", timeout: float | None = None
) -> Response:
    """Returns with the response's head, whatever its status. `http://NAME/` is the site's origin of that name."""
    return send(url, method=method, headers=headers, body=body).wait(timeout)
