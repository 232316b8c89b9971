"""Measures tables, objects, search and aggregation, and how soon a write shows and a lost owner is replaced.

    bench/run storage [libraries] [freshness] [failover] [processes] [simulation]

The object store is a folder, with fsync. Everything shares the machine's cores.
"""

from __future__ import annotations

import os
import signal
import statistics
import subprocess
import sys
import threading
import time

import lab as labs
from lab import HOST, HTTP, TARGET, Api, Lab, Node, Visitor

SITE = f"""name = "lab"
hosts = ["{HOST}"]
https_redirect = false
routes = [{{ path = "/*", handler = "p" }}]
[plugins.p]
wasm = "{TARGET / "bench/test-data.wasm"}"
cpu_ms = 10000
tables = [{{ name = "t", write = true }}]
"""
LARGE = ("read 1000", "scan", "write 1000", "change 1000", "put", "get", "search common")


def libraries() -> bool:
    worst = 0.0
    for rows in (20_000, 200_000):
        with Lab() as lab:
            node = labs.dev(lab)
            for line in ("table create t", "table create d", "bucket create b", "index create i --table d --text v"):
                node.run(*line.split())
            node.deploy(SITE + 'buckets = [{ name = "b", write = true }]\nindexes = ["i"]')
            env = node.env()
            argv = [env["SELVEDGE_URL"], env["SELVEDGE_TOKEN"], f"{node.ip}:{HTTP}", str(lab.dir), str(rows)]
            print(f"  {rows:,} rows and {rows // 2:,} documents, in ms: the library, the API, a plugin")
            for line in subprocess.check_output([TARGET / "release/depot", *argv], text=True).splitlines():
                name, library, *ours = line.split("\t")
                ratios = [float(it) / float(library) if it else 0 for it in ours]
                shown = (
                    f"{float(it):9.2f} ({by:4.1f}x)" if it else " " * 17 for it, by in zip(ours, ratios, strict=True)
                )
                print(f"  {name:16}{float(library):9.2f}{''.join(shown)}", flush=True)
                worst = max(worst, *ratios) if name.startswith(LARGE) else worst
    return worst <= 1.3


def fleet(lab: Lab, stores: int) -> tuple[Node, dict[str, Node]]:
    control = labs.control(lab)
    nodes = [control.join("store", "core", "--object-store", f"file://{lab.dir}/objects") for _ in range(stores)]
    return control, {node.argv[node.argv.index("--name") + 1]: node for node in nodes}


def cuts(times: list[float]) -> str:
    tail = statistics.quantiles(times, n=100, method="inclusive")[98]
    return f"median {statistics.median(times):5.1f} ms   p99 {tail:5.1f} ms   worst {max(times):5.1f} ms"


def freshness() -> bool:
    """From a write's acknowledgement until the last of five edges shows it."""
    with Lab() as lab:
        control, _ = fleet(lab, 1)
        visitors = [Visitor(control.join("edge", f"pop{number}")) for number in range(5)]
        control.run("table", "create", "t")
        control.deploy(SITE)
        api, times = Api(control), []

        def runs() -> list[str]:
            return [visitor.headers("/?do=get&in=t&key=other")["x-run"] for visitor in visitors]

        before = runs()
        for number in range(200):
            api.call("POST", "tables/t/changes", [{"key": "k", "set": {"v": str(number)}}])
            start = time.perf_counter()
            for visitor in visitors:
                while visitor.get("/?do=get&in=t&key=k") != str(number).encode():
                    assert time.perf_counter() - start < 10, "the page has not changed"
                    time.sleep(0.001)
            times.append((time.perf_counter() - start) * 1000)
        assert runs() == before, "another page was made again"
    print(f"  {cuts(times)}")
    return max(times) <= 200


def failover() -> bool:
    """How long a write takes that begins as its tablet's owner is killed or paused."""
    with Lab() as lab:
        control, stores = fleet(lab, 5)
        control.run("table", "create", "t")
        api, times = Api(control), []
        for count, fault in enumerate([signal.SIGKILL, signal.SIGSTOP] * 2):
            for _ in range(300):
                api.call("POST", "tables/t/changes", [{"key": "k", "add": {"v": 1}}])
            os.kill(stores[api.call("GET", "tables/t")["parts"][0]["nodes"][0]].process.child.pid, fault)
            start = time.monotonic()
            [outcome] = api.call("POST", "tables/t/changes", [{"key": "k", "add": {"v": 1}}])
            times.append(time.monotonic() - start)
            assert outcome["counters"]["v"] == 301 * (count + 1), outcome
            print(f"  {fault.name}: {times[-1]:.1f} s", flush=True)
    return max(times) <= 5


def processes() -> bool:
    """Searches of 16 shards on eight nodes, of which one stands still for 40 ms in every 50."""
    with Lab() as lab:
        control, stores = fleet(lab, 8)
        control.run("table", "create", "t")
        api, done = Api(control), threading.Event()
        api.call("POST", "tables/t/changes", [{"key": str(n), "set": {"v": f"w{n % 50} all"}} for n in range(10_000)])
        control.run(*["index", "create", "i", "--table", "t", "--text", "v", "--shards", "16"])

        def stall(pid: int) -> None:
            while not done.wait(0.01):
                os.kill(pid, signal.SIGSTOP)
                time.sleep(0.04)
                os.kill(pid, signal.SIGCONT)

        staller = threading.Thread(target=stall, args=[min(stores.items())[1].process.child.pid])
        staller.start()
        try:
            for shape in ("flat", "fixed-tree", "adaptive-tree"):
                control.run("settings", "set", f"aggregation={shape}")
                times = []
                for number in range(1000):
                    start = time.perf_counter()
                    query = {"text": f"w{number % 50}", "quality": 0.9, "deadline_ms": 500}
                    assert api.call("POST", "indexes/i/searches", query)["total"] == 200
                    times.append((time.perf_counter() - start) * 1000)
                print(f"  {shape:14}{cuts(times)}", flush=True)
        finally:
            done.set()
            staller.join()
    return True


def simulation() -> bool:
    return not subprocess.call([TARGET / "release/trees"])


if __name__ == "__main__":
    sys.exit(labs.run_parts({it.__name__: it for it in (libraries, freshness, failover, processes, simulation)}))
