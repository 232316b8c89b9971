"""Filters, which see the head of every request and response."""

from collections.abc import Callable

from wit_world.imports import http as host

from ._call import Call
from ._heads import RequestHead, ResponseHead
from ._messages import Response, to_answer


def request_filter(function: Callable[[RequestHead], Response | None]) -> type:
    """Export the result as `RequestFilter`. A response, of up to 1 MiB, ends the request."""

    class Exported:
        def on_request(self, request: host.Request) -> host.Answer | None:
            with Call():
                response = function(RequestHead(request))
                return None if response is None else to_answer(response)

    return Exported


def response_filter(function: Callable[[RequestHead, ResponseHead], None]) -> type:
    """Export the result as `ResponseFilter`."""

    class Exported:
        def on_response(self, request: host.Request, response: host.Response) -> None:
            with Call():
                function(RequestHead(request), ResponseHead(response))

    return Exported
