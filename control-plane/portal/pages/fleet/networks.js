import { get } from "../../api.js";
import { compact, milliseconds, NONE, percent } from "../../format.js";
import { live } from "../../live.js";
import { table } from "../../table.js";
import { badge, bar, card, code, empty, heading } from "../../widgets.js";

/** @param {Api.SteeredNetwork[]} all */
function networkTable(all) {
  const most = Math.max(...all.map((network) => network.requests_per_second)) || 1;
  return table(
    all,
    [
      ["Network", ({ network }) => code(network)],
      ["Steered to", ({ pop }) => badge("info", pop)],
      [
        "Round trip",
        (network) => (network.milliseconds === null ? "By a rule" : milliseconds(network.milliseconds)),
        "end",
      ],
      ["Spilled", ({ spilled }) => (spilled ? percent(spilled) : NONE), "end"],
      ["", (network) => bar(network.requests_per_second / most), "graph"],
      ["Requests/s", (network) => compact(network.requests_per_second), "end"],
    ],
    empty("No networks yet", "They appear once edges have measured visitors and a DNS node has heard of them."),
  );
}

/** @type {import("../../navigation.js").Page} */
export const networks = async ({ signal }) => [
  heading("Steering", "Where DNS sends the busiest client networks. A busy PoP spills some of them to the next best."),
  await live(signal, 5000, async () => card(null, networkTable(await get("/v1/networks", { signal })))),
];
