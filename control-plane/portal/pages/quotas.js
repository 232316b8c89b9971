// A tenant's quotas, and how much of them it uses.

import { bytes, count, maybe } from "../format.js";
import { table } from "../table.js";
import { gauge } from "../widgets.js";

/** @type {[key: keyof Api.Quotas, label: string, used?: Exclude<keyof Api.TenantStatus, "tenant">][]} */
export const QUOTAS = [
  ["sites", "Sites", "sites"],
  ["plugins", "Plugins", "plugins"],
  ["storage_mb", "Uploaded plugins", "storage_bytes"],
  ["data_mb", "Stored data", "data_bytes"],
  ["transfer_mb", "Transfer in a month", "transfer_bytes"],
  ["requests_per_second", "Requests a second on an edge"],
  ["purges_per_minute", "Purges a minute"],
  ["zones", "Zones"],
  ["zone_records", "Records in a zone"],
  ["partitions", "Partitions"],
];

/** @param {Api.TenantStatus} status */
export function quotaTable(status) {
  const rows = QUOTAS.map(([key, label, counter]) => {
    const [quota, isSize] = [status.tenant.settings.quotas[key], key.endsWith("_mb")];
    const limit = quota === null ? null : quota * (isSize ? 2 ** 20 : 1);
    const shown = quota === null ? "No limit" : `${count(quota)}${isSize ? " MiB" : ""}`;
    return { label, limit, shown, used: counter && status[counter], unit: isSize ? bytes : count };
  });
  return table(rows, [
    ["Quota", ({ label }) => label],
    ["", ({ used, limit }) => used !== undefined && limit !== null && gauge(limit ? used / limit : 1), "graph"],
    ["Used", ({ used, unit }) => maybe(used, unit), "end"],
    ["Limit", ({ shown }) => shown, "end"],
  ]);
}
