// A fleet of three nodes and an origin, in a temporary folder.

const { execFile, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { parseEnv, promisify } = require("node:util");

const PATIENCE = 60_000;
const HOST = "www.acme.test";

/** Tries until the job no longer throws. */
async function eventually(job) {
  for (const end = Date.now() + PATIENCE; ; await sleep(100)) {
    try {
      return await job();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

function answer(request, response) {
  const status = { "/missing": 404, "/broken": 500 }[request.url] ?? 200;
  const isPrivate = status !== 200 || request.url.startsWith("/cart");
  response.writeHead(status, { "cache-control": isPrivate ? "no-store" : "max-age=600", "content-type": "text/plain" });
  response.end("cloth ".repeat(4000));
}

class Fleet {
  #nodes = [];
  #environment = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("SELVEDGE_")));
  #origin = http.createServer(answer);
  folder = fs.mkdtempSync(join(tmpdir(), "selvedge-portal-"));

  constructor(binary, addresses) {
    this.binary = binary;
    this.addresses = addresses;
    // So that no node asks the machine's own name servers. Nothing listens there.
    this.#environment.SELVEDGE_RESOLVER = `${addresses[0]}:9`;
    process.on("exit", () => {
      for (const node of this.#nodes) node.kill("SIGKILL");
      fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 10 });
    });
  }

  #spawn(name, ...flags) {
    const log = fs.openSync(join(this.folder, `${name}.log`), "w");
    const options = { env: this.#environment, stdio: ["ignore", log, log] };
    this.#nodes.push(spawn(this.binary, [...flags, "--dir", join(this.folder, name)], options));
  }

  async start() {
    const [first, ...others] = this.addresses;
    await once(this.#origin.listen(0, first), "listening");
    this.origin = `${first}:${this.#origin.address().port}`;
    this.#spawn("dev", "dev", "--no-demo", "--listen", first);
    await eventually(async () => {
      this.admin = parseEnv(fs.readFileSync(join(this.folder, "dev/admin.env"), "utf8"));
      await this.run("status");
    });
    const edge = async (name, address) => {
      const { token } = await this.run("node", "token", "--roles", "edge");
      const place = ["--name", name, "--pop", name.split("-")[0], "--listen", address, "--port-offset", "8000"];
      this.#spawn(name, "serve", "--roles", "edge", "--join", token, ...place);
      await eventually(() => this.run("node", "wait", name));
    };
    await Promise.all([edge("fra-1", others[0]), edge("nyc-1", others[1])]);
  }

  /** Runs a client command as the operator. */
  async run(...words) {
    const options = { env: { ...this.#environment, ...this.admin }, cwd: this.folder };
    const { stdout } = await promisify(execFile)(this.binary, [...words, "--json"], options);
    return JSON.parse(stdout || "null");
  }

  /** Posts to the API as a tenant. */
  async call(tenant, path, json) {
    const headers = {
      authorization: `Bearer ${this.admin.SELVEDGE_TOKEN}`,
      "selvedge-tenant": tenant,
      "content-type": "application/json",
    };
    const response = await fetch(this.admin.SELVEDGE_URL + path, {
      method: "POST",
      headers,
      body: JSON.stringify(json),
    });
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }

  /** Fetches from the customer's site, as a visitor. */
  async visit(path, { edge = 1, headers } = {}) {
    const request = http.get({ host: this.addresses[edge], port: 8080, path, headers: { host: HOST, ...headers } });
    const [response] = await once(request, "response");
    await once(response.resume(), "end");
    return response;
  }

  logs() {
    const names = fs.readdirSync(this.folder).filter((name) => name.endsWith(".log"));
    return names.map((name) => `${name}:\n${fs.readFileSync(join(this.folder, name), "utf8").slice(-2000)}`).join("\n");
  }
}

module.exports = { eventually, Fleet, HOST, PATIENCE };
