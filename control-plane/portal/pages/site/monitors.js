import { div, h } from "../../dom.js";
import { bitrate, compact, count, maybe, microseconds, percent, ratio } from "../../format.js";
import { live } from "../../live.js";
import { table } from "../../table.js";
import { aside, badge, card, empty, link } from "../../widgets.js";
import { HOUR, period } from "./period.js";

/** @typedef {import("../../table.js").Column<Api.Runs>} Column */

/** @type {(title: string, key: keyof Api.Measures, unit?: import("../../format.js").Format) => Column} */
const mean = (title, key, unit = microseconds) => [
  title,
  ({ sums, runs, failures }) => maybe(ratio(sums[key], runs - failures), unit),
  "end",
];

/** @type {Column[]} */
const COMMON = [
  ["PoP", ({ pop }) => pop, "name"],
  ["Last run", ({ last }) => (last.problem ? [badge("bad", "Failed"), aside(last.problem)] : badge("good", "Passed"))],
  ["Availability", ({ runs, failures }) => maybe(ratio(runs - failures, runs), percent), "end"],
  ["Runs", ({ runs }) => count(runs), "end"],
];
const FETCH = [
  mean("DNS", "dns"),
  mean("Connect", "connect"),
  mean("TLS", "tls"),
  mean("First byte", "first_byte"),
  mean("Total", "total"),
];
const STREAM = [
  mean("Start-up", "startup"),
  mean("Stalls a run", "stalls", compact),
  mean("Stalled a run", "stalled"),
  mean("Effective bitrate", "bits_per_second", bitrate),
];

/** @type {import("./frame.js").Tab} */
export async function monitors(view) {
  const { spec } = view.live;
  const declared = Object.entries(spec.monitors ?? {});
  if (!declared.length) {
    const example = h("pre", {}, `[monitors.home]\nurl = "https://${spec.hosts[0]}/"\nevery_seconds = 60`);
    const advice = "A monitor fetches a URL from several PoPs, and alerts you when it fails. Add one like this:";
    return card(
      null,
      empty("No monitors yet", advice, example, link(`${view.home}/editor`, "Open the configuration", "button")),
    );
  }
  const { picker, load } = period(view, HOUR);
  const render = async () => {
    const report = await load();
    return declared.map(([name, { url }]) => {
      const runs = report.monitors.filter(({ monitor }) => monitor === name);
      const columns = [...COMMON, ...(runs.some(({ sums }) => sums.bits_per_second > 0) ? STREAM : FETCH)];
      return card(name, table(runs, columns, empty("It has not run in this period")), aside(url));
    });
  };
  return [
    div("spread", picker, aside("Times are means of the runs that passed.")),
    await live(view.signal, 5000, render),
  ];
}
