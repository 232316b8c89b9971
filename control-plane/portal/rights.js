// What the token may do. The API decides; this only keeps the portal from offering what would be refused.

import { actingAs, get } from "./api.js";

/** @type {Api.Token} */
export let token;

export async function identify() {
  token = (await get("/v1/whoami")).token;
}

export const tenant = () => actingAs() ?? token.tenant;

/** @param {Api.AccessRole} role */
export function may(role) {
  const ranks = ["operator", "owner", "deployer"];
  const own = token.rights.role;
  return own === role || (ranks.includes(own) && !ranks.slice(0, ranks.indexOf(own)).includes(role));
}

/** For what a token that is limited to some sites cannot do. @param {Api.AccessRole} role */
export const mayAll = (role) => may(role) && !token.rights.sites;
