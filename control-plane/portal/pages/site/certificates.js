import { call, get, path } from "../../api.js";
import { ask } from "../../dialogs.js";
import { div } from "../../dom.js";
import { maybe, moment, NONE } from "../../format.js";
import { input, NAME } from "../../forms.js";
import { refresh } from "../../navigation.js";
import { removal } from "../../removal.js";
import { may } from "../../rights.js";
import { table } from "../../table.js";
import { aside, badge, button, card, primary, sentence } from "../../widgets.js";

/** @type {Record<Api.CertificateSource, string>} */
const SOURCES = { acme: "Automatic", uploaded: "Uploaded", fleet: "Not public" };

/** @type {import("./frame.js").Tab} */
export async function certificates({ api, signal }) {
  /** @type {Api.HostCertificate[]} */
  const all = await get(`${api}/certificates`, { signal });
  /** @param {string} label */
  const at = (label) => api + path`/certificates/${label}`;
  const upload = () =>
    ask("Upload a certificate", {
      fields: [
        input("Label", "label", { ...NAME, hint: "It replaces a certificate with the same label." }),
        input("Chain", "chain", {
          type: "file",
          required: true,
          hint: "In PEM, with the host's own certificate first.",
        }),
        input("Private key", "key", { type: "file", required: true }),
      ],
      action: "Upload",
      run: async (values) => {
        const json = { chain: await values.file("chain").text(), key: await values.file("key").text() };
        await call("PUT", at(values.text("label")), { json });
        refresh();
      },
    });
  const retry = () => call("POST", `${api}/certificate-retries`).then(refresh);
  return [
    div(
      "spread",
      aside(
        "A host gets an uploaded certificate, or else an automatic one, or else one from the fleet's own authority.",
      ),
      div(
        "actions",
        may("deployer") && all.some((host) => host.next_try) && button("Try again now", retry),
        may("owner") && primary("Upload a certificate", upload),
      ),
    ),
    card(
      null,
      table(all, [
        ["Host", ({ host }) => host, "name"],
        [
          "Certificate",
          ({ source, problem, next_try }) => [
            badge(source === "fleet" ? "warn" : "good", SOURCES[source]),
            problem && aside(sentence(problem)),
            next_try && aside(`Next try: ${moment(next_try)}`),
          ],
          "wide",
        ],
        ["Issuer", ({ issuer }) => issuer ?? NONE],
        ["Expires", ({ expires }) => maybe(expires, moment)],
        [
          "",
          ({ label }) =>
            label && may("owner") && removal("Delete", label, "Its hosts fall back to another certificate.", at(label)),
          "end",
        ],
      ]),
    ),
  ];
}
