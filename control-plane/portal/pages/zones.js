import { call, download, get, page, path } from "../api.js";
import { ask, confirm } from "../dialogs.js";
import { count, plural } from "../format.js";
import { form, input, select } from "../forms.js";
import { go, refresh } from "../navigation.js";
import { removal } from "../removal.js";
import { mayAll } from "../rights.js";
import { pagedTable, table } from "../table.js";
import {
  aside,
  badge,
  button,
  card,
  code,
  empty,
  heading,
  link,
  notice,
  primary,
  receipt,
  rowButton,
  toast,
} from "../widgets.js";

/** @import {Page} from "../navigation.js" */

const TYPES = ["A", "AAAA", "CNAME", "MX", "TXT", "NS", "SRV", "CAA", "HTTPS", "PTR"];

const create = () =>
  ask("New zone", {
    fields: input("Zone", "zone", { required: true, placeholder: "example.com" }),
    action: "Create",
    run: async (values) => {
      const { zone } = await call("PUT", path`/v1/zones/${values.text("zone")}`, { json: {} });
      go(path`/zones/${zone.name}`);
    },
  });

const importFile = () =>
  ask("Import a zone file", {
    fields: [
      input("Zone", "zone", { required: true, placeholder: "example.com" }),
      input("File", "file", { type: "file", required: true, hint: "It replaces all the records that the zone has." }),
    ],
    action: "Import",
    run: async (values) => {
      const { zone } = await call("PUT", path`/v1/zones/${values.text("zone")}/file`, { body: values.file("file") });
      go(path`/zones/${zone.name}`);
    },
  });

/** @type {Page} */
export async function zones({ signal }) {
  /** @type {import("../api.js").Page<Api.ZoneStatus>} */
  const first = await page("/v1/zones", { signal });
  return [
    heading(
      "DNS zones",
      "The fleet's name servers answer for these.",
      mayAll("deployer") && button("Import", importFile),
      mayAll("owner") && primary("New zone", create),
    ),
    card(
      null,
      pagedTable(
        first,
        [
          ["Zone", ({ name, problem }) => [link(path`/zones/${name}`, name, "name"), problem && aside(problem)]],
          ["Kind", ({ settings }) => (settings.primaries?.length ? "Secondary" : "Primary")],
          ["DNSSEC", ({ keys }) => (keys.length ? badge("good", "Signed") : badge("plain", "Off"))],
          ["Records", ({ records }) => count(records), "end"],
        ],
        empty(
          "No zones yet",
          "Host a zone here, and its sites' names lead to the nearest edges. You can import a zone file.",
        ),
      ),
    ),
  ];
}

/** @type {(target: string, json: object) => Promise<void>} */
async function change(target, json) {
  toast(receipt("Changed", (await call("POST", `${target}/records`, { json })).receipt));
  refresh();
}

/** @param {Api.DnsRecord} record */
const pattern = ({ name, type, data }) => ({ name, type, data });

/** @type {(target: string, old?: Api.DnsRecord) => void} */
const editRecord = (target, old) =>
  ask(old ? "Edit a record" : "Add a record", {
    fields: [
      input("Name", "name", { required: true, value: old?.name, hint: "Such as www, or @ for the zone itself." }),
      select("Type", "type", [...new Set([...TYPES, old?.type ?? "A"])], old?.type),
      input("Data", "data", {
        required: true,
        value: old?.data,
        hint: "As in a zone file. A whole name ends in a dot.",
      }),
      input("TTL in seconds", "ttl", { type: "number", min: 0, value: old?.ttl, placeholder: "300" }),
    ],
    action: "Save",
    run: (values) => {
      const record = {
        name: values.text("name"),
        type: values.text("type"),
        data: values.text("data"),
        ttl: values.number("ttl"),
      };
      return change(target, { remove: old ? [pattern(old)] : [], add: [record] });
    },
  });

/** @type {(target: string, record: Api.DnsRecord) => HTMLElement[]} */
function recordButtons(target, record) {
  const subject = `${record.name} ${record.type}`;
  const remove = () =>
    confirm("Delete", subject, code(record.data), () => change(target, { remove: [pattern(record)] }));
  return [rowButton("Edit", subject, () => editRecord(target, record)), rowButton("Delete", subject, remove)];
}

/** @type {Page} */
export async function zone({ name, here, query, signal }) {
  const [target, wanted] = [path`/v1/zones/${name}`, query.get("name")];
  /** @type {[Api.ZoneStatus, import("../api.js").Page<Api.DnsRecord>]} */
  const [status, first] = await Promise.all([
    get(target, { signal }),
    page(`${target}/records`, { query: { name: wanted }, signal }),
  ]);
  const mayEdit = mayAll("deployer") && !status.settings.primaries?.length;
  return [
    heading(
      name,
      `${plural(status.records, "record")}, serial ${status.serial ?? "unknown"}`,
      mayAll("owner") &&
        removal("Delete", name, "Its records and keys go with it, and its names stop resolving.", target, () =>
          go("/zones"),
        ),
      button("Export", () => download(`${name}.zone`, `${target}/file`)),
      mayEdit && primary("Add record", () => editRecord(target)),
    ),
    status.problem && notice("warn", status.problem),
    status.steered.length > 0 && notice("info", `These names are answered with edges: ${status.steered.join(", ")}`),
    form({
      inline: true,
      fields: input("Record name", "name", { value: wanted }),
      action: "Find",
      tone: "",
      run: (values) => go(here, { name: values.text("name") }),
    }),
    card(
      null,
      pagedTable(
        first,
        [
          ["Name", (record) => record.name, "name"],
          ["Type", ({ type }) => badge("plain", type)],
          ["TTL", ({ ttl }) => ttl],
          ["Data", ({ data }) => code(data), "wide"],
          ["", (record) => mayEdit && record.type !== "SOA" && recordButtons(target, record), "end"],
        ],
        empty("No records match"),
      ),
    ),
    status.keys.length > 0 &&
      card(
        "DS records for the parent zone",
        table(status.keys, [
          ["Key", ({ tag }) => tag],
          ["DS", ({ ds }) => code(ds), "wide"],
        ]),
      ),
  ];
}
