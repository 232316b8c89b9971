// Every deploy of a text: the check, the diff, and the receipt.

import { call, path } from "../../api.js";
import { ask, show } from "../../dialogs.js";
import { input } from "../../forms.js";
import { diff, receipt, toast } from "../../widgets.js";

/** Makes a change fail if another has come first. Version 0 is a new site. @type {(version: number) => Record<string, string>} */
export const ifLive = (version) =>
  Object.fromEntries([version ? ["if-match", `"${version}"`] : ["if-none-match", "*"]]);

/** @type {(name: string, edited: Api.SiteText, query: {dry_run?: boolean, note?: string}) => Promise<Api.Edited>} */
export const putText = (name, { text, version }, query) =>
  call("PUT", path`/v1/sites/${name}/text`, { body: text, headers: ifLive(version), query });

/** @param {Api.Deployed} deployed */
export function announce(deployed) {
  const told = receipt(`Version ${deployed.version} is live`, deployed.receipt);
  if (deployed.receipt.failed.length) show("Some nodes could not load it", told);
  else toast(told);
}

/** Throws if the text has a fault. @type {(name: string, edited: Api.SiteText, then: () => void) => Promise<void>} */
export async function review(name, edited, then) {
  const { difference } = await putText(name, edited, { dry_run: true });
  ask(`Deploy ${name}`, {
    fields: [
      diff(difference.diff),
      input("Note", "note", { hint: "Optional. It is kept in the history.", autofocus: true }),
    ],
    action: "Deploy",
    run: async (values) => {
      announce((await putText(name, edited, { note: values.text("note") })).deployed);
      then();
    },
  });
}
