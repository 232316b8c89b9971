"""Adds a fifth edge to a PoP, and counts the objects that have to be fetched from the origin again.

bench/run growth
"""

from __future__ import annotations

import sys

import lab as labs
import peers
from lab import HTTP, Lab, Node, Visitor

OBJECTS = 10_000


def main() -> int:
    with Lab() as lab:
        origin, fills = peers.static_origin(lab, None)
        control = labs.control(lab)
        edges = [control.join("edge", "west") for _ in range(4)]
        control.deploy(labs.site(f"{origin.ip}:{HTTP}"))

        def fetched_through(edge: Node) -> int:
            before, visitor = fills.read_text().count("\n"), Visitor(edge)
            for number in range(OBJECTS):
                visitor.get(f"/1k/{number}")
            return fills.read_text().count("\n") - before

        assert [fetched_through(edge) for edge in edges[:2]] == [OBJECTS, 0]
        # The new edge holds no copies, so it asks each object's owner.
        moved = fetched_through(control.join("edge", "west")) / OBJECTS
    print(f"{moved:.1%} of {OBJECTS:,} objects moved")
    return int(not 0.18 < moved < 0.22)


if __name__ == "__main__":
    sys.exit(main())
