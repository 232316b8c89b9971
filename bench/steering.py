"""Steering in a simulated world, and a large zone that loads while queries go on.

bench/run steering [world] [million]
"""

from __future__ import annotations

import subprocess
import sys
import time

import lab as labs
from lab import DNS, ROOT, TARGET, Lab

# The mapper was tuned on seeds 1 and 2.
SEEDS = ["101", "102", "103"]


def world() -> bool:
    return not subprocess.call([TARGET / "release/world", ROOT / "docs/steering.svg", *SEEDS])


def million() -> bool:
    with Lab() as lab:
        node = labs.dev(lab)
        node.run("zone", "import", "zone.test", str(labs.zone(lab, 10_000)))
        large = labs.zone(lab, 1_000_000)
        ask = [str(TARGET / "release/questions"), f"{node.ip}:{DNS}", "10", "zone"]
        with subprocess.Popen(ask, stdout=subprocess.PIPE, text=True) as questions:
            began = time.monotonic()
            node.run("zone", "import", "zone.test", str(large))
            seconds = time.monotonic() - began
            answered, failed, silence = map(int, questions.communicate()[0].split())
        print(f"  served after {seconds:.1f} s, with a peak of {node.process.peak_mib():.0f} MiB")
        print(f"  {answered:,} queries answered and {failed} not; the longest pause was {silence / 1000:.0f} ms")
        return seconds < 10 and not failed


if __name__ == "__main__":
    sys.exit(labs.run_parts({"world": world, "million": million}))
