"""Times a purge's receipt from 20 nodes, when it covers one object and when it covers a million.

    bench/run receipts

The purges of a million are soft, so that each finds all the objects still there.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from typing import Any

import lab as labs
import peers
from lab import HOST, HTTP, Api, Lab, Node, Visitor

NODES, OBJECTS, PURGES, GOAL_MS = 20, 1_000_000, 500, 50


def fill(lab: Lab, edge: Node, numbers: range) -> None:
    """Sixteen requests at a time, on one connection, which goes through the list once."""
    urls = lab.dir / "urls"
    urls.write_text("".join(f"http://{HOST}:{HTTP}/1k/{number}\n" for number in numbers))
    load = ["h2load", "--h1", "-c1", "-m16", f"-n{len(numbers)}", "-i", str(urls), f"--connect-to={edge.ip}:{HTTP}"]
    subprocess.run(load, check=True, stdout=subprocess.DEVNULL, timeout=300)


def p99(label: str, purger: Api, **what: Any) -> float:
    times = []
    for _ in range(PURGES):
        start = time.perf_counter()
        purger.purge(NODES, **what)
        times.append((time.perf_counter() - start) * 1000)
    cuts = statistics.quantiles(times, n=100)
    print(f"{label:18} median {cuts[49]:5.1f} ms   p99 {cuts[98]:5.1f} ms", flush=True)
    return cuts[98]


def main() -> int:
    with Lab() as lab:
        origin, fills = peers.static_origin(lab, None)
        control = labs.control(lab)
        edges = [control.join("edge", f"pop{number}") for number in range(NODES)]
        control.deploy(labs.site(f"{origin.ip}:{HTTP}"))
        for number, edge in enumerate(edges):
            fill(lab, edge, range(number, OBJECTS, NODES))
        assert fills.read_bytes().count(b"\n") == OBJECTS
        # Otherwise the first receipts wait for the file system to write out the fills of twenty nodes.
        subprocess.run(["sync", "--file-system", str(lab.dir)], check=True)

        def is_hit(number: int) -> bool:
            return "hit" in Visitor(edges[number % NODES]).open(f"/1k/{number}").headers["Cache-Status"]

        purger, sample = Api(control), range(1, OBJECTS, 9973)
        one = p99("one object", purger, urls=[f"http://{HOST}/1k/0"])
        assert not is_hit(0) and all(map(is_hit, sample))
        million = p99("a million objects", purger, tags=["all"], soft=True)
        assert not any(map(is_hit, sample))
    return int(max(one, million) > GOAL_MS)


if __name__ == "__main__":
    sys.exit(main())
