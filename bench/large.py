"""Serves a 5 GiB object cold and then from disk, with default settings, and reports the node's peak memory.

bench/run large
"""

from __future__ import annotations

import sys
import time
from functools import partial

import lab as labs
import peers
from lab import HTTP, Lab, Visitor

SIZE, GOAL_MIB = 5 << 30, 200


def main() -> int:
    with Lab() as lab:
        origin, fills = peers.static_origin(lab, None)
        node = labs.dev(lab)
        node.deploy(labs.site(f"{origin.ip}:{HTTP}"))
        buffer = bytearray(1 << 20)
        for label in ("cold", "from disk"):
            start, asked = time.monotonic(), fills.read_text().count("\n")
            assert sum(iter(partial(Visitor(node).open("/5g/film").readinto, buffer), 0)) == SIZE
            rate, asked = SIZE / 2**20 / (time.monotonic() - start), fills.read_text().count("\n") - asked
            print(f"{label:10} {rate:6,.0f} MiB/s, {asked} origin requests, peak {node.process.peak_mib():.0f} MiB")
        return int(asked > 0 or node.process.peak_mib() > GOAL_MIB)


if __name__ == "__main__":
    sys.exit(main())
