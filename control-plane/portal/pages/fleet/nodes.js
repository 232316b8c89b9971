import { call, get, path } from "../../api.js";
import { confirm } from "../../dialogs.js";
import { count, maybe, NONE, plural } from "../../format.js";
import { live } from "../../live.js";
import { refresh } from "../../navigation.js";
import { table } from "../../table.js";
import { aside, badge, card, done, gauge, heading, notice, rowButton, stats } from "../../widgets.js";

/** @param {Api.NodeStatus} status @returns {[import("../../widgets.js").Tone, string]} */
function health({ node, report, waiting_for }) {
  if (node.settings.drained) return ["plain", report ? "Drained" : "Drained and silent"];
  if (!report) return ["bad", "Silent"];
  if (report.failed.length) return ["bad", "Failed to load"];
  return waiting_for ? ["warn", "Not ready"] : ["good", "Healthy"];
}

/** @param {Api.NodeStatus} status */
function drainButton({ node: { name, settings } }) {
  /** @param {boolean} drained */
  const set = async (drained) => {
    await call("PATCH", path`/v1/nodes/${name}`, { json: { drained } });
    done(`${name} is ${drained ? "drained" : "back in service"}.`);
    refresh();
  };
  const effect = "It is taken out of DNS and the cache tiers. It still serves whoever comes.";
  return settings.drained
    ? rowButton("Resume", name, () => set(false))
    : rowButton("Drain", name, () => confirm("Drain", name, effect, () => set(true)));
}

/** @type {import("../../table.js").Column<Api.NodeStatus>[]} */
const COLUMNS = [
  ["Node", ({ node }) => [node.name, aside(node.public.join(", "))], "name"],
  ["Health", (status) => [badge(...health(status)), status.report && status.waiting_for && aside(status.waiting_for)]],
  ["Roles", ({ node }) => node.roles.join(", "), "wide"],
  [
    "CPU",
    ({ report }) => (report ? [gauge(report.load.cpu_percent / 100), aside(`${report.load.cpu_percent}%`)] : NONE),
    "graph",
  ],
  ["Requests/s", ({ report }) => maybe(report?.load.requests_per_second, count), "end"],
  ["Version", ({ report }) => report?.software ?? NONE, "end"],
  ["", drainButton, "end"],
];

/** @param {Api.NodeStatus[]} some */
const rate = (some) => count(some.reduce((sum, { report }) => sum + (report?.load.requests_per_second ?? 0), 0));

/** @param {Api.Status} status */
function fleet({ nodes, sites, outage }) {
  const pops = [...new Set(nodes.map(({ node }) => node.pop))].sort();
  const healthy = nodes.filter((status) => health(status)[0] === "good").length;
  const drained = nodes.filter(({ node }) => node.settings.drained).length;
  const versions = [...new Set(nodes.flatMap(({ report }) => report?.software ?? []))];
  return [
    outage && notice("bad", `The control plane cannot make changes: ${outage}`),
    stats([
      ["Healthy nodes", `${healthy} of ${nodes.length}`, drained > 0 && `${drained} drained`],
      ["PoPs", pops.length],
      ["Requests a second", rate(nodes)],
      ["Sites", count(sites)],
      ["Software", versions.length === 1 ? versions[0] : plural(versions.length, "version")],
    ]),
    pops.map((pop) => {
      const own = nodes.filter(({ node }) => node.pop === pop);
      const element = card(pop, table(own, COLUMNS), aside(`${plural(own.length, "node")}, ${rate(own)} requests/s`));
      element.classList.add("pop");
      return element;
    }),
  ];
}

/** @type {import("../../navigation.js").Page} */
export const nodes = async ({ signal }) => [
  heading("Fleet", "Every node, by PoP."),
  await live(signal, 2000, async () => fleet(await get("/v1/status", { signal }))),
];
