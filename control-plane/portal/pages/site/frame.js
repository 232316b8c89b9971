// A site's heading and tabs.

import { get, path } from "../../api.js";
import { may } from "../../rights.js";
import { badge, choices, empty, heading } from "../../widgets.js";
import { audience } from "./audience.js";
import { certificates } from "./certificates.js";
import { editor } from "./editor.js";
import { explain } from "./explain.js";
import { versions } from "./history.js";
import { logs } from "./logs.js";
import { monitors } from "./monitors.js";
import { overview } from "./overview.js";
import { plugins } from "./plugins.js";
import { purge } from "./purge.js";
import { setup } from "./setup.js";

/** `api` is the site's path in the API, and `home` in the portal. @typedef {import("../../navigation.js").View & {api: string, home: string, live: Api.SiteVersion}} SiteView */
/** @typedef {(view: SiteView) => Promise<import("../../dom.js").Child>} Tab */

/** @type {[path: string, title: string, tab: Tab, role: Api.AccessRole][]} */
const TABS = [
  ["", "Overview", overview, "viewer"],
  ["/audience", "Audience", audience, "viewer"],
  ["/logs", "Logs", logs, "viewer"],
  ["/monitors", "Monitors", monitors, "viewer"],
  ["/editor", "Configuration", editor, "viewer"],
  ["/history", "History", versions, "viewer"],
  ["/plugins", "Plugins", plugins, "viewer"],
  ["/purge", "Purge", purge, "purge-only"],
  ["/explain", "Explain", explain, "deployer"],
  ["/certificates", "Certificates", certificates, "viewer"],
  ["/setup", "Setup", setup, "deployer"],
];

/** @type {import("../../navigation.js").Page} */
export async function site(view) {
  const home = path`/sites/${view.name}`;
  const api = `/v1${home}`;
  /** @type {Api.SiteVersion} */
  const live = await get(api, { signal: view.signal });
  const tabs = TABS.filter(([, , , role]) => may(role));
  const tab = tabs.find(([end]) => home + end === view.here)?.[2];
  return [
    heading(view.name, live.spec.hosts.slice(0, 5).join(", "), badge("good", `Version ${live.number} is live`)),
    choices(
      "Site",
      "tabs",
      tabs.map(([end, title]) => [home + end, title, home + end === view.here]),
    ),
    tab ? await tab({ ...view, api, home, live }) : empty("There is no such page", "Or this token may not open it."),
  ];
}
