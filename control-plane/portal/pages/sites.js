import { page, path } from "../api.js";
import { may } from "../rights.js";
import { pagedTable } from "../table.js";
import { badge, card, empty, heading, link } from "../widgets.js";

/** @type {import("../navigation.js").Page} */
export async function sites({ signal }) {
  /** @type {import("../api.js").Page<Api.SiteSummary>} */
  const first = await page("/v1/sites", { query: { limit: 100 }, signal });
  /** @param {string} label */
  const create = (label) => may("deployer") && link("/new-site", label, "button primary");
  return [
    heading("Sites", "What the fleet serves for you.", first.items.length > 0 && create("New site")),
    card(
      null,
      pagedTable(
        first,
        [
          ["Site", ({ name }) => link(path`/sites/${name}`, name, "name")],
          [
            "Hosts",
            ({ hosts }) => [hosts.slice(0, 3).join(", "), hosts.length > 3 && ` and ${hosts.length - 3} more`],
            "wide",
          ],
          [
            "Version",
            ({ version, canary }) => [
              badge("good", `${version} is live`),
              canary && badge("info", `${canary} is on trial`),
            ],
          ],
        ],
        empty(
          "No sites yet",
          "A site puts the fleet's caches in front of your server. It takes a domain and the server's address.",
          create("Create your first site"),
        ),
      ),
    ),
  ];
}
