import { call, page, path } from "../api.js";
import { ask, showSecret } from "../dialogs.js";
import { maybe, moment } from "../format.js";
import { input, select } from "../forms.js";
import { refresh } from "../navigation.js";
import { removal } from "../removal.js";
import { tenant, token } from "../rights.js";
import { pagedTable } from "../table.js";
import { aside, badge, card, empty, heading, primary } from "../widgets.js";

const ROLES = [
  ["viewer", "Viewer: reads"],
  ["purge-only", "Purge only"],
  ["deployer", "Deployer: reads, deploys and purges"],
  ["owner", "Owner: also deletes, and manages access"],
];

const create = () =>
  ask("New token", {
    fields: [
      input("Label", "label", { required: true, hint: "The audit log names the token by it." }),
      select("Role", "role", tenant() === "operator" ? [...ROLES, ["operator", "Operator: runs the fleet"]] : ROLES),
      input("Sites", "sites", { hint: "Leave it empty for all of them." }),
      input("Days until it expires", "days", {
        type: "number",
        min: 1,
        value: 90,
        hint: "Leave it empty for no limit.",
      }),
    ],
    action: "Create",
    run: async (values) => {
      const [sites, days] = [values.list("sites"), values.number("days")];
      const rights = { role: values.text("role"), sites: sites.length ? sites : null };
      const { secret } = await call("POST", "/v1/tokens", {
        json: { label: values.text("label"), rights, ttl_seconds: days && days * 86_400 },
      });
      showSecret("Your new token", secret);
      refresh();
    },
  });

/** @param {Api.Token} listed */
function revoke({ id, label }) {
  const effect =
    id === token.id ? "You are signed in with it, so this signs you out." : "Whatever uses it is refused from now on.";
  return removal("Revoke", label ?? id, effect, path`/v1/tokens/${id}`);
}

/** @type {import("../navigation.js").Page} */
export async function tokens({ signal }) {
  /** @type {import("../api.js").Page<Api.Token>} */
  const first = await page("/v1/tokens", { signal });
  return [
    heading("Tokens", "For the API, the command line and this portal.", primary("New token", create)),
    card(
      null,
      pagedTable(
        first,
        [
          [
            "Token",
            ({ id, label, user }) => [
              label ?? "No label",
              id === token.id && badge("info", "Yours"),
              aside([id, user && `, for ${user}`]),
            ],
            "name",
          ],
          ["Role", ({ rights }) => rights.role],
          ["Sites", ({ rights }) => rights.sites?.join(", ") ?? "All", "wide"],
          ["Created", ({ created }) => maybe(created, moment)],
          ["Expires", ({ expires }) => (expires ? moment(expires) : "Never")],
          ["", revoke, "end"],
        ],
        empty("No tokens yet", "Make one for each person or program, with the least role that it needs."),
      ),
    ),
  ];
}
