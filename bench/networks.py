"""Two network namespaces, near and far, and a wire between them that delays and can lose packets. It needs root."""

from __future__ import annotations

import ctypes
import itertools
import os
import subprocess
import time
from pathlib import Path
from typing import Self

from lab import Lab, Process, wait_for

NETWORK = "10.77.0.0/24"
CLONE_NEWNET = 0x40000000


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Continents(Lab):
    """This process moves to the near one. New hosts are on the `side` that is set."""

    def __init__(self, round_trip_ms: int) -> None:
        self.delay, self.side = round_trip_ms // 2, "near"
        self._numbers = itertools.count(2)
        self._sides: dict[Path, str] = {}

    def _inside(self, side: str) -> list[str]:
        return ["ip", "netns", "exec", f"selvedge-{side}-{os.getpid()}"]

    def _run(self, side: str, line: str, text: str = "") -> None:
        subprocess.run([*self._inside(side), *line.split()], input=text, text=True, check=True)

    def __enter__(self) -> Self:
        super().__enter__()
        self._outside = os.open("/proc/self/ns/net", os.O_RDONLY)
        for side in ("near", "far"):
            subprocess.run(["ip", "netns", "add", self._inside(side)[-1]], check=True)
            self._run(side, "ip link set lo up")
            self._run("near", f"ip tuntap add {side} mode tap")
        with open(f"/run/netns/{self._inside('near')[-1]}") as near:
            _enter(near.fileno())
        hub = self.dir / "hub"
        self.start(["sh", "-c", f"sleep infinity | vde_switch --hub --tap near --sock {hub}"], self.dir)
        wait_for("the hub", (hub / "ctl").exists)
        self.start(["sh", "-c", f"sleep infinity | wirefilter -v {hub}:tap://far -d {self.delay}"], self.dir)
        time.sleep(0.5)
        self._run("near", f"ip link set far netns {self._inside('far')[-1]}")
        for side in ("near", "far"):
            self._run(side, f"ip link set {side} up")
        return self

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        _enter(self._outside)
        for side in ("near", "far"):
            subprocess.run(["ip", "netns", "delete", self._inside(side)[-1]], check=True)

    def host(self) -> tuple[str, Path]:
        ip, home = self.host_at(NETWORK.replace("0/24", str(next(self._numbers))))
        self._run(self.side, f"ip address add {ip}/24 dev {self.side}")
        self._sides[home] = self.side
        return ip, home

    def start(self, argv: list[str], home: Path, cpu: int | None = None, **env: str) -> Process:
        return super().start([*self._inside(self._sides.get(home, "near")), *argv], home, cpu, **env)

    def lose(self, percent: int, far_host: str) -> None:
        """Of the packets that cross the wire to that host, and of those that come from it."""
        chance = f"numgen random mod 100 < {percent} drop" if percent < 100 else "drop"
        rules = f"""flush ruleset
table ip faults {{
  chain in {{ type filter hook input priority 0; iifname far ip daddr {far_host} {chance}; }}
}}"""
        self._run("far", "nft -f -", rules)
        # Lost on the sender's own machine, a packet would be sent again at once.
        self._run("near", "nft -f -", rules.replace("iifname far ip daddr", "iifname near ip saddr"))
