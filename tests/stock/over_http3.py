"""Sends BODY to https://HOST/PATH at ADDRESS:8443 with aioquic, and prints the status and the answer."""

import asyncio
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration


class Client(QuicConnectionProtocol):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.http, self.done = H3Connection(self._quic), asyncio.Event()

    def quic_event_received(self, event):
        for part in self.http.handle_event(event):
            print(
                (
                    dict(part.headers)[b":status"]
                    if isinstance(part, HeadersReceived)
                    else part.data
                ).decode()
            )
            if part.stream_ended:
                self.done.set()

    def post(self, host, path, body):
        stream = self._quic.get_next_available_stream_id()
        head = {
            ":method": "POST",
            ":scheme": "https",
            ":authority": host,
            ":path": path,
        }
        self.http.send_headers(
            stream, [(name.encode(), value.encode()) for name, value in head.items()]
        )
        self.http.send_data(stream, body.encode(), end_stream=True)
        self.transmit()


async def main(address, authority, host, path, body):
    settings = QuicConfiguration(
        alpn_protocols=H3_ALPN, server_name=host, cafile=authority
    )
    async with connect(
        address, 8443, configuration=settings, create_protocol=Client
    ) as client:
        client.post(host, path, body)
        await client.done.wait()


asyncio.run(main(*sys.argv[1:]))
