"""Measures what access logs cost, how soon traffic shows in a report, and how long a month's report takes.

bench/run watching [logs] [lag] [month]
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from pathlib import Path

import lab as labs
import peers
import race
from lab import HTTP, Api, Lab, Visitor
from peers import Server
from race import SERVER_CPU, Track


def logs() -> bool:
    """`hit-1k` with a line for every request. The node that writes the bucket is the edge's own process."""

    def selvedge(track: Track) -> Server:
        node = labs.dev(track.lab, SERVER_CPU)
        node.run("bucket", "create", "logs")
        node.deploy(labs.site(track.origin, rest='[logs]\nbucket = "logs"'))
        return Server(node.ip, node.process)

    contenders = {
        "selvedge": race.selvedge(),
        "selvedge, logs": selvedge,
        "nginx": race.proxy(peers.nginx),
        "nginx, logs": race.proxy(peers.nginx, log="access.log combined buffer=64k flush=1s"),
    }
    scores = race.race(race.web("1k"), contenders, 3, 3)
    return scores["selvedge, logs"] >= scores["nginx, logs"]


def lag() -> bool:
    """From a response until the report that the portal's live charts are drawn from has counted it."""
    with Lab() as lab:
        control = labs.control(lab)
        visitor, api, times = Visitor(control.join("edge", "a")), Api(control), []
        control.deploy(labs.site(f"{peers.static_origin(lab, None)[0].ip}:{HTTP}"))
        for count in range(1, 21):
            time.sleep(count / 20)
            visitor.get("/1k/1")
            start = time.monotonic()
            while api.call("GET", "sites/lab/report?seconds=120")["total"]["counts"].get("requests", 0) < count:
                assert time.monotonic() - start < 10, "it was not counted"
                time.sleep(0.01)
            times.append(time.monotonic() - start)
    print(f"  median {statistics.median(times):.2f} s   worst {max(times):.2f} s")
    return max(times) <= 2


def month() -> bool:
    """The node's calendar is moved on by a day after each burst of requests for 1,000 URLs."""
    with Lab() as lab:
        track, clock, outside = Track(lab), lab.dir / "clock", dict(os.environ)
        clock.write_text("-30d")
        os.environ |= {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(clock),
            "FAKETIME_CACHE_DURATION": "0",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }
        node = labs.dev(lab)
        node.deploy(labs.site(track.origin))
        os.environ.clear()
        os.environ |= outside
        served = 0
        for days in range(29, -1, -1):
            clock.write_text(f"-{days}d")
            time.sleep(0.5)
            served += race.h2load(track, Server(node.ip, node.process), "1k", range(1000), ["-c8", "-n20000"], False)
            time.sleep(1.2)
        time.sleep(5)
        api, times = Api(node), []
        for _ in range(20):
            start = time.perf_counter()
            report = api.call("GET", f"sites/lab/report?seconds={31 * 86400}")
            times.append((time.perf_counter() - start) * 1000)
        assert report["total"]["counts"].get("requests", 0) == served, (
            report["total"]["counts"].get("requests", 0),
            served,
        )
    print(f"  the first in {times[0]:.1f} ms   median {statistics.median(times):.1f} ms")
    return max(times) <= 300


if __name__ == "__main__":
    sys.exit(labs.run_parts({it.__name__: it for it in (logs, lag, month)}))
