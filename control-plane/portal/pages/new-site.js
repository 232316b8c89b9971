// The guided first site: a domain, then the site, then pointing visitors at it.

import { get, path } from "../api.js";
import { div, h } from "../dom.js";
import { checkbox, form, input, NAME } from "../forms.js";
import { go } from "../navigation.js";
import { mayAll, tenant } from "../rights.js";
import { firstText } from "../site-text.js";
import { card, empty, heading } from "../widgets.js";
import { domainForm } from "./domains.js";
import { review } from "./site/deploy.js";

/** @param {string} domain */
const siteForm = (domain) =>
  form({
    fields: [
      input("Name", "name", { ...NAME, placeholder: "shop", hint: "For you only. Visitors never see it." }),
      input("Hosts", "hosts", {
        required: true,
        placeholder: `www.${domain}`,
        hint: "The names that visitors ask for, with spaces between them.",
      }),
      input("Origin", "origin", {
        type: "url",
        required: true,
        placeholder: "https://origin.example.net",
        hint: "The server that has your content.",
      }),
      checkbox("Redirect HTTP to HTTPS", "redirect", { checked: true }),
    ],
    action: "Review",
    run: (values) => {
      const name = values.text("name").toLowerCase();
      const text = firstText({
        name,
        hosts: values.list("hosts"),
        origin: values.text("origin"),
        redirect: values.has("redirect"),
      });
      return review(name, { text, version: 0 }, () => go(path`/sites/${name}/setup`));
    },
  });

/** @type {import("../navigation.js").Page} */
export async function newSite({ signal }) {
  /** @type {string[]} */
  const [domain] = await get("/v1/domains", { query: { limit: 1 }, signal });
  const step = domain || tenant() === "operator" ? 1 : 0;
  const steps = ["Add a domain", "Describe the site", "Go live"];
  const first = mayAll("owner")
    ? domainForm()
    : empty("You have no domain yet", "Ask an owner of this account to add one.");
  return div(
    "narrow stack",
    heading("New site", "You can change all of this later."),
    h(
      "ol",
      { class: "steps" },
      steps.map((text, index) =>
        h("li", { class: index < step && "past", "aria-current": index === step && "step" }, text),
      ),
    ),
    card(steps[step], step ? siteForm(domain ?? "example.com") : first),
  );
}
