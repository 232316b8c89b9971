import { call, get, page } from "../../api.js";
import { confirm, show } from "../../dialogs.js";
import { count, maybe, moment } from "../../format.js";
import { refresh } from "../../navigation.js";
import { may } from "../../rights.js";
import { pagedTable } from "../../table.js";
import { badge, button, card, diff, rowButton, stats } from "../../widgets.js";
import { announce, ifLive } from "./deploy.js";

/** @param {Api.Audience} audience */
export const audienceText = (audience) =>
  "pop" in audience ? `PoP ${audience.pop}` : `${audience.percent}% of visitors`;

/** @param {import("./frame.js").SiteView} view */
async function canaryCard({ name, api, signal }) {
  /** @type {Api.SiteSummary[]} */
  const sites = await get("/v1/sites", { signal });
  if (!sites.some((site) => site.name === name && site.canary)) return null;
  /** @type {Api.Rollout} */
  const { trial, canary, stable } = await get(`${api}/canary`, { signal });
  /** @type {(action: string, effect: string, method: string, target: string) => HTMLElement} */
  const end = (action, effect, method, target) =>
    button(action, () => confirm(action, "the canary", effect, () => call(method, target).then(refresh)));
  /** @type {(label: string, tally: Api.Tally) => [string, string, string]} */
  const figure = (label, { requests, errors, traps }) => [
    label,
    count(requests),
    `errors: ${count(errors)}, plugin failures: ${count(traps)}`,
  ];
  return card(
    `Version ${trial.version} is on trial with ${audienceText(trial.audience)}, until ${moment(trial.ends)}`,
    stats([figure("The canary's requests", canary), figure("The live version's requests", stable)]),
    may("deployer") && [
      end("Stop", "Its visitors go back to the live version.", "DELETE", `${api}/canary`),
      end("Promote", "All visitors get it now.", "POST", `${api}/canary/promotion`),
    ],
  );
}

/** @type {import("./frame.js").Tab} */
export async function versions(view) {
  const { api, live, signal } = view;
  /** @type {[import("../../api.js").Page<Api.VersionSummary>, HTMLElement | null]} */
  const [first, canary] = await Promise.all([page(`${api}/versions`, { signal }), canaryCard(view)]);
  /** @param {{from?: number, to: number}} query */
  const compare = async (query) => diff((await get(`${api}/diff`, { query })).diff);
  /** @param {number} to */
  const rollBack = async (to) =>
    confirm("Roll back", `to version ${to}`, await compare({ from: live.number, to }), async () => {
      announce(await call("POST", `${api}/rollbacks`, { json: { to }, headers: ifLive(live.number) }));
      refresh();
    });
  /** @param {Api.VersionSummary} version */
  const buttons = ({ number, is_live }) => [
    may("deployer") && !is_live && rowButton("Roll back", `to version ${number}`, () => rollBack(number)),
    rowButton("Changes", `in version ${number}`, async () =>
      show(`Changes in version ${number}`, await compare({ to: number })),
    ),
  ];
  return [
    canary,
    card(
      null,
      pagedTable(
        first,
        [
          ["Version", ({ number, is_live }) => [number, is_live && badge("good", "Live")], "name"],
          ["Note", ({ made }) => made?.note, "wide"],
          ["By", ({ made }) => made?.by],
          ["Deployed", ({ made }) => maybe(made?.time, moment)],
          ["", buttons, "end"],
        ],
        null,
      ),
    ),
  ];
}
