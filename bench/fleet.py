"""Measures the control plane with many sites, and with many nodes.

    bench/run fleet [sites] [sites-etcd] [crowd]

Everything shares the machine's cores and its disk, the 20 nodes and etcd included.
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import lab as labs
import peers
from lab import HTTP, LINK, TARGET, Api, Lab, Node, Visitor

SITES, NODES, CROWD, CHANGES = 10_000, 20, 1000, 300


def spec(number: int, origin: str, mark: object = 0, routes: int = 1) -> dict[str, Any]:
    return {
        "name": f"s{number}",
        "hosts": [f"s{number}.test"],
        "https_redirect": False,
        "origins": {"main": {"servers": [f"http://{origin}:{HTTP}"]}},
        "routes": [
            *({"path": f"/other/{route}", "origin": "main"} for route in range(routes - 1)),
            {"path": "/*", "origin": "main"},
        ],
        "rules": [{"response_headers": {"set": {"x-mark": str(mark)}}}],
    }


def create(control: Node, origin: str, numbers: range) -> None:
    api = Api(control)
    for number in numbers:
        api.call("PUT", f"sites/s{number}", spec(number, origin))


def timed(label: str, nodes: int, change: Callable[[int], Any], count: int = CHANGES) -> float:
    """Returns the 99th percentile, from the request to a receipt from every node."""
    times = []
    for number in range(count):
        start = time.perf_counter()
        receipt = change(number)["receipt"]
        times.append((time.perf_counter() - start) * 1000)
        assert len(receipt["applied"]) >= nodes and not receipt["unreachable"] + receipt["failed"], receipt
    cuts = statistics.quantiles(times, n=100)
    print(f"  {label:10} median {cuts[49]:5.1f} ms   p99 {cuts[98]:5.1f} ms", flush=True)
    return cuts[98]


def bytes_per_node(control: Node, change: Callable[[int], Any]) -> float:
    """All that the link carries to the nodes for one change, TLS and the answers to their reports included."""

    def sent() -> list[int]:
        listed = subprocess.run(["ss", "-tinH", "src", f"{control.ip}:{LINK}"], capture_output=True, check=True)
        return [int(count) for count in re.findall(rb"bytes_acked:(\d+)", listed.stdout)]

    before = sent()
    for number in range(50):
        change(number)
    return (sum(sent()) - sum(before)) / 50 / (NODES + 1)


def restart(label: str, edge: Node) -> float:
    edge.process.kill()
    start = time.monotonic()
    edge.start()
    edge.process.wait_for("the edge", partial(labs.listening, edge.ip, HTTP))
    Visitor(edge, f"s{SITES - 1}.test").get("/1k/0")
    seconds = time.monotonic() - start
    print(f"  an edge restarts in {seconds:.2f} s {label}, with {edge.process.resident_mib():.0f} MiB", flush=True)
    return seconds


def on_etcd(lab: Lab) -> list[str]:
    members = [lab.host() for _ in range(3)]
    ring = ",".join(f"{ip}=http://{ip}:2380" for ip, _ in members)
    for ip, home in members:
        urls = [f"--{kind}-peer-urls=http://{ip}:2380" for kind in ("listen", "initial-advertise")]
        urls += [f"--{kind}-client-urls=http://{ip}:2379" for kind in ("listen", "advertise")]
        lab.start(["etcd", "--name", ip, "--data-dir=data", "--initial-cluster", ring, *urls], home)
    (lab.dir / "key").write_text(os.urandom(32).hex())
    return ["--etcd", ",".join(f"{ip}:2379" for ip, _ in members), "--master-key", str(lab.dir / "key")]


def sites(with_etcd: bool = False) -> bool:
    with Lab() as lab:
        origin = peers.static_origin(lab, None)[0].ip
        control = labs.control(lab, *(on_etcd(lab) if with_etcd else []))
        start = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(create, control, origin), (range(first, SITES, 4) for first in range(4))))
        print(f"  {SITES:,} sites are made in {time.monotonic() - start:.0f} s", flush=True)
        edges = [control.join("edge", f"pop{number}") for number in range(NODES)]
        subprocess.run(["sync", "--file-system", str(lab.dir)], check=True)
        api = Api(control)

        def deploy(number: int, routes: int = 1) -> Any:
            return api.call("PUT", f"sites/s{number * 31}", spec(number * 31, origin, time.time_ns(), routes))

        def roll_back(number: int) -> Any:
            return api.call("POST", f"sites/s{number * 31}/rollbacks", {})

        worst = max(timed("deploy", NODES, deploy), timed("rollback", NODES, roll_back))
        assert all(Visitor(edge, "s31.test").open("/1k/0").headers["x-mark"] == "0" for edge in edges)
        small, large = (bytes_per_node(control, partial(deploy, routes=routes)) for routes in (1, 200))
        print(f"  each node is sent {small:,.0f} bytes for a site of one route, and {large:,.0f} for one of 200")
        print(f"  the control node has {control.process.resident_mib():.0f} MiB")
        seconds = restart("after a kill", edges[0])
        control.process.kill()
        restart("with no control node, for which it first waits two seconds", edges[0])
    return worst <= 100 and small < 4096 and seconds < 2


def crowd() -> bool:
    """The control node has one core, and the simulated nodes the other."""
    with Lab() as lab:
        control = Node(lab, "serve", "--roles", "control", "--allow-private", "127.0.0.0/8", cpu=0).ready()
        os.sched_setaffinity(0, {1})
        (ip, home), api = lab.host(), Api(control)
        create(control, ip, range(100))
        tokens = (api.call("POST", "join-tokens", {"roles": ["edge"]})["token"] for _ in range(CROWD))
        (home / "tokens").write_text("\n".join(tokens))
        simulate = f"ulimit -n hard; exec {TARGET / 'release/crowd'} {ip} <tokens"

        def until_all_are_ready(label: str) -> None:
            def ready() -> bool:
                time.sleep(0.2)
                return sum(not node["waiting_for"] for node in Api(control).call("GET", "status")["nodes"]) > CROWD

            start = time.monotonic()
            labs.wait_for(label, ready, 300)
            print(f"  {label} in {time.monotonic() - start:.1f} s", flush=True)

        lab.start(["bash", "-c", simulate], home)
        until_all_are_ready(f"{CROWD:,} nodes join")
        before = control.process.cpu_seconds()
        time.sleep(10)
        share = (control.process.cpu_seconds() - before) * 10
        print(f"  their reports take {share:.0f}% of a core, and the node has {control.process.resident_mib():.0f} MiB")
        api = Api(control)
        worst = timed("deploy", CROWD, lambda n: api.call("PUT", f"sites/s{n}", spec(n, ip, "new")), 100)
        control.process.kill()
        control.start()
        control.ready()
        until_all_are_ready("after a restart, all are back")
    return share < 50 and worst < 1000


PARTS: dict[str, Callable[[], bool]] = {"sites": sites, "sites-etcd": partial(sites, True), "crowd": crowd}

if __name__ == "__main__":
    sys.exit(labs.run_parts(PARTS))
