// Which page is at which address, and who is offered it.

import { alerts } from "./pages/alerts.js";
import { audit } from "./pages/audit.js";
import { bucket, buckets } from "./pages/buckets.js";
import { domains } from "./pages/domains.js";
import { networks } from "./pages/fleet/networks.js";
import { nodes } from "./pages/fleet/nodes.js";
import { rollouts } from "./pages/fleet/rollouts.js";
import { tenantDetails, tenants } from "./pages/fleet/tenants.js";
import { newSite } from "./pages/new-site.js";
import { site } from "./pages/site/frame.js";
import { purgeAny } from "./pages/site/purge.js";
import { sites } from "./pages/sites.js";
import { tableRows, tables } from "./pages/tables.js";
import { tokens } from "./pages/tokens.js";
import { usage } from "./pages/usage.js";
import { zone, zones } from "./pages/zones.js";
import { may, mayAll } from "./rights.js";

/** @import {Page} from "./navigation.js" */
/** `list` is at /PATH, and `item` at /PATH/NAME. @typedef {{path: string, title?: string, group?: string, list: Page, item?: Page}} Section */

/** The sections that the token may open. Those with a title are in the menu. @returns {Section[]} */
export function sections() {
  /** @type {[boolean, Section][]} */
  const all = [
    [may("viewer"), { group: "Delivery", path: "sites", title: "Sites", list: sites, item: site }],
    [!may("viewer"), { group: "Delivery", path: "purge", title: "Purge", list: purgeAny }],
    [may("deployer"), { path: "new-site", list: newSite }],
    [may("viewer"), { group: "Delivery", path: "domains", title: "Domains", list: domains }],
    [mayAll("viewer"), { group: "Delivery", path: "zones", title: "DNS zones", list: zones, item: zone }],
    [mayAll("viewer"), { group: "Data", path: "buckets", title: "Buckets", list: buckets, item: bucket }],
    [mayAll("viewer"), { group: "Data", path: "tables", title: "Tables", list: tables, item: tableRows }],
    [may("viewer"), { group: "Account", path: "alerts", title: "Alerts", list: alerts }],
    [mayAll("viewer"), { group: "Account", path: "usage", title: "Usage", list: usage }],
    [mayAll("owner"), { group: "Account", path: "tokens", title: "Tokens", list: tokens }],
    [mayAll("owner"), { group: "Account", path: "audit", title: "Audit log", list: audit }],
    [may("operator"), { group: "Operator", path: "fleet", title: "Fleet", list: nodes }],
    [may("operator"), { group: "Operator", path: "steering", title: "Steering", list: networks }],
    [may("operator"), { group: "Operator", path: "rollouts", title: "Rollouts", list: rollouts }],
    [may("operator"), { group: "Operator", path: "tenants", title: "Tenants", list: tenants, item: tenantDetails }],
  ];
  return all.filter(([isOffered]) => isOffered).map(([, section]) => section);
}
