import { call, get, path } from "../api.js";
import { showSecret } from "../dialogs.js";
import { div, h } from "../dom.js";
import { maybe, moment } from "../format.js";
import { checkbox, form, input } from "../forms.js";
import { live } from "../live.js";
import { mayAll } from "../rights.js";
import { table } from "../table.js";
import { aside, badge, card, done, empty, heading, link } from "../widgets.js";

/** @type {Record<Api.AlertKind, string>} */
const KINDS = {
  "error-rate": "Errors",
  origin: "Origin health",
  monitor: "Monitors",
  certificate: "Certificates",
  quota: "Quotas",
  node: "Nodes",
};

/** @type {["error_percent" | "quota_percent" | "certificate_days" | "quiet_seconds", string, string][]} */
const THRESHOLDS = [
  ["error_percent", "Error rate", "Percent of a minute's responses."],
  ["quota_percent", "Quota used", "Percent of the transfer or the data."],
  ["certificate_days", "Certificate expiry", "Days before it expires."],
  ["quiet_seconds", "Quiet time", "Seconds until an alert ends."],
];

/** @param {Api.AlertSettings} settings */
const settingsForm = (settings) =>
  form({
    fields: [
      input("Webhook", "webhook", {
        type: "url",
        value: settings.webhook,
        placeholder: "https://example.com/alerts",
        hint: "It gets a signed POST when an alert begins, and another when it ends.",
      }),
      div(
        "fields",
        THRESHOLDS.map(([key, label, hint]) =>
          input(label, key, { type: "number", min: 0, value: settings[key], hint }),
        ),
      ),
      h(
        "fieldset",
        {},
        h("legend", {}, "Alert on"),
        Object.entries(KINDS).map(([kind, label]) =>
          checkbox(label, kind, { checked: !settings.muted.some((muted) => muted === kind) }),
        ),
      ),
    ],
    action: "Save",
    run: async (values) => {
      const json = {
        webhook: values.text("webhook") || null,
        muted: Object.keys(KINDS).filter((kind) => !values.has(kind)),
        ...Object.fromEntries(THRESHOLDS.map(([key]) => [key, values.number(key)])),
      };
      const { secret } = await call("PATCH", "/v1/alert-settings", { json });
      if (secret) showSecret("The webhook's signing secret", secret);
      else done("Saved.");
    },
  });

/** @param {Api.Alert[]} all */
const alertTable = (all) =>
  table(
    all,
    [
      ["State", ({ ended }) => (ended ? badge("plain", "Ended") : badge("bad", "Active"))],
      ["Alert", ({ message, problem }) => [message, problem && aside(`The webhook was not told: ${problem}`)], "wide"],
      ["Site", ({ site }) => site && link(path`/sites/${site}`, site)],
      ["Began", ({ began }) => moment(began)],
      ["Ended", ({ ended }) => maybe(ended, moment)],
    ],
    empty("All is well", "Alerts on errors, origins, monitors, certificates and quotas appear here."),
  );

/** @type {import("../navigation.js").Page} */
export const alerts = async ({ signal }) => [
  heading("Alerts", "What needs attention now, and what did."),
  await live(signal, 5000, async () => card(null, alertTable(await get("/v1/alerts", { signal })))),
  mayAll("owner") && card("Settings", settingsForm(await get("/v1/alert-settings", { signal }))),
];
