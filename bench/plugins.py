"""Measures what plugins cost, and what one tenant's can do to another.

    bench/run plugins [filter] [loops] [stream] [thousand] [deadline]

The server has core 0, and the load and the origin have core 1.
"""

from __future__ import annotations

import http.client
import os
import socket
import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import lab as labs
import peers
import race
from lab import HTTP, STAMP, TARGET, Lab, Visitor
from race import FILTER, LOAD_CPU, SERVER_CPU

SAMPLER, LOOPER = TARGET / "bench/test-sampler.wasm", TARGET / "bench/test-handler.wasm"


def filter_cost() -> bool:
    """The CPU time of a 1 KiB hit with a filter, less that of one without."""
    contenders = {
        "no filter": race.selvedge(),
        "fresh": race.with_plugin(FILTER, STAMP, False),
        "reused": race.with_plugin(FILTER, STAMP, True),
    }
    met = True
    for protocol in ("HTTP/1.1", "HTTP/2"):
        rates = race.race(race.web("1k", h2=protocol == "HTTP/2"), contenders, 2, 5)
        fresh, reused = (1e6 / rates[name] - 1e6 / rates["no filter"] for name in ("fresh", "reused"))
        print(f"over {protocol}, a filter adds {fresh:.2f} µs in a fresh instance, and {reused:.2f} µs in a reused one")
        met &= fresh <= 6 and reused <= 1
    return met


def loops() -> bool:
    """Hits at a steady pace, while another tenant keeps 100 requests in a plugin that never ends."""
    with Lab() as lab:
        origin, _ = peers.static_origin(lab, LOAD_CPU)
        node = labs.dev(lab, SERVER_CPU)
        node.deploy(labs.site(f"{origin.ip}:{HTTP}"))
        noisy = f'name = "noisy"\nhosts = ["noisy.test"]\nhttps_redirect = false\n[plugins.p]\nwasm = "{LOOPER}"\ncpu_ms = 50\n'
        node.deploy(noisy + '[[routes]]\npath = "/*"\nhandler = "p"', **node.tenant("stranger", "noisy.test"))
        done, stopped = threading.Event(), list[int]()

        def spin() -> None:
            connection = http.client.HTTPConnection(node.ip, HTTP, timeout=60)
            while not done.is_set():
                connection.request("POST", "/loop", headers={"Host": "noisy.test"})
                stopped.append(b"CPU time" in connection.getresponse().read())

        visitor, times = Visitor(node), []
        visitor.get("/1k/0")
        spinners = [threading.Thread(target=spin) for _ in range(100)]
        for spinner in spinners:
            spinner.start()
        for _ in range(4000):
            time.sleep(0.002)
            start = time.perf_counter()
            visitor.get("/1k/0")
            times.append((time.perf_counter() - start) * 1000)
        done.set()
        for spinner in spinners:
            spinner.join()
    cuts = statistics.quantiles(times, n=100)
    print(f"hits beside 100 loops: median {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms; {len(stopped)} loops were stopped")
    return cuts[98] < 5 and all(stopped)


def stream() -> bool:
    """The node's peak memory after 100 KiB, 1 GiB and 5 GiB have passed through a transform of 4 MiB."""
    with Lab() as lab:
        origin, _ = peers.static_origin(lab, LOAD_CPU)
        node = labs.dev(lab, SERVER_CPU)
        limits = "memory_mb = 4\ncpu_ms = 60000\ntimeout_ms = 600000"
        node.deploy(labs.site(f"{origin.ip}:{HTTP}", FILTER, f'[plugins.p]\nwasm = "{SAMPLER}"\n{limits}'))
        buffer, peaks = bytearray(1 << 20), []
        for folder, size in (("100k", 102400), ("1g", 1 << 30), ("5g", 5 << 30)):
            start = time.monotonic()
            assert sum(iter(partial(Visitor(node).open(f"/{folder}/film").readinto, buffer), 0)) == size + len("()")
            peaks.append(node.process.peak_mib())
            print(f"{folder:5}{size / 2**20 / (time.monotonic() - start):6,.0f} MiB/s, peak {peaks[-1]:.0f} MiB")
    return peaks[2] < peaks[1] * 1.25


def thousand() -> bool:
    """Ten sites of 100 filters, which differ in the text of their header, and have each served a request."""
    with Lab() as lab:
        origin, _ = peers.static_origin(lab, LOAD_CPU)
        node = labs.dev(lab)
        node.deploy(labs.site(f"{origin.ip}:{HTTP}"))
        before, start = node.process.resident_mib(), time.monotonic()
        for site in range(10):
            text = f'name = "s{site}"\nhosts = ["s{site}.test"]\nhttps_redirect = false\n'
            text += f'[origins.main]\nservers = ["http://{origin.ip}:{HTTP}"]\n'
            for number in range(site * 100, site * 100 + 100):
                (lab.dir / f"{number}.wasm").write_bytes(STAMP.read_bytes().replace(b"x-plugin", b"x-%06d" % number))
                text += f'[[routes]]\npath = "/1k/{number}"\norigin = "main"\nplugins = ["p{number}"]\n'
                text += f'[plugins.p{number}]\nwasm = "{lab.dir}/{number}.wasm"\n'
            node.deploy(text)
        deployed = time.monotonic() - start

        def visit_all() -> None:
            for number in range(1000):
                assert Visitor(node, f"s{number // 100}.test").open(f"/1k/{number}").headers[f"x-{number:06}"]

        visit_all()
        after = node.process.resident_mib()
        node.process.kill()
        (node.data / "admin.env").unlink()
        start = time.monotonic()
        node.start()
        node.ready()
        restarted = time.monotonic() - start
        visit_all()
    print(f"1,000 plugins take {after - before:.0f} MiB, {deployed:.0f} s to deploy and {restarted:.1f} s to restart")
    return True


def deadline() -> bool:
    """Ten sources, of which one takes connections and never answers."""
    with Lab() as lab, socket.create_server((lab.host()[0], HTTP), backlog=1024) as hung:
        origin, _ = peers.static_origin(lab, LOAD_CPU)
        node, silent = labs.dev(lab, SERVER_CPU), f"http://{hung.getsockname()[0]}:{HTTP}"
        plugin = f'[plugins.p]\nwasm = "{SAMPLER}"\nhosts = ["{silent}"]'
        node.deploy(labs.site(f"{origin.ip}:{HTTP}", 'aggregator = "p"', plugin))
        sources = "".join(f"&get=http://main/pass/{number}" for number in range(9))
        visitor, late = Visitor(node), []
        for _ in range(300):
            start = time.perf_counter()
            response = visitor.open(f"/?quality=0.9&deadline=50{sources}&get={silent}/")
            response.read()
            late.append((time.perf_counter() - start) * 1000 - 50)
            assert response.headers["Aggregation-Quality"] == "0.9"
    print(f"after the deadline: median {statistics.median(late):.1f} ms, worst {max(late):.1f} ms")
    return 0 <= min(late) and max(late) <= 10


def beside_the_server(part: Callable[[], bool]) -> bool:
    os.sched_setaffinity(0, {LOAD_CPU})
    return part()


PARTS: dict[str, Callable[[], bool]] = {
    "filter": partial(beside_the_server, filter_cost),
    "loops": partial(beside_the_server, loops),
    "stream": partial(beside_the_server, stream),
    "thousand": thousand,
    "deadline": partial(beside_the_server, deadline),
}

if __name__ == "__main__":
    sys.exit(labs.run_parts(PARTS))
