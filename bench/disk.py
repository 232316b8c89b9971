"""Races hits from disk against nginx's, as `race` does for memory.

    bench/run disk

Selvedge gets 1 MiB of memory, and each connection has objects of its own, so that next to none is a hit in memory.
Both servers read their files from the kernel's page cache.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor

import lab as labs
import peers
import race
from peers import Server
from race import SERVER_CPU, Load, Track

CONNECTIONS = 8
OBJECTS = {"1k": 40_000, "100k": 2_000}


def selvedge(track: Track) -> Server:
    roles = ["--roles", "control,edge", "--port-offset", "8000", "--allow-private", "127.0.0.0/8"]
    node = labs.Node(track.lab, "serve", *roles, "--cache-mb", "1", cpu=SERVER_CPU).ready()
    node.deploy(labs.site(track.origin))
    return Server(node.ip, node.process)


def spread(folder: str, h2: bool) -> Load:
    def load(track: Track, server: Server, seconds: float) -> int:
        def connection(first: int) -> int:
            numbers = range(first, OBJECTS[folder], CONNECTIONS)
            amount = [f"-D{seconds:g}", f"-m{16 if h2 else 1}"] if seconds else [f"-n{len(numbers)}"]
            return race.h2load(track, server, folder, numbers, ["-c1", *amount], h2)

        fills = track.fills.stat().st_size
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            served = sum(threads.map(connection, range(CONNECTIONS)))
        if track.fills.stat().st_size == fills:
            return served
        # A disk that is busy is skipped, so warming up takes more than one pass.
        assert not seconds, "a cached object was fetched again"
        return load(track, server, 0)

    return load


def main() -> int:
    ratios = []
    for folder in OBJECTS:
        for h2 in (False, True):
            print(f"{folder}{'-h2' if h2 else ''}")
            scores = race.race(spread(folder, h2), {"selvedge": selvedge, "nginx": race.proxy(peers.nginx)}, 2, 3)
            ratios.append(scores["selvedge"] / scores["nginx"])
    print("; ".join(f"{ratio:.2f}x" for ratio in ratios))
    return int(min(ratios) < 1)


if __name__ == "__main__":
    sys.exit(main())
