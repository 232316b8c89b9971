import { call, get } from "../../api.js";
import { ask } from "../../dialogs.js";
import { div } from "../../dom.js";
import { clock, count, microseconds } from "../../format.js";
import { input, NAME, select } from "../../forms.js";
import { live } from "../../live.js";
import { refresh } from "../../navigation.js";
import { may } from "../../rights.js";
import { withHandler, withPlugin, withRoutePlugins } from "../../site-text.js";
import { table } from "../../table.js";
import { aside, card, code, empty, notice, primary } from "../../widgets.js";
import { review } from "./deploy.js";
import { levelBadge } from "./logs.js";
import { HOUR, period } from "./period.js";

/** @param {File} file */
async function store(file) {
  const body = await file.arrayBuffer();
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", body));
  const digest = Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("");
  await call("PUT", `/v1/plugins/${digest}`, { body, headers: { "content-type": "application/wasm" } });
  return digest;
}

/** @param {import("./frame.js").SiteView} view */
function upload({ name: site, api, live: { spec, number } }) {
  const onRoutes = spec.routes.map(({ path }, index) => [String(index), `As a filter or transform on ${path}`]);
  const path = input("Handler's path", "path", { placeholder: "/api/*" });
  const use = select("Use it", "use", [
    ...onRoutes,
    ["handler", "As the handler of a new path"],
    ["same", "Where a plugin of this name is used already"],
  ]);
  const showPath = () => {
    path.hidden = use.querySelector("select")?.value !== "handler";
  };
  use.addEventListener("change", showPath);
  showPath();
  ask("Upload a plugin", {
    fields: [
      input("Component", "file", {
        type: "file",
        accept: ".wasm",
        required: true,
        hint: "A .wasm file, as selvedge plugin build makes it.",
      }),
      input("Name", "name", {
        ...NAME,
        hint: "A name that the site has already gets the new component, and keeps its settings.",
      }),
      use,
      path,
    ],
    action: "Upload and review",
    run: async (values) => {
      const [name, choice] = [values.text("name").toLowerCase(), values.text("use")];
      const [digest, current] = await Promise.all([store(values.file("file")), get(`${api}/text`)]);
      const [index, text] = [Number(choice), withPlugin(current.text, name, digest)];
      let routed = text;
      if (choice === "handler") routed = withHandler(text, values.text("path"), name);
      else if (choice !== "same")
        routed = withRoutePlugins(text, index, [...new Set([...spec.routes[index].plugins, name])]);
      await review(site, { text: routed, version: number }, refresh);
    },
  });
}

/** @type {(spec: Api.SiteSpec, activity: Api.PluginActivity, cpu: Api.Ranked[]) => import("../../dom.js").Child} */
function pluginTable(spec, { counters }, cpu) {
  /** @param {string} name */
  const routes = (name) =>
    spec.routes.filter((route) => [route.handler, route.aggregator, ...route.plugins].includes(name));
  return table(
    Object.keys(spec.plugins ?? {}),
    [
      ["Plugin", (name) => [name, aside(spec.plugins[name].wasm.slice(0, 12))], "name"],
      ["Routes", (name) => routes(name).map(({ path }) => div("", code(path))), "wide"],
      [
        "Counters",
        (name) =>
          Object.entries(counters[name] ?? {}).map(([counter, amount]) => div("", `${counter}: ${count(amount)}`)),
      ],
      ["CPU time", (name) => microseconds((cpu.find((item) => item.name === name)?.count ?? 0) / 1000), "end"],
    ],
    empty("No plugins yet", "A plugin is your own WebAssembly, run on every edge. Start one with selvedge plugin new."),
  );
}

/** @param {Api.LogLine[]} log */
const logTable = (log) =>
  table(
    log.slice(-100).reverse(),
    [
      ["Time", (line) => clock(line.milliseconds / 1000)],
      ["Level", levelBadge],
      ["Plugin", (line) => line.plugin],
      ["Message", (line) => code(line.message), "wide"],
      ["Node", (line) => line.node],
    ],
    empty("Nothing has been logged", "What plugins log, and why they fail, shows here."),
  );

/** @type {import("./frame.js").Tab} */
export async function plugins(view) {
  const { picker, load } = period(view, HOUR);
  const render = async () => {
    /** @type {[Api.PluginActivity, Api.SiteReport]} */
    const [activity, report] = await Promise.all([get(`${view.api}/plugin-activity`, { signal: view.signal }), load()]);
    return [
      card(null, pluginTable(view.live.spec, activity, report.plugins)),
      card("Newest log lines", logTable(activity.log)),
      activity.unreachable.length > 0 &&
        notice("warn", `These nodes did not answer: ${activity.unreachable.join(", ")}`),
    ];
  };
  return [
    div("spread", picker, may("deployer") && primary("Upload a plugin", () => upload(view))),
    await live(view.signal, 3000, render),
  ];
}
