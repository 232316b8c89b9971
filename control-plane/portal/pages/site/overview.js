import { chart } from "../../chart.js";
import { div, span, update } from "../../dom.js";
import { bytes, compact, count, maybe, milliseconds, percent, plural, ratio } from "../../format.js";
import { poll } from "../../live.js";
import { stats } from "../../widgets.js";
import { LIVE, period } from "./period.js";

/** @type {(metric: string) => (figures: Api.Figures) => number} */
const counted = (metric) => (figures) => figures.counts[metric] ?? 0;
const [requests, hits, errors] = ["requests", "hits", "status_5xx"].map(counted);

/** @param {Api.Figures} figures */
const hitRatio = (figures) => ratio(hits(figures), requests(figures));

const makeCharts = () => [
  chart(
    "Traffic",
    [
      { name: "Requests", color: "blue", value: requests },
      { name: "To the origin", color: "violet", value: counted("origin_requests") },
    ],
    { unit: compact, least: 2, perStep: true },
  ),
  chart("Hit ratio", [{ name: "Served from the edge's cache", color: "green", value: hitRatio }], {
    unit: percent,
    least: 1,
  }),
  chart(
    "Latency",
    [
      { name: "Median", color: "blue", value: (point) => point.latency_ms?.p50 },
      { name: "90th percentile", color: "green", value: (point) => point.latency_ms?.p90 },
      { name: "99th", color: "violet", value: (point) => point.latency_ms?.p99 },
    ],
    { unit: milliseconds, least: 1 },
  ),
  chart(
    "Errors",
    [
      { name: "4xx", color: "amber", value: counted("status_4xx") },
      { name: "5xx", color: "red", value: errors },
      { name: "Plugin failures", color: "violet", value: counted("traps") },
    ],
    { unit: compact, least: 2, perStep: true },
  ),
];

/** @param {Api.Figures} total */
const totals = (total) =>
  stats([
    ["Requests", count(requests(total)), `${count(counted("origin_requests")(total))} to the origin`],
    ["Transfer", bytes(counted("bytes")(total)), "sent to visitors"],
    ["Hit ratio", maybe(hitRatio(total), percent), plural(hits(total), "hit")],
    [
      "Median latency",
      maybe(total.latency_ms?.p50, milliseconds),
      total.latency_ms && `99% within ${milliseconds(total.latency_ms.p99)}`,
    ],
    ["Server errors", maybe(ratio(errors(total), requests(total)), percent), plural(errors(total), "response")],
  ]);

/** @type {import("./frame.js").Tab} */
export async function overview(view) {
  const { seconds, picker, load } = period(view, LIVE);
  const [charts, summary, state] = [makeCharts(), div(""), span("muted")];
  const problem = await poll(view.signal, seconds === LIVE ? 400 : 30_000, async () => {
    const { points, step, total } = await load();
    // The counts of the second that has just ended may still be on their way.
    const settled =
      step === 1 && !points.at(-1)?.counts.requests ? points.slice(0, -1) : points.slice(step === 1 ? 1 : 0);
    for (const { draw } of charts) draw(settled, step);
    update(summary, totals(total));
    const quiet = "No requests in this period. They show here as they arrive.";
    update(state, requests(total) ? seconds === LIVE && span("pulse", "The last two minutes") : quiet);
  });
  return [
    div("spread", picker, state),
    problem,
    summary,
    div(
      "columns",
      charts.map(({ element }) => element),
    ),
  ];
}
