import { get, records, request } from "../../api.js";
import { div, fill, h, span } from "../../dom.js";
import { bytes, clock, microseconds, plural } from "../../format.js";
import { checkbox, form, input, select } from "../../forms.js";
import { go, refresh } from "../../navigation.js";
import { frame, row } from "../../table.js";
import { aside, badge, button, card, code, empty, failure, notice, statusBadge } from "../../widgets.js";

const KEPT = 300;
// A field named `contains` would hide the method of its form, so that filter is `text` here.
const FILTERS = ["kind", "status", "cache", "path", "client", "node", "text"];

/** @param {Api.LogLine} line */
export const levelBadge = ({ level }) =>
  badge(level === "error" ? "bad" : level === "warning" ? "warn" : "plain", level);

/** @param {Api.LogRecord} line */
function describe(line) {
  if (line.kind === "dropped") return aside(`${plural(line.lines, "line")} came too fast to be shown.`);
  if (line.kind === "plugin") return [code(line.message), aside(`Plugin ${line.plugin}`)];
  return [
    code(`${line.method} ${line.target}`),
    aside([line.client, line.country, line.user_agent].filter(Boolean).join(" · ")),
  ];
}

/** @type {import("../../table.js").Column<Api.LogRecord>[]} */
const COLUMNS = [
  ["Time", (line) => line.kind !== "dropped" && clock(line.milliseconds / 1000)],
  [
    "Status",
    (line) => (line.kind === "access" ? statusBadge(line.status) : line.kind === "plugin" && levelBadge(line)),
  ],
  ["Request or message", describe, "wide"],
  ["Cache", (line) => line.kind === "access" && line.cache],
  ["Node", (line) => line.node],
  ["Size", (line) => line.kind === "access" && bytes(line.bytes), "end"],
  ["Latency", (line) => line.kind === "access" && microseconds(line.microseconds), "end"],
];

/** @param {import("./frame.js").SiteView} view */
function filters({ here, query }) {
  const element = form({
    inline: true,
    fields: [
      select(
        "Kind",
        "kind",
        [
          ["", "All"],
          ["access", "Requests"],
          ["plugin", "Plugins"],
        ],
        query.get("kind"),
      ),
      input("Status", "status", {
        value: query.get("status"),
        placeholder: "5xx",
        size: 4,
        pattern: "[1-5][0-9xX]{0,2}",
      }),
      select("Cache", "cache", [["", "All"], "hit", "miss", "pass"], query.get("cache")),
      input("Path", "path", { value: query.get("path"), placeholder: "/api/", size: 10 }),
      input("Client", "client", { value: query.get("client"), size: 10 }),
      input("Node", "node", { value: query.get("node"), size: 6 }),
      input("Contains", "text", { value: query.get("text"), size: 10 }),
      checkbox("Follow", "follow", { checked: query.has("follow"), onchange: () => element.requestSubmit() }),
    ],
    action: "Filter",
    tone: "",
    run: (values) => go(here, Object.fromEntries([...FILTERS, "follow"].map((name) => [name, values.text(name)]))),
  });
  return element;
}

/** @type {import("./frame.js").Tab} */
export async function logs(view) {
  const { api, signal } = view;
  const query = Object.fromEntries(FILTERS.map((name) => [name === "text" ? "contains" : name, view.query.get(name)]));
  const [body, state] = [h("tbody"), div("outcome")];
  const none = empty("No lines", "Nodes remember only their newest lines. Turn on Follow to see each as it comes.");
  /** @param {Api.LogRecord[]} lines */
  const add = (lines) => {
    body.prepend(
      ...lines
        .slice(-KEPT)
        .reverse()
        .map((line) => row(line, COLUMNS)),
    );
    while (body.children.length > KEPT) body.lastChild?.remove();
    none.hidden = body.hasChildNodes();
  };
  /** @param {unknown} [error] */
  const stopped = (error) => {
    const why = error instanceof Error ? `: ${error.message}` : ".";
    fill(
      state,
      notice("warn", div("spread", `Following has stopped${why}`, button("Resume", refresh, { class: "small" }))),
    );
  };
  const follow = async () => {
    const response = await request("GET", `${api}/logs/stream`, { query, signal });
    fill(state, span("pulse muted", "Following, with the newest first"));
    for await (const lines of records(response)) add(lines);
  };
  try {
    add(await get(`${api}/logs`, { query, signal }));
    if (view.query.has("follow")) follow().then(stopped, stopped);
  } catch (error) {
    // The filters stay, so that a wrong one can be corrected.
    return [filters(view), failure(error)];
  }
  return [filters(view), state, card(null, [frame(COLUMNS, body), none])];
}
