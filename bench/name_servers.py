"""The name servers that Selvedge is compared with. Each serves zone.test from a file, on one thread."""

from __future__ import annotations

import shutil
from pathlib import Path

from lab import DNS, Lab
from peers import Server, launch

# For steering: each network, and which of three places it goes to.
NETWORKS = [(f"{11 + n // 256}.{n % 256}.0.0/16", "abc"[n % 3]) for n in range(4096)]


def gdnsd(lab: Lab, zone: Path, cpu: int) -> Server:
    ip, home = lab.host()
    (home / "zones").mkdir()
    shutil.copy(zone, home / "zones/zone.test")
    (home / "zones/example.test").write_text(
        "@ SOA ns host 1 3600 600 86400 30\n@ NS ns.zone.test.\nwww DYNA geoip!www\n"
    )
    networks = " ".join(f"{network} => [{place}]" for network, place in NETWORKS)
    (home / "config").write_text(f"""
options => {{ listen => {ip}:{DNS}, udp_threads => 1, tcp_threads => 1, run_dir => {home}, state_dir => {home} }}
plugins => {{ geoip => {{
  maps => {{ all => {{ datacenters => [a, b, c], nets => {{ {networks} }} }} }}
  resources => {{ www => {{ map => all, dcmap => {{ a => 192.0.2.1, b => 192.0.2.2, c => 192.0.2.3 }} }} }}
}} }}
""")
    return launch(lab, ip, home, ["gdnsd", "-c", str(home), "start"], cpu, DNS)


def nsd(lab: Lab, zone: Path, cpu: int) -> Server:
    ip, home = lab.host()
    (home / "nsd.conf").write_text(f"""
server: ip-address: {ip}@{DNS} server-count: 1 rrl-ratelimit: 0 minimal-responses: yes
  username: "" database: "" pidfile: "" zonesdir: {home} zonelistfile: list xfrdfile: state xfrdir: .
remote-control: control-enable: no
zone: name: zone.test zonefile: {zone}
""")
    return launch(lab, ip, home, ["nsd", "-d", "-c", "nsd.conf"], cpu, DNS)


def knot(lab: Lab, zone: Path, cpu: int) -> Server:
    ip, home = lab.host()
    (home / "knot.conf").write_text(f"""server:
  listen: {ip}@{DNS}
  rundir: {home}
  udp-workers: 1
database:
  storage: {home}
zone:
  - domain: zone.test
    file: {zone}
""")
    return launch(lab, ip, home, ["knotd", "-c", "knot.conf"], cpu, DNS)
