import { call, download, page, path } from "../api.js";
import { ask, confirm } from "../dialogs.js";
import { div, span } from "../dom.js";
import { input, textarea } from "../forms.js";
import { refresh } from "../navigation.js";
import { mayAll } from "../rights.js";
import { pagedTable } from "../table.js";
import { button, card, code, empty, heading, primary, rowButton } from "../widgets.js";
import { datasetList, datasetSize, prefixFilter } from "./datasets.js";

export const tables = datasetList("table", "Tables", "Rows that your plugins read and write.");

/** @param {string | {base64: string}} value */
function preview(value) {
  const text = typeof value === "string" ? value : `base64:${value.base64}`;
  return code(text.length > 300 ? `${text.slice(0, 300)}…` : text);
}

/** @type {import("../navigation.js").Page} */
export async function tableRows(view) {
  const { name, signal } = view;
  const [target, prefix] = [path`/v1/tables/${name}`, view.query.get("prefix")];
  /** @type {[string, import("../api.js").Page<Api.Row>]} */
  const [size, first] = await Promise.all([
    datasetSize(target, "row", signal),
    page(`${target}/rows`, { query: { prefix }, signal }),
  ]);
  /** @param {Partial<Api.RowChange>} change */
  const write = async (change) => {
    const [{ applied, problem }] = await call("POST", `${target}/changes`, { json: [change] });
    if (!applied) throw new Error(problem ?? "the row was not changed");
    refresh();
  };
  const setValue = () =>
    ask("Set a value", {
      fields: [
        input("Key", "key", { required: true }),
        input("Column", "column", { required: true }),
        textarea("Value", "value"),
      ],
      action: "Save",
      run: (values) => write({ key: values.text("key"), set: { [values.text("column")]: values.get("value") } }),
    });
  /** @param {Api.Row} row */
  const remove = ({ key }) =>
    rowButton("Delete", key, () =>
      confirm("Delete", key, "The row goes, with all its versions.", () => write({ key, clear: true })),
    );
  return [
    heading(
      name,
      size,
      button("Download CSV", () => download(`${name}.csv`, `${target}/file`, { query: { format: "csv" } })),
      mayAll("deployer") && primary("Set a value", setValue),
    ),
    prefixFilter("Keys that start with", view),
    card(
      null,
      pagedTable(
        first,
        [
          ["Key", ({ key }) => key, "name"],
          [
            "Values",
            ({ cells }) =>
              Object.entries(cells).map(([column, value]) => div("", span("muted", `${column} `), preview(value))),
            "wide",
          ],
          ["", (row) => mayAll("deployer") && remove(row), "end"],
        ],
        prefix
          ? empty("No rows match")
          : empty("This table is empty", "Set a value here, or import a file with selvedge table import."),
      ),
    ),
  ];
}
