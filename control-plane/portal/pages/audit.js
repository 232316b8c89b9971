import { page } from "../api.js";
import { moment } from "../format.js";
import { pagedTable } from "../table.js";
import { card, empty, heading, sentence } from "../widgets.js";

/** @type {import("../navigation.js").Page} */
export async function audit({ signal }) {
  /** @type {import("../api.js").Page<Api.AuditEntry>} */
  const first = await page("/v1/audit", { signal });
  return [
    heading("Audit log", "Every change, the newest first."),
    card(
      null,
      pagedTable(
        first,
        [
          ["Time", ({ time }) => moment(time)],
          ["Change", ({ what }) => sentence(what), "wide"],
          ["By", ({ by }) => by],
          ["Address", ({ address }) => address],
        ],
        empty("Nothing has been changed yet"),
      ),
    ),
  ];
}
