"""The servers that Selvedge is compared with, each set up for its best speed on one core.

Debian: nginx libnginx-mod-http-lua libnginx-mod-http-js varnish haproxy trafficserver.
npm: workerd. Cargo: wasmtime-cli 48. Each is found on PATH; `bench/run` installs them.
"""

from __future__ import annotations

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab import HELLO, HOST, HTTP, Lab, Process, listening


@dataclass
class Server:
    ip: str
    process: Process


def launch(lab: Lab, ip: str, home: Path, argv: list[str], cpu: int | None, port: int = HTTP, /, **env: str) -> Server:
    if not shutil.which(argv[0]):
        raise FileNotFoundError(f"{argv[0]} is not installed")
    process = lab.start(argv, home, cpu, **env)
    process.wait_for(argv[0], lambda: listening(ip, port))
    return Server(ip, process)


def certificate(home: Path) -> None:
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            f"/CN={HOST}",
            *("-addext", f"subjectAltName=DNS:{HOST}", "-addext", "basicConstraints=CA:FALSE"),
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
        ],
        cwd=home,
        check=True,
        capture_output=True,
    )


def _nginx(lab: Lab, ip: str, home: Path, http: str, cpu: int | None, modules: list[str]) -> Server:
    loads = "".join(f"load_module /usr/lib/nginx/modules/{name}_module.so;\n" for name in modules)
    (home / "nginx.conf").write_text(f"""{loads}
daemon off; worker_processes 1; pid nginx.pid; error_log stderr; worker_rlimit_nofile 16384;
events {{ worker_connections 4096; }}
http {{
  access_log off; sendfile on; keepalive_requests 1000000000;
  open_file_cache max=8192; client_max_body_size 0;
  client_body_temp_path body; proxy_temp_path proxy;
  {http}
}}""")
    return launch(lab, ip, home, ["nginx", "-p", str(home), "-c", "nginx.conf", "-e", "stderr"], cpu)


def static_origin(lab: Lab, cpu: int | None) -> tuple[Server, Path]:
    """Serves /1k/*, /100k/*, /1g/*, /5g/* (cacheable, logged) and /pass/* (not cacheable). Returns its log too."""
    ip, home = lab.host()
    (home / "1k").write_bytes(b"x" * 1024)
    (home / "100k").write_bytes(b"x" * 102400)
    for gibibytes in (1, 5):
        with (home / f"{gibibytes}g").open("wb") as sparse:
            sparse.truncate(gibibytes << 30)
    http = f"""default_type application/octet-stream;
server {{ listen {ip}:{HTTP}; root {home};
  location ~ ^/(1k|100k|1g|5g)/ {{
    try_files /$1 =404; access_log fills.log; add_header Cache-Control max-age=3600; add_header Cache-Tag all;
  }}
  location / {{ try_files /1k =404; add_header Cache-Control no-store; }}
}}"""
    return _nginx(lab, ip, home, http, cpu, []), home / "fills.log"


def nginx(lab: Lab, origin: str, cpu: int | None = None, script: str = "", log: str = "off") -> Server:
    ip, home = lab.host()
    certificate(home)
    (home / "stamp.js").write_text(
        "export default { stamp(r) { r.headersOut['x-plugin'] = r.headersIn['user-agent'] ? 'seen' : 'none' } }"
    )
    modules, hook = {
        "": ([], ""),
        "lua": (
            ["ndk_http", "ngx_http_lua"],
            "header_filter_by_lua_block { ngx.header['x-plugin'] = ngx.var.http_user_agent and 'seen' or 'none' }",
        ),
        "njs": (["ngx_http_js"], f"js_import {home}/stamp.js; js_header_filter stamp.stamp;"),
    }[script]
    http = f"""proxy_cache_path cache keys_zone=all:64m use_temp_path=off;
upstream origin {{ server {origin}; keepalive 128; keepalive_requests 1000000000; }}
server {{ listen {ip}:{HTTP}; listen {ip}:8443 ssl http2;
  ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3; access_log {log};
  proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host;
  location /pass/ {{ proxy_pass http://origin; }}
  location / {{ proxy_pass http://origin; proxy_cache all; proxy_cache_lock on; proxy_cache_revalidate on; {hook} }}
}}"""
    return _nginx(lab, ip, home, http, cpu, modules)


