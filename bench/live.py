"""500 viewers watch a live stream through two PoPs and two shields, and a shield is killed in the middle of a segment.

    bench/run live

Segments last two seconds, and the origin takes half a second to send one. A viewer has one segment in its buffer.
"""

from __future__ import annotations

import asyncio
import collections
import random
import subprocess
import sys
import time

import lab as labs
from lab import HOST, HTTP, Lab, Node

VIEWERS, SEGMENTS, SECONDS, PIECE = 500, 12, 2, b"x" * 20_000


class Packager:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.sent: collections.Counter[int] = collections.Counter()
        self.receivers: asyncio.Queue[int] = asyncio.Queue()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                name = (await reader.readuntil(b"\r\n\r\n")).split()[1][1:].decode()
                if name.endswith(".ts"):
                    await self.send_segment(int(name[:-3]), writer)
                    continue
                count = min(int((time.monotonic() - self.began) / SECONDS) + 1, SEGMENTS)
                listed = "".join(f"#EXTINF:{SECONDS},\n{number}.ts\n" for number in range(count))
                text = f"#EXTM3U\n#EXT-X-TARGETDURATION:{SECONDS}\n{listed}"
                writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    async def send_segment(self, number: int, writer: asyncio.StreamWriter) -> None:
        writer.write(f'HTTP/1.1 200 OK\r\nETag: "{number}"\r\nContent-Length: {5 * len(PIECE)}\r\n\r\n'.encode())
        if number == SEGMENTS // 2:
            self.receivers.put_nowait(writer.get_extra_info("peername")[1])
        for _ in range(5):
            writer.write(PIECE)
            await writer.drain()
            await asyncio.sleep(0.1)
        self.sent[number] += 1


async def view(edge: Node) -> float:
    """The longest that a request has taken."""
    await asyncio.sleep(random.random())
    (reader, writer), longest = await asyncio.open_connection(edge.ip, HTTP), 0.0

    async def get(name: str) -> bytes:
        nonlocal longest
        start = time.monotonic()
        writer.write(f"GET /{name} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        longest = max(longest, time.monotonic() - start)
        return body

    for number in range(SEGMENTS):
        while f"\n{number}.ts".encode() not in await get("live.m3u8"):
            await asyncio.sleep(SECONDS / 2)
        assert await get(f"{number}.ts") == 5 * PIECE
    writer.close()
    return longest


async def main(lab: Lab) -> int:
    control, (ip, _) = labs.control(lab), lab.host()
    edges = [control.join("edge", pop) for pop in ("east", "west")]
    shields = [control.join("shield", "core") for _ in range(2)]
    control.deploy(labs.site(f"{ip}:{HTTP}", 'origin = "main"\nvideo = "live"'))
    packager = Packager()
    async with await asyncio.start_server(packager.serve, ip, HTTP):
        viewers = asyncio.gather(*(view(edges[number % 2]) for number in range(VIEWERS)))
        port = await packager.receivers.get()
        owner = await asyncio.to_thread(subprocess.getoutput, f"ss -tnp sport {port} dst {ip}")
        await asyncio.sleep(0.15)
        next(shield for shield in shields if f"pid={shield.process.child.pid}," in owner).process.kill()
        longest = max(await viewers)
    print(
        f"the longest request took {longest:.2f} s; the origin sent {packager.sent.total()} whole segments for {SEGMENTS}"
    )
    return int(longest > SECONDS or packager.sent.total() > SEGMENTS)


if __name__ == "__main__":
    with Lab() as scratch:
        sys.exit(asyncio.run(main(scratch)))
