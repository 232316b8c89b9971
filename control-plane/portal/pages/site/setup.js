// The last step of a new site, and the way to delete one.

import { call } from "../../api.js";
import { div, fill, h } from "../../dom.js";
import { form } from "../../forms.js";
import { go } from "../../navigation.js";
import { removal } from "../../removal.js";
import { may, mayAll } from "../../rights.js";
import { table } from "../../table.js";
import { badge, card, link, sentence } from "../../widgets.js";

/** @type {Record<Api.Readiness, [import("../../widgets.js").Tone, string]>} */
const VERDICTS = { good: ["good", "Ready"], elsewhere: ["warn", "Not here yet"], bad: ["bad", "Not ready"] };

/** @param {Api.Finding[]} findings */
const findingTable = (findings) =>
  table(findings, [
    ["Check", ({ subject }) => sentence(subject)],
    ["PoP", ({ pop }) => pop],
    ["Result", ({ verdict }) => badge(...VERDICTS[verdict])],
    ["Detail", ({ detail }) => sentence(detail), "wide"],
  ]);

/** @type {import("./frame.js").Tab} */
export async function setup({ name, api, home }) {
  const findings = div("outcome");
  const check = async () =>
    fill(findings, card("Seen from each PoP", findingTable(await call("POST", `${api}/checks`))));
  const steps = [
    [
      link(`${home}/explain`, "Try a request"),
      ". The edges serve the site already, so this works before DNS is changed.",
    ],
    [
      "Point the hosts at the fleet. Host their ",
      mayAll("viewer") ? link("/zones", "zone") : "zone",
      " here, or add a CNAME to the name that your operator gives you.",
    ],
    ["See that each host has a ", link(`${home}/certificates`, "certificate"), "."],
    ["Watch the ", link(home, "traffic"), " arrive."],
  ];
  const effect = "Its versions, certificates and cache go with it, and its hosts are no longer served.";
  return [
    card("Go live", [
      h(
        "ol",
        {},
        steps.map((step) => h("li", {}, step)),
      ),
      form({ action: "Check origins, DNS and certificates", run: check }),
    ]),
    findings,
    may("owner") &&
      card(
        "Delete this site",
        h("p", { class: "muted" }, effect),
        removal("Delete", name, effect, api, () => go("/sites")),
      ),
  ];
}