def varnish(lab: Lab, origin: str, cpu: int | None = None) -> Server:
    ip, home = lab.host()
    argv = [
        "varnishd",
        "-F",
        "-j",
        "none",
        "-n",
        str(home),
        "-a",
        f"{ip}:{HTTP}",
        "-b",
        origin,
        "-T",
        "none",
        "-s",
        "malloc,1g",
        "-p",
        "thread_pools=1",
        "-p",
        "default_ttl=0",
        "-p",
        "default_grace=0",
        "-p",
        "default_keep=3600",
    ]
    return launch(lab, ip, home, argv, cpu)


def haproxy(lab: Lab, origin: str, cpu: int | None = None) -> Server:
    ip, home = lab.host()
    certificate(home)
    (home / "both.pem").write_text((home / "cert.pem").read_text() + (home / "key.pem").read_text())
    (home / "haproxy.cfg").write_text(f"""global
  nbthread 1
  maxconn 2000
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
  http-reuse always
cache all
  total-max-size 512
  max-object-size 1000000
  max-age 3600
  process-vary on
frontend edge
  bind {ip}:{HTTP}
  bind {ip}:8443 ssl crt both.pem alpn h2
  use_backend pass if {{ path_beg /pass/ }}
  default_backend cached
backend pass
  server origin {origin}
backend cached
  http-request cache-use all
  http-response cache-store all
  server origin {origin}
""")
    return launch(lab, ip, home, ["haproxy", "-db", "-f", "haproxy.cfg"], cpu)


def traffic_server(lab: Lab, origin: str, cpu: int | None = None) -> Server:
    ip, home = lab.host()
    etc = shutil.copytree("/etc/trafficserver", home / "etc")
    (etc / "remap.config").write_text(f"map / http://{origin}/\n")
    (etc / "storage.config").write_text(f"{home} 512M\n")
    (etc / "ip_allow.yaml").write_text("ip_allow: [{apply: in, ip_addrs: 127.0.0.0/8, action: allow, methods: ALL}]\n")
    settings = {
        "config_dir": etc,
        "local_state_dir": home,
        "log.logfile_dir": home,
        "log.logging_enabled": 0,
        "http.server_ports": f"{HTTP}:ip-in={ip}",
        "exec_thread.autoconfig": 0,
        "exec_thread.limit": 1,
        "exec_thread.affinity": 0,
        "cache.ram_cache.size": 256 << 20,
        "http.wait_for_cache": 1,
        "admin.user_id": "#-1",
        "url_remap.pristine_host_hdr": 1,
        "crash_log_helper": "NULL",
    }
    env = {"PROXY_CONFIG_" + key.upper().replace(".", "_"): str(value) for key, value in settings.items()}
    return launch(lab, ip, home, ["traffic_server"], cpu, **env)


def workerd(lab: Lab, cpu: int | None = None) -> Server:
    ip, home = lab.host()
    (home / "hello.js").write_text('export default { fetch() { return new Response("hello\\n") } }')
    (home / "config.capnp").write_text(f"""using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [(name = "main", worker = (
    modules = [(name = "hello", esModule = embed "hello.js")], compatibilityDate = "2026-01-01"))],
  sockets = [(name = "http", address = "{ip}:{HTTP}", http = (), service = "main")]);
""")
    return launch(lab, ip, home, ["workerd", "serve", "config.capnp"], cpu)


def wasmtime(lab: Lab, cpu: int | None = None, reuse: bool = False) -> Server:
    ip, home = lab.host()
    tuning = "pooling-memory-keep-resident=2097152,pooling-table-keep-resident=65536,pooling-pagemap-scan=auto"
    argv = [
        "wasmtime",
        "serve",
        "-O",
        tuning,
        "--max-instance-reuse-count",
        "1000000" if reuse else "1",
        "--addr",
        f"{ip}:{HTTP}",
        str(HELLO),
    ]
    return launch(lab, ip, home, argv, cpu)
