import { get, path } from "../../api.js";
import { moment } from "../../format.js";
import { live } from "../../live.js";
import { table } from "../../table.js";
import { badge, card, empty, heading, rowButton } from "../../widgets.js";
import { audienceText } from "../site/history.js";
import { visit } from "./tenants.js";

/** @param {Api.RunningCanary[]} canaries */
const canaryTable = (canaries) =>
  table(
    canaries,
    [
      ["Site", ({ tenant, site }) => `${tenant}/${site}`, "name"],
      ["Version", ({ trial }) => trial.version],
      ["Audience", ({ trial }) => audienceText(trial.audience)],
      ["Judged at", ({ trial }) => moment(trial.ends)],
      [
        "",
        ({ tenant, site }) => rowButton("Open", `${tenant}/${site}`, () => visit(tenant, path`/sites/${site}/history`)),
        "end",
      ],
    ],
    empty("No canary is on trial", "One starts with selvedge deploy --canary."),
  );

/** @param {Api.NodeStatus} status @returns {{node: string, what: string, reason?: string}[]} */
function unfinished({ node: { name: node }, report }) {
  if (!report) return [];
  return [
    ...report.failed.map(({ site, version, reason }) => ({ node, what: `${site}, version ${version}`, reason })),
    ...Object.entries(report.failed_zones ?? {}).map(([what, reason]) => ({ node, what, reason })),
    ...[...report.loading, ...(report.loading_zones ?? [])].map((what) => ({ node, what })),
  ];
}

/** @param {Api.Status} status */
const loadingTable = ({ nodes }) =>
  table(
    nodes.flatMap(unfinished),
    [
      ["Node", ({ node }) => node, "name"],
      ["Site or zone", ({ what }) => what],
      ["State", ({ reason }) => (reason ? badge("bad", "Failed") : badge("info", "Loading"))],
      ["Reason", ({ reason }) => reason, "wide"],
    ],
    empty("Nothing is loading or has failed", "Every node that reports has loaded what it was sent."),
  );

/** @type {import("../../navigation.js").Page} */
export const rollouts = async ({ signal }) => [
  heading("Rollouts", "Changes that are on their way, for all tenants."),
  await live(signal, 2000, async () => {
    const [canaries, status] = await Promise.all([get("/v1/canaries", { signal }), get("/v1/status", { signal })]);
    return [card("Canaries", canaryTable(canaries)), card("Nodes", loadingTable(status))];
  }),
];
