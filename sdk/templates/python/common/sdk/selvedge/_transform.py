"""Transforms, which change a body once for each cached variant."""

from collections.abc import Callable
from urllib.parse import SplitResult, urlsplit

from wit_world.imports import http as host
from wit_world.imports import selvedge_plugin_streams as streams

from ._body import Body, Chunk, to_bytes
from ._call import Call
from ._heads import ResponseHead

_MAX_WRITE_BYTES = 1 << 20


class Pipe(Body):
    """Reading gives the input, and writing adds to the output. If the input breaks off, the host stops the plugin."""

    def __init__(self, body: streams.Body) -> None:
        super().__init__(iter(body.read, None))
        self._body = body

    def write(self, chunk: Chunk) -> None:
        """From then on the head cannot be changed."""
        whole = to_bytes(chunk)
        for at in range(0, len(whole), _MAX_WRITE_BYTES):
            self._body.write(whole[at : at + _MAX_WRITE_BYTES])

    def pass_rest(self) -> None:
        """Has the input that is unread at the end follow the output unchanged."""
        self._body.pass_()


def transform(function: Callable[[SplitResult, ResponseHead, Pipe], None]) -> type:
    """Export the result as `Transformer`."""

    class Exported:
        def transform(self, url: str, response: host.Response, body: streams.Body) -> None:
            with Call(returns_errors=True):
                function(urlsplit(url), ResponseHead(response), Pipe(body))

    return Exported
