import { signIn } from "../api.js";
import { h } from "../dom.js";
import { form, input } from "../forms.js";
import { brand } from "../shell.js";
import { aside, card, code, failure } from "../widgets.js";

/** @type {(enter: () => Promise<void>, error?: unknown) => HTMLElement} */
export const signInPage = (enter, error) =>
  h(
    "main",
    { class: "sign-in stack" },
    brand(),
    card(null, [
      h("h1", {}, "Sign in"),
      error !== undefined && failure(error),
      form({
        fields: input("API token", "token", {
          type: "password",
          required: true,
          hint: "The browser does not keep it.",
        }),
        action: "Sign in",
        run: (values) => signIn({ token: values.text("token") }).then(enter),
      }),
    ]),
    aside(["Or run ", code("selvedge portal"), " for a link that signs in once."]),
  );
