import { download, get, path } from "../api.js";
import { bytes, compact, count, milliseconds } from "../format.js";
import { checkbox, form, input } from "../forms.js";
import { go } from "../navigation.js";
import { may, tenant } from "../rights.js";
import { table } from "../table.js";
import { aside, button, card, empty, heading, stats } from "../widgets.js";
import { quotaTable } from "./quotas.js";

/** @type {[Exclude<keyof Api.UsageRow, "month" | "tenant" | "site">, string, import("../format.js").Format][]} */
const MEASURES = [
  ["requests", "Requests", count],
  ["bytes", "Transfer", bytes],
  ["plugin_cpu_ms", "Plugin CPU", milliseconds],
  ["storage_mib_hours", "MiB-hours stored", compact],
  ["dns_queries", "DNS queries", count],
  ["tcp_connections", "TCP connections", count],
  ["tcp_bytes", "TCP transfer", bytes],
];

/** @type {import("../navigation.js").Page} */
export async function usage({ here, query: asked, signal }) {
  const query = { month: asked.get("month") ?? new Date().toISOString().slice(0, 7), all: asked.has("all") };
  /** @type {[Api.UsageRow[], Api.TenantStatus]} */
  const [rows, status] = await Promise.all([
    get("/v1/usage", { query, signal }),
    get(path`/v1/tenants/${tenant()}`, { signal }),
  ]);
  /** @type {import("../table.js").Column<Api.UsageRow>[]} */
  const columns = MEASURES.map(([key, title, unit]) => [title, (row) => unit(row[key]), "end"]);
  const save = () => download(`usage-${query.month}.csv`, "/v1/usage", { query: { ...query, csv: true } });
  return [
    heading("Usage", "By calendar month, in UTC.", button("Download CSV", save)),
    form({
      inline: true,
      fields: [
        input("Month", "month", { type: "month", required: true, value: query.month }),
        may("operator") && checkbox("All tenants", "all", { checked: query.all }),
      ],
      action: "Show",
      tone: "",
      run: (values) => go(here, { month: values.text("month"), all: values.text("all") }),
    }),
    stats(
      MEASURES.slice(0, 5).map(([key, title, unit]) => [title, unit(rows.reduce((sum, row) => sum + row[key], 0))]),
    ),
    card(
      null,
      table(
        rows,
        [["Site", (row) => [row.site ?? "Zones and data", query.all && aside(row.tenant)], "name"], ...columns],
        empty("Nothing was used in this month"),
      ),
    ),
    card("Quotas", quotaTable(status)),
  ];
}
