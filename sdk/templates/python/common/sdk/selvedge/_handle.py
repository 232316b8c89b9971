"""A `wasi:http` handler."""

from collections.abc import Callable
from urllib.parse import urlsplit

from componentize_py_types import Ok
from wit_world.imports import types as wasi

from ._body import HostBody, write_outgoing
from ._call import Call
from ._messages import Request, Response, check_response, from_fields, to_fields


def _read(incoming: wasi.IncomingRequest) -> Request:
    verb = incoming.method()
    method = verb.value if isinstance(verb, wasi.Method_Other) else type(verb).__name__.removeprefix("Method_").upper()
    scheme = "https" if isinstance(incoming.scheme(), wasi.Scheme_Https) else "http"
    url = urlsplit(f"{scheme}://{incoming.authority()}{incoming.path_with_query()}")
    return Request(method, url, from_fields(incoming.headers()), HostBody(incoming.consume()))


def _respond(response: Response, out: wasi.ResponseOutparam, *, is_head: bool) -> None:
    check_response(response)
    has_content = response.status not in (204, 304)
    says_length = has_content and not (is_head and "content-length" in response.headers)
    outgoing = wasi.OutgoingResponse(to_fields(response.headers, response.body.length if says_length else None))
    outgoing.set_status_code(response.status)
    body = outgoing.body() if has_content and not is_head else None
    wasi.ResponseOutparam.set(out, Ok(outgoing))
    if body is not None:
        write_outgoing(response.body, body)


def handler(function: Callable[[Request], Response]) -> type:
    """Export the result as `IncomingHandler`. Both bodies stream."""

    class Exported:
        def handle(self, incoming: wasi.IncomingRequest, out: wasi.ResponseOutparam) -> None:
            with Call():
                request = _read(incoming)
                is_head = request.method == "HEAD"
                _respond(function(request), out, is_head=is_head)

    return Exported
