// A chart of series over time. The pointer or the arrow keys choose a point, whose values the legend then shows.

import { div, h, span, svg, update } from "./dom.js";
import * as format from "./format.js";
import { card } from "./widgets.js";

/** @typedef {{name: string, color: string, value: (point: Api.Figures) => number | null | undefined}} Series */

const SIDE = 1000;

/** The least round number that is no lower, and whose half is round too. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((factor) => factor * unit >= value) ?? 10);
}

/** Paths for a line and the area below it. A missing value leaves a gap. @type {(values: (number | null)[], top: number) => string[]} */
function paths(values, top) {
  /** @type {number[][][]} */
  const runs = [[]];
  values.forEach((value, index) => {
    if (value === null) runs.push([]);
    else runs.at(-1)?.push([(index / Math.max(1, values.length - 1)) * SIDE, SIDE * (1 - value / top)].map(Math.round));
  });
  const drawn = runs.filter((run) => run.length);
  return [
    drawn.map((run) => `M${run.join("L")}h0`).join(""),
    drawn.map((run) => `M${run[0][0]},${SIDE}L${run.join("L")}V${SIDE}Z`).join(""),
  ];
}

/** @param {number} step */
const timeFormat = (step) =>
  step < 60 ? format.clock : step < 3600 ? format.minute : step < 86_400 ? format.hour : format.day;

/**
 * @param {string} title
 * @param {Series[]} series
 * @param {{unit: format.Format, least: number, perStep?: boolean}} scale `least` is the lowest that the axis ends at.
 */
export function chart(title, series, { unit, least, perStep }) {
  /** @type {Api.Figures[]} */
  let points = [];
  let step = 1;
  /** @type {number | null} */
  let chosen = null;
  const [legend, levels, times, caption, cursor] = [
    div("legend"),
    div("levels"),
    div("times"),
    span("caption"),
    div("cursor"),
  ];
  const drawing = svg("svg", { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", "aria-hidden": "true" });

  /** @param {number | null} index */
  function choose(index) {
    chosen = index === null ? null : Math.max(0, Math.min(points.length - 1, index));
    const point = chosen === null ? undefined : points[chosen];
    const unitOfTime = { 1: "second", 60: "minute", 3600: "hour" }[step] ?? "day";
    cursor.hidden = !point;
    cursor.style.left = `${((chosen ?? 0) / Math.max(1, points.length - 1)) * 100}%`;
    update(caption, point ? timeFormat(step)(point.time) : perStep && `per ${unitOfTime}`);
    update(
      legend,
      series.map(({ name, color, value }) => span(color, name, point && h("b", {}, format.maybe(value(point), unit)))),
    );
  }

  /** @type {HTMLElement} */
  const plot = h(
    "div",
    {
      class: "plot",
      tabindex: 0,
      role: "group",
      "aria-label": `Chart: ${title}. The arrow keys read its values.`,
      onpointermove: (/** @type {PointerEvent} */ event) => {
        const { left, width } = plot.getBoundingClientRect();
        choose(Math.round(((event.clientX - left) / width) * (points.length - 1)));
      },
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (move) choose((chosen ?? points.length) + move);
      },
      onpointerleave: () => choose(null),
      onblur: () => choose(null),
    },
    drawing,
    cursor,
  );

  /** @type {(fresh: Api.Figures[], seconds: number) => void} */
  function draw(fresh, seconds) {
    [points, step] = [fresh, seconds];
    const values = series.map(({ value }) => points.map((point) => value(point) ?? null));
    const top = ceiling(Math.max(least, ...values.flat().map(Number)));
    update(
      drawing,
      series.map(({ color }, index) => {
        const [line, area] = paths(values[index], top);
        return svg(
          "g",
          { class: color },
          svg("path", { class: "area", d: area }),
          svg("path", { class: "line", d: line }),
        );
      }),
    );
    update(
      levels,
      [top, top / 2, 0].map((level) => span("", unit(level))),
    );
    const marks = [points[0], points[points.length >> 1], points.at(-1)];
    update(
      times,
      marks.map((point) => point && span("", timeFormat(step)(point.time))),
    );
    choose(chosen);
  }

  return { element: card(title, div("chart", levels, plot, times, legend), caption), draw };
}
