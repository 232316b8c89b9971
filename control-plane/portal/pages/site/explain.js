import { call } from "../../api.js";
import { div, fill, h } from "../../dom.js";
import { microseconds } from "../../format.js";
import { form, input, textarea } from "../../forms.js";
import { table } from "../../table.js";
import { bar, card, statusBadge } from "../../widgets.js";

/** Each bar runs from the step before to its own. @param {Api.Step[]} steps */
function waterfall(steps) {
  const total = Math.max(1, ...steps.map((step) => step.microseconds));
  const nodes = [...new Set(steps.map(({ node }) => node))];
  const spans = steps.map((step, index) => ({
    ...step,
    from: Math.min(step.microseconds, steps[index - 1]?.microseconds ?? 0),
  }));
  return table(spans, [
    ["Node", ({ node }) => node],
    ["Step", ({ what }) => what, "wide"],
    [
      "Timeline",
      (step) =>
        bar((step.microseconds - step.from) / total, nodes.indexOf(step.node) % 2 ? "good" : "info", step.from / total),
      "graph waterfall",
    ],
    ["At", (step) => microseconds(step.microseconds), "end"],
  ]);
}

/** @param {string} line */
function header(line) {
  const colon = line.indexOf(":");
  if (colon < 1) throw new Error(`write a header as name: value, unlike "${line}"`);
  return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
}

/** @type {import("./frame.js").Tab} */
export async function explain({ live }) {
  const story = div("stack outcome");
  const more = div(
    "fields",
    textarea("Request headers", "headers", { rows: 2, placeholder: "accept: image/webp" }),
    input("Visitor's address", "from"),
    input("Edge", "edge", { hint: "The default is one that DNS names." }),
  );
  const asking = form({
    fields: [
      input("URL", "url", {
        type: "url",
        required: true,
        value: `https://${live.spec.hosts[0].replace("*", "www")}/`,
        hint: "It is fetched as a visitor would fetch it.",
      }),
      h("details", {}, h("summary", {}, "More options"), more),
    ],
    action: "Explain",
    run: async (values) => {
      const headers = Object.fromEntries(values.list("headers", /\s*\n\s*/).map(header));
      const json = {
        url: values.text("url"),
        headers,
        from: values.text("from") || null,
        edge: values.text("edge") || null,
      };
      /** @type {Api.Explanation} */
      const answer = await call("POST", "/v1/explanations", { json });
      fill(
        story,
        card("What happened", waterfall(answer.steps)),
        card("Response", h("pre", {}, answer.headers.join("\n")), statusBadge(answer.status)),
      );
    },
  });
  return [card("The story of one request", asking), story];
}
