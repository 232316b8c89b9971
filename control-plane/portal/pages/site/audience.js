import { div } from "../../dom.js";
import { count } from "../../format.js";
import { live } from "../../live.js";
import { table } from "../../table.js";
import { aside, bar, card, empty } from "../../widgets.js";
import { HOUR, period } from "./period.js";

const regions = new Intl.DisplayNames("en", { type: "region" });

/** @param {string} code */
const country = (code) => (/^[A-Z]{2}$/i.test(code) && regions.of(code.toUpperCase())) || code;

/** @type {(title: string, column: string, ranked: Api.Ranked[], advice: string, label?: (name: string) => string) => HTMLElement} */
const ranking = (title, column, ranked, advice, label = String) =>
  card(
    title,
    table(
      ranked,
      [
        [column, ({ name }) => label(name), "wide"],
        ["", (item) => bar(item.count / ranked[0].count), "graph"],
        ["Requests", (item) => count(item.count), "end"],
      ],
      empty("Nothing in this period", advice),
    ),
  );

/** @type {import("./frame.js").Tab} */
export async function audience(view) {
  const { picker, load } = period(view, HOUR);
  const render = async () => {
    const { urls, countries, devices } = await load();
    const soon = "Visits show here within seconds.";
    return div(
      "columns",
      ranking("Top paths", "Path", urls, soon),
      div(
        "stack",
        ranking("Countries", "Country", countries, "Countries need a GeoIP database on the edges.", country),
        ranking("Devices", "Device", devices, soon),
      ),
    );
  };
  return [
    div("spread", picker, aside("A busy site's figures come from a sample.")),
    await live(view.signal, 5000, render),
  ];
}
