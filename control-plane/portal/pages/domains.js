import { call, page, path } from "../api.js";
import { form, input } from "../forms.js";
import { refresh } from "../navigation.js";
import { removal } from "../removal.js";
import { mayAll, tenant } from "../rights.js";
import { pagedTable } from "../table.js";
import { card, empty, heading } from "../widgets.js";

export const domainForm = () =>
  form({
    fields: input("Domain", "domain", {
      required: true,
      placeholder: "example.com",
      hint: "It covers every name below it. If it needs proof, you are given a TXT record: add that to DNS, then ask again.",
    }),
    action: "Add domain",
    run: (values) => call("PUT", path`/v1/domains/${values.text("domain")}`).then(refresh),
  });

/** @type {import("../navigation.js").Page} */
export async function domains({ signal }) {
  /** @type {import("../api.js").Page<string>} */
  const first = await page("/v1/domains", { signal });
  const advice =
    tenant() === "operator" ? "The operator's own sites need none." : "You need one before your first site.";
  return [
    heading("Domains", "Your sites' hosts and your zones must lie in these."),
    card(
      null,
      pagedTable(
        first,
        [
          ["Domain", (name) => name, "name"],
          [
            "",
            (name) =>
              mayAll("owner") &&
              removal("Remove", name, "To get it back, you must prove it again.", path`/v1/domains/${name}`),
            "end",
          ],
        ],
        empty("No domains yet", advice),
      ),
    ),
    mayAll("owner") && card("Add a domain", domainForm()),
  ];
}
