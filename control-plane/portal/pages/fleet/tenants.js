import { actAs, call, get, page, path } from "../../api.js";
import { ask, confirm } from "../../dialogs.js";
import { div } from "../../dom.js";
import { input, NAME } from "../../forms.js";
import { go, refresh } from "../../navigation.js";
import { removal } from "../../removal.js";
import { token } from "../../rights.js";
import { pagedTable } from "../../table.js";
import { badge, button, card, empty, heading, link, primary, rowButton } from "../../widgets.js";
import { QUOTAS, quotaTable } from "../quotas.js";

/** @import {Page} from "../../navigation.js" */

/** Opens a page as a tenant. @type {(tenant: string, target?: string) => void} */
export function visit(tenant, target = "/sites") {
  actAs(tenant === token.tenant ? null : tenant);
  go(target);
}

/** @param {Api.Tenant} tenant */
function state({ settings, exhausted, is_full }) {
  if (settings.suspended) return badge("bad", "Suspended");
  return exhausted || is_full ? badge("warn", exhausted ? "Out of transfer" : "Out of room") : badge("good", "Active");
}

const create = () =>
  ask("New tenant", {
    fields: [
      input("Name", "name", NAME),
      input("Domains", "domains", { placeholder: "example.com", hint: "Optional. They are granted without proof." }),
    ],
    action: "Create",
    run: async (values) => {
      const { name } = await call("POST", "/v1/tenants", {
        json: { name: values.text("name"), domains: values.list("domains") },
      });
      go(path`/tenants/${name}`);
    },
  });

/** @type {Page} */
export async function tenants({ signal }) {
  /** @type {import("../../api.js").Page<Api.Tenant>} */
  const first = await page("/v1/tenants", { signal });
  return [
    heading("Tenants", "Your customers. None can see another's things.", primary("New tenant", create)),
    card(
      null,
      pagedTable(
        first,
        [
          ["Tenant", ({ name }) => link(path`/tenants/${name}`, name, "name")],
          ["State", state],
          ["Domains", ({ domains }) => [domains.slice(0, 5).join(", "), domains.length > 5 && " and more"], "wide"],
          ["", ({ name }) => rowButton("Act as", name, () => visit(name)), "end"],
        ],
        empty("No tenants yet", "Create one, then act as it to make its first token."),
      ),
    ),
  ];
}

/** @type {Page} */
export async function tenantDetails({ name, signal }) {
  const target = path`/v1/tenants/${name}`;
  /** @type {Api.TenantStatus} */
  const status = await get(target, { signal });
  const { quotas, suspended, allow_private, ports } = status.tenant.settings;
  /** @param {object} json */
  const change = (json) => call("PATCH", target, { json }).then(refresh);
  const edit = () =>
    ask(`Limits of ${name}`, {
      fields: [
        div(
          "fields",
          QUOTAS.map(([key, label]) =>
            input(key.endsWith("_mb") ? `${label}, MiB` : label, key, {
              type: "number",
              min: 0,
              value: quotas[key],
              placeholder: "No limit",
            }),
          ),
        ),
        input("Private addresses that its origins may have", "private", {
          value: allow_private.join(" "),
          placeholder: "10.1.0.0/16:8080",
        }),
        input("Ports for its TCP services", "ports", { value: ports.join(" "), placeholder: "2222" }),
      ],
      action: "Save",
      run: (values) =>
        change({
          quotas: Object.fromEntries(QUOTAS.map(([key]) => [key, values.number(key)])),
          allow_private: values.list("private"),
          ports: values.list("ports"),
        }),
    });
  const suspend = () =>
    confirm("Suspend", name, "Its sites answer 403, and it can only read, purge and delete.", () =>
      change({ suspended: true }),
    );
  return [
    heading(
      name,
      [state(status.tenant), " ", status.tenant.domains.join(", ")],
      removal("Delete", name, "Its users, tokens and plugins go with it. It must have no sites.", target, () =>
        go("/tenants"),
      ),
      suspended ? button("Resume", () => change({ suspended: false })) : button("Suspend", suspend),
      primary("Act as this tenant", () => visit(name)),
    ),
    card("Quotas", quotaTable(status), button("Edit limits", edit)),
  ];
}
