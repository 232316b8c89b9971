import { call, download, page, path } from "../api.js";
import { ask } from "../dialogs.js";
import { bytes, moment } from "../format.js";
import { checkbox, input } from "../forms.js";
import { refresh } from "../navigation.js";
import { removal } from "../removal.js";
import { mayAll } from "../rights.js";
import { pagedTable } from "../table.js";
import { card, empty, heading, primary, rowButton } from "../widgets.js";
import { datasetList, datasetSize, prefixFilter } from "./datasets.js";

export const buckets = datasetList("bucket", "Buckets", "Files that your sites serve with no origin.");

/** @type {import("../navigation.js").Page} */
export async function bucket(view) {
  const { name, signal } = view;
  const [target, prefix] = [path`/v1/buckets/${name}`, view.query.get("prefix")];
  /** @type {[string, import("../api.js").Page<Api.ObjectInfo>]} */
  const [size, first] = await Promise.all([
    datasetSize(target, "object", signal),
    page(`${target}/objects`, { query: { prefix }, signal }),
  ]);
  /** @param {string} object */
  const at = (object) => target + path`/objects/${object}`;
  const upload = () =>
    ask("Upload a file", {
      fields: [
        input("File", "file", { type: "file", required: true }),
        input("Name", "name", { hint: "Such as images/logo.png. The default is the file's own." }),
        checkbox("Replace an object of the same name", "replace"),
      ],
      action: "Upload",
      run: async (values) => {
        const body = values.file("file");
        await call("PUT", at(values.text("name") || body.name), {
          body,
          headers: values.has("replace") ? {} : { "if-none-match": "*" },
        });
        refresh();
      },
    });
  /** @param {Api.ObjectInfo} object */
  const buttons = ({ name }) => [
    rowButton("Download", name, () => download(name.slice(name.lastIndexOf("/") + 1), at(name))),
    mayAll("deployer") && removal("Delete", name, "Sites stop serving it at once.", at(name)),
  ];
  return [
    heading(name, size, mayAll("deployer") && primary("Upload a file", upload)),
    prefixFilter("Names that start with", view),
    card(
      null,
      pagedTable(
        first,
        [
          ["Name", (object) => object.name, "name wide"],
          ["Type", (object) => object.content_type.split(";")[0]],
          ["Changed", (object) => moment(object.modified)],
          ["Size", (object) => bytes(object.size), "end"],
          ["", buttons, "end"],
        ],
        prefix
          ? empty("No objects match")
          : empty("This bucket is empty", `Upload a file, or a whole folder with: selvedge sync FOLDER ${name}`),
      ),
    ),
  ];
}
