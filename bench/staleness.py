"""Races 10,000 purges against fills, and counts the answers that are older than the last receipt allows.

    bench/run staleness

Two edges of one PoP and a third of another fill through a shield. The origin reads its page's version and then
dawdles, so that purges land while old content is on its way. Visitors ask without pause, on every edge.
"""

from __future__ import annotations

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import Any

import lab as labs
from lab import HOST, HTTP, Api, Lab, Node, Visitor

PURGES, PAGES = 10_000, ["/a", "/b", "/c", "/d"]
published, purged = dict.fromkeys(PAGES, 0), dict.fromkeys(PAGES, 0)
overtaken: list[str] = []


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        version = published[self.path]
        time.sleep(random.uniform(0, 0.01))
        self.send_response(200)
        fields = {"Cache-Control": "max-age=3600", "Cache-Tag": self.path[1:], "Content-Length": "8"}
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()
        time.sleep(random.uniform(0, 0.004))
        if version < published[self.path]:
            overtaken.append(self.path)
        self.wfile.write(b"%08d" % version)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def look(visitor: Visitor, page: str) -> str:
    oldest = purged[page]
    return "stale" if int(visitor.get(page)) < oldest else "current"


def visit(edge: Node, page: str, done: Event) -> Counter[str]:
    visitor, seen = Visitor(edge), Counter[str]()
    while not done.wait(0.002):
        seen[look(visitor, page)] += 1
    return seen


def publish(control: Node, edges: list[Node], page: str) -> Counter[str]:
    purger, visitors, seen = Api(control), [Visitor(edge) for edge in edges], Counter[str]()
    ways = [{"urls": [f"http://{HOST}{page}"]}, {"tags": [page[1:]]}, {"prefixes": [page]}]
    for version in range(1, PURGES // len(PAGES) + 1):
        published[page] = version
        purger.purge(len(edges) + 1, **random.choice(ways))
        purged[page] = version
        # Only in half of the rounds, or the next purge would always find the fills finished.
        if version % 2:
            seen.update(look(visitor, page) for visitor in visitors)
    return seen


def main() -> int:
    with Lab() as lab, ThreadPoolExecutor(32) as threads:
        ip, _ = lab.host()
        Thread(target=ThreadingHTTPServer((ip, HTTP), Origin).serve_forever, daemon=True).start()
        control, done = labs.control(lab), Event()
        control.join("shield", "core")
        edges = [control.join("edge", pop) for pop in ("west", "west", "east")]
        control.deploy(labs.site(f"{ip}:{HTTP}"))
        visits = [threads.submit(visit, edge, page, done) for edge in edges for page in PAGES]
        try:
            seen = sum(threads.map(lambda page: publish(control, edges, page), PAGES), Counter[str]())
        finally:
            done.set()
        seen = sum((visitor.result() for visitor in visits), seen)
    print(f"{PURGES:,} purges overtook {len(overtaken):,} fills: {seen['stale']} of {seen.total():,} answers stale")
    return int(seen["stale"] > 0)


if __name__ == "__main__":
    sys.exit(main())
