"""Measures what the overlay gains over a long path, and what TCP services and HTTP/3 carry.

    bench/run transport [overlay] [tcp] [http3]

The first part makes network namespaces, so it needs root.
"""

from __future__ import annotations

import http.client
import socket
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import lab as labs
import peers
from lab import HOST, HTTP, HTTPS, Lab, Process
from networks import NETWORK, Continents


def fetch(ip: str, trusted: ssl.SSLContext) -> float:
    """The milliseconds that a new TLS connection and one request take."""
    start, client = time.perf_counter(), http.client.HTTPConnection(HOST, HTTPS)
    plain = socket.create_connection((ip, HTTPS), timeout=20)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with trusted.wrap_socket(plain, server_hostname=HOST) as client.sock:
        client.request("GET", "/pass/1")
        response = client.getresponse()
        assert (response.status, len(response.read())) == (200, 1024), response.status
    return (time.perf_counter() - start) * 1000


def during(seconds: float, request: Callable[[], float]) -> list[float]:
    """Eight visitors, who each ask again after an answer."""
    end = time.monotonic() + seconds

    def visit(_: int) -> list[float]:
        return [request() for _ in iter(lambda: time.monotonic() < end, False)]

    with ThreadPoolExecutor(8) as visitors:
        return [each for times in visitors.map(visit, range(8)) for each in times]


def show(name: str, times: list[float]) -> tuple[float, float]:
    median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[18]
    print(f"  {name:42}median {median:5.0f} ms   p95 {p95:5.0f} ms   worst {max(times):5.0f} ms   of {len(times)}")
    return median, p95


def overlay() -> bool:
    """The visitors and their edge are 100 ms from the origin. Another PoP is beside the origin."""
    with Continents(100) as lab:
        control = labs.control(lab, "--allow-private", NETWORK)
        edge = control.join("edge", "near")
        lab.side = "far"
        control.join("edge", "far")
        origin, _ = peers.static_origin(lab, None)
        front = peers.nginx(lab, f"{origin.ip}:{HTTP}")
        ca = lab.dir / front.ip / "cert.pem"
        trusted = ssl.create_default_context(cafile=control.env()["SELVEDGE_CA"])
        trusted.load_verify_locations(ca)

        def through_the_edge(*, relayed: bool) -> list[float]:
            servers = f'"https://{front.ip}:{HTTPS}"]\nsni = "{HOST}"\nca = "{ca}"\noverlay = {str(relayed).lower()}'
            control.deploy(labs.site("-").replace('"http://-"]', servers))
            during(10, lambda: fetch(edge.ip, trusted))
            return during(15, lambda: fetch(edge.ip, trusted))

        direct, _ = show("direct", during(5, lambda: fetch(front.ip, trusted)))
        ours, _ = show("through the edge", through_the_edge(relayed=True))
        lab.lose(5, front.ip)
        show("5% loss: direct", during(15, lambda: fetch(front.ip, trusted)))
        _, without = show("5% loss: through the edge, no overlay", through_the_edge(relayed=False))
        _, around = show("5% loss: through the edge", through_the_edge(relayed=True))
        lab.lose(0, front.ip)
        through_the_edge(relayed=False)
        through_the_edge(relayed=True)
        lab.lose(100, front.ip)
        cut = during(8, lambda: fetch(edge.ip, trusted))
        show("from the moment of a cut", cut)
    return ours <= direct / 2 and around <= without / 2 and max(cut) <= 2000


def download(name: str, server: Process, argv: list[str]) -> float:
    """Prints how a GiB goes, and returns the server's CPU seconds for it. Both are the best of three."""
    runs = []
    for _ in range(3):
        start, before = time.perf_counter(), server.cpu_seconds()
        subprocess.run(["taskset", "-c", "1", *argv], check=True, stdout=subprocess.DEVNULL, timeout=120)
        runs.append((time.perf_counter() - start, server.cpu_seconds() - before))
    seconds, cpu = map(min, zip(*runs, strict=True))
    print(f"  {name:12}{1024 / seconds:6.0f} MiB/s   {cpu:.2f} CPU seconds a GiB", flush=True)
    return float(cpu)


def tcp() -> bool:
    with Lab() as lab:
        origin, node = f"{peers.static_origin(lab, 1)[0].ip}:{HTTP}", labs.dev(lab, 0)
        service = f'[origins.raw]\nservers = ["tcp://{origin}"]\n[tcp.raw]\nport = 2222\norigin = "raw"'
        node.deploy(labs.site(origin, rest=service))
        ip, home = lab.host()
        (home / "tcp.cfg").write_text(
            "global\n nbthread 1\n tune.bufsize 65536\ndefaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n"
            f" timeout server 1m\nlisten raw\n bind {ip}:2222\n server one {origin}\n"
        )
        peer = peers.launch(lab, ip, home, ["haproxy", "-db", "-f", "tcp.cfg"], 0, 2222)
        ours, theirs = (
            download(name, server.process, ["curl", "-fsS", f"http://{server.ip}:2222/1g/1"])
            for name, server in (("selvedge", node), ("haproxy", peer))
        )
    return ours <= theirs


def http3() -> bool:
    """A cached GiB, over each version of HTTP with TLS."""
    with Lab() as lab:
        node = labs.dev(lab, 0)
        # It is the name that ngtcp2's client asks an address for.
        node.deploy(labs.site(f"{peers.static_origin(lab, 1)[0].ip}:{HTTP}").replace(HOST, "localhost"))
        url, place = f"https://localhost:{HTTPS}/1g/1", f"localhost:{HTTPS}:{node.ip}:{HTTPS}"
        curl = ["curl", "-fsS", "--cacert", node.env()["SELVEDGE_CA"], "--connect-to", place, url]
        download("HTTP/1.1", node.process, [*curl, "--http1.1"])
        download("HTTP/2", node.process, [*curl, "--http2"])
        quic = ["gtlsclient", "-q", "--exit-on-all-streams-close", f"--download={lab.dir}", node.ip, str(HTTPS), url]
        download("HTTP/3", node.process, quic)
        assert (lab.dir / "1").stat().st_size == 1 << 30
    return True


if __name__ == "__main__":
    sys.exit(labs.run_parts({it.__name__: it for it in (overlay, tcp, http3)}))
