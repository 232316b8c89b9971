import { call, path } from "../../api.js";
import { confirm } from "../../dialogs.js";
import { div, fill } from "../../dom.js";
import { checkbox, form, input, NAME, select, textarea } from "../../forms.js";
import { token } from "../../rights.js";
import { card, heading, receipt } from "../../widgets.js";

/** @param {string} [site] Without it, the form asks for one. */
function purgeCard(site) {
  const outcome = div("outcome");
  const kind = select("Purge by", "kind", [
    ["urls", "URL"],
    ["prefixes", "Prefix"],
    ["tags", "Tag"],
    ["all", "Everything"],
  ]);
  const targets = textarea("Targets", "targets", {
    placeholder: "/index.html",
    hint: "One on each line. A bare path covers all the site's hosts.",
  });
  kind.addEventListener("change", () => {
    targets.hidden = kind.querySelector("select")?.value === "all";
  });
  /** @param {import("../../forms.js").Values} values */
  const run = (values) => {
    const [name, by] = [site ?? values.text("site"), values.text("kind")];
    const json = { [by]: by === "all" || values.list("targets", /\s+/), soft: values.has("soft") };
    const send = async () =>
      fill(outcome, receipt("Purged", (await call("POST", path`/v1/sites/${name}/purges`, { json })).receipt));
    fill(outcome);
    return by === "all"
      ? confirm("Purge", `all of ${name}`, "The origin gets every request until the caches fill again.", send)
      : send();
  };
  const fields = [
    !site && input("Site", "site", { ...NAME, value: token.rights.sites?.[0] }),
    kind,
    targets,
    checkbox("Soft purge", "soft", { hint: "Marks objects as stale, so that the origin can confirm them." }),
  ];
  return div("narrow stack", card("Remove objects from every cache", form({ fields, action: "Purge", run })), outcome);
}

/** @type {import("./frame.js").Tab} */
export const purge = async ({ name }) => purgeCard(name);

/** For a token that may purge, but not list sites. @type {import("../../navigation.js").Page} */
export const purgeAny = async () => [heading("Purge"), purgeCard()];
