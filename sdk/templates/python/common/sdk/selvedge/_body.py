"""The body of a handler's request or response, and of a subrequest."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from componentize_py_types import Err
from wit_world.imports.types import IncomingBody, OutgoingBody
from wit_world.imports.wasi_io_streams import OutputStream, StreamError_Closed

Chunk = str | bytes | bytearray | memoryview
Content = Chunk | Iterable[Chunk]

_CHUNK_BYTES = 64 * 1024


class BodyError(OSError):
    """A body has broken off, or has the wrong length."""


def to_bytes(chunk: Chunk) -> bytes:
    if not isinstance(chunk, Chunk):
        raise TypeError(f"a body is made of str or bytes, not {type(chunk).__name__}")
    return chunk.encode() if isinstance(chunk, str) else bytes(chunk)


class Body:
    """Made from text, bytes, or an iterable of them. One that streams can be read only once."""

    def __init__(self, content: Content = b"") -> None:
        self._chunks: Iterable[bytes]
        self.length: int | None
        """Known unless it streams."""
        if isinstance(content, Chunk):
            whole = to_bytes(content)
            self._chunks, self.length = [whole], len(whole)
        else:
            self._chunks, self.length = map(to_bytes, content), None

    def __iter__(self) -> Iterator[bytes]:
        """A chunk may end in the middle of a character."""
        return iter(self._chunks)

    def read(self, limit: int | None = None) -> bytes:
        """All of it, unless that is more than `limit` bytes."""
        chunks, length = [], 0
        for chunk in self:
            chunks.append(chunk)
            length += len(chunk)
            if limit is not None and length > limit:
                raise BodyError(f"the body has more than {limit} bytes")
        return b"".join(chunks)

    def text(self, limit: int | None = None) -> str:
        """The same as UTF-8 text."""
        return self.read(limit).decode()

    def json(self, limit: int | None = None) -> Any:
        return json.loads(self.text(limit))

    def _write_to(self, stream: OutputStream) -> bool:
        """Returns whether anybody is still reading."""
        return all(_write_all(stream, chunk) for chunk in self)


def to_body(content: Content) -> Body:
    return content if isinstance(content, Body) else Body(content)


def _raise_unless_closed(error: Err[Any]) -> None:
    if not isinstance(error.value, StreamError_Closed):
        raise BodyError(f"the body broke off: {error.value.value.to_debug_string()}") from None


class HostBody(Body):
    """One that streams from the host."""

    def __init__(self, incoming: IncomingBody) -> None:
        self._incoming: IncomingBody | None = incoming
        super().__init__(self._read(incoming))

    @staticmethod
    def _read(incoming: IncomingBody) -> Iterator[bytes]:
        with incoming, incoming.stream() as stream:
            try:
                while True:
                    if chunk := stream.blocking_read(_CHUNK_BYTES):
                        yield chunk
            except Err as error:
                _raise_unless_closed(error)

    def __iter__(self) -> Iterator[bytes]:
        self._incoming = None
        return super().__iter__()

    def _write_to(self, stream: OutputStream) -> bool:
        """Has the host move the bytes, because all that are written from Python stay in memory."""
        if self._incoming is None:
            return super()._write_to(stream)
        incoming, self._incoming, self._chunks = self._incoming, None, ()
        with incoming, incoming.stream() as source:
            try:
                while True:
                    stream.blocking_splice(source, _CHUNK_BYTES)
            except Err as error:
                _raise_unless_closed(error)
        # Either of them may be the one that has closed.
        try:
            stream.check_write()
        except Err as error:
            _raise_unless_closed(error)
            return False
        return True


def _write_all(stream: OutputStream, chunk: bytes) -> bool:
    """Returns whether anybody is still reading."""
    try:
        at = 0
        while at < len(chunk):
            if room := stream.check_write():
                stream.write(chunk[at : at + room])
                at += room
            else:
                with stream.subscribe() as writable:
                    writable.block()
    except Err as error:
        _raise_unless_closed(error)
        return False
    return True


def write_outgoing(body: Body, outgoing: OutgoingBody) -> None:
    """After an exception `outgoing` is left unfinished, so that its reader can tell."""
    with outgoing.write() as stream:
        # A client may leave, and a server may answer without reading it all.
        if not body._write_to(stream):
            return
    try:
        OutgoingBody.finish(outgoing, None)
    except Err:
        raise BodyError("the body's length is not what its content-length says") from None
