// The menu and the frame around every page.

import { actAs, actingAs, signOut } from "./api.js";
import { div, fill, h, span, update } from "./dom.js";
import { go } from "./navigation.js";
import { tenant, token } from "./rights.js";
import { aside, button, choices, notice } from "./widgets.js";

export const brand = () => span("brand", h("img", { src: "/portal/icon.svg", alt: "" }), "Selvedge");

function stopActing() {
  actAs(null);
  go("/tenants");
}

/** @param {import("./routes.js").Section[]} sections */
export function shell(sections) {
  const [menu, account, banner] = [div("menu"), div("who"), div("outcome")];
  const main = h("main", { class: "stack", tabindex: -1 });
  const toggle = button("Menu", () => unfold(toggle.ariaExpanded !== "true"), { class: "toggle" });
  /** @param {boolean} isOpen */
  const unfold = (isOpen) => toggle.setAttribute("aria-expanded", String(isOpen));
  const leave = button("Sign out", () => signOut().then(() => location.replace("/")), { class: "small" });
  fill(
    document.body,
    button("Skip to the content", () => main.focus(), { class: "skip" }),
    h("aside", {}, div("top", brand(), toggle), menu, div("account", account, leave)),
    div("content", banner, main),
    h("div", { class: "toasts", "aria-live": "polite" }),
  );

  /** @param {string} current */
  function mark(current) {
    const groups = [...new Set(sections.flatMap(({ group }) => group ?? []))];
    update(
      menu,
      groups.map((group) => {
        const own = sections.filter((section) => section.group === group);
        return [
          aside(group),
          choices(
            group,
            "",
            own.map(({ path, title = "" }) => [`/${path}`, title, path === current]),
          ),
        ];
      }),
    );
    update(account, h("strong", {}, tenant()), aside([token.user && `${token.user}, `, token.rights.role]));
    const back = button("Back to the fleet", stopActing, { class: "small" });
    update(banner, actingAs() && notice("warn", div("spread", `You are acting as the tenant ${tenant()}.`, back)));
    unfold(false);
  }
  return { main, mark };
}
