// What the pages of buckets and of tables have in common.

import { call, get, page, path } from "../api.js";
import { ask } from "../dialogs.js";
import { bytes, plural } from "../format.js";
import { form, input, NAME } from "../forms.js";
import { go } from "../navigation.js";
import { removal } from "../removal.js";
import { mayAll } from "../rights.js";
import { pagedTable } from "../table.js";
import { card, empty, heading, link, primary } from "../widgets.js";

/** @import {Page, View} from "../navigation.js" */

/** @type {(kind: string, title: string, about: string) => Page} */
export const datasetList =
  (kind, title, about) =>
  async ({ signal }) => {
    /** @type {import("../api.js").Page<Api.DatasetStatus>} */
    const first = await page(`/v1/${kind}s`, { signal });
    const create = () =>
      ask(`New ${kind}`, {
        fields: input("Name", "name", NAME),
        action: "Create",
        run: async (values) => {
          const { name } = await call("PUT", path`/v1/${kind}s/${values.text("name")}`, { json: {} });
          go(path`/${kind}s/${name}`);
        },
      });
    return [
      heading(title, about, mayAll("deployer") && primary(`New ${kind}`, create)),
      card(
        null,
        pagedTable(
          first,
          [
            ["Name", ({ name }) => link(path`/${kind}s/${name}`, name, "name")],
            ["Partitions", ({ parts }) => parts.length],
            [
              "",
              ({ name }) =>
                mayAll("owner") &&
                removal("Delete", name, "All that it holds is deleted for good.", path`/v1/${kind}s/${name}`),
              "end",
            ],
          ],
          empty(`No ${kind}s yet`, "Create one here, then name it in a site's configuration."),
        ),
      ),
    ];
  };

/** @type {(target: string, noun: string, signal: AbortSignal) => Promise<string>} */
export async function datasetSize(target, noun, signal) {
  /** @type {Api.DatasetStatus} */
  const { parts } = await get(target, { signal });
  /** @param {keyof Api.Usage} key */
  const sum = (key) => parts.reduce((total, { usage }) => total + (usage?.[key] ?? 0), 0);
  return `${plural(sum("count"), noun)}, ${bytes(sum("bytes"))}`;
}

/** @type {(label: string, view: View) => HTMLElement} */
export const prefixFilter = (label, { here, query }) =>
  form({
    inline: true,
    fields: input(label, "prefix", { value: query.get("prefix") }),
    action: "Find",
    tone: "",
    run: (values) => go(here, { prefix: values.text("prefix") }),
  });
