// Choosing the period of a report.

import { get } from "../../api.js";
import { choices } from "../../widgets.js";

export const LIVE = 120;
export const HOUR = 3600;
export const DAY = 86_400;

/** @type {[number, string][]} */
const PERIODS = [
  [LIVE, "Live"],
  [HOUR, "1 hour"],
  [6 * HOUR, "6 hours"],
  [DAY, "24 hours"],
  [7 * DAY, "7 days"],
  [30 * DAY, "30 days"],
];

/**
 * @param {import("./frame.js").SiteView} view
 * @param {number} shortest It is also the default.
 */
export function period({ api, here, query, signal }, shortest) {
  const offered = PERIODS.filter(([seconds]) => seconds >= shortest);
  const [seconds] = offered.find(([seconds]) => String(seconds) === query.get("seconds")) ?? offered[0];
  return {
    seconds,
    picker: choices(
      "Period",
      "segments",
      offered.map(([own, text]) => [`${here}?seconds=${own}`, text, own === seconds]),
    ),
    /** @returns {Promise<Api.SiteReport>} */
    load: () => get(`${api}/report`, { query: { seconds }, signal }),
  };
}
