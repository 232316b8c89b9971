// Signs in, and shows the page that the address names.

import { forgetSession, hasSession, Problem, session, signIn } from "./api.js";
import { div, fill } from "./dom.js";
import { signInPage } from "./pages/sign-in.js";
import { identify } from "./rights.js";
import { sections } from "./routes.js";
import { shell } from "./shell.js";
import { button, card, empty, failure, link } from "./widgets.js";

/** @type {ReturnType<typeof shell> | null} */
let frame = null;
let leaving = new AbortController();
let shownAt = "";

function leave() {
  leaving.abort();
  leaving = new AbortController();
  return leaving.signal;
}

/** @param {unknown} [error] */
function showSignIn(error) {
  leave();
  frame = null;
  document.title = "Sign in · Selvedge";
  fill(document.body, signInPage(enter, error)).querySelector("input")?.focus();
}

async function enter() {
  await identify();
  frame = shell(sections());
  await render();
}

async function render() {
  if (!frame) return;
  const [{ main, mark }, signal, offered] = [frame, leave(), sections()];
  const [address, search] = location.hash.slice(1).split(/\?(.*)/);
  const here = address.length > 1 ? address : `/${offered[0].path}`;
  const [, first, name = ""] = here.split("/");
  const section = offered.find(({ path }) => path === first);
  const page = name ? section?.item : section?.list;
  mark(first);
  main.ariaBusy = "true";
  let content;
  try {
    content = page
      ? await page({ name: decodeURIComponent(name), here, query: new URLSearchParams(search), signal })
      : card(null, empty("There is no such page", "Or this token may not open it.", link("/", "Go to the start")));
  } catch (error) {
    content = [failure(error), div("actions", button("Try again", render))];
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = null;
  document.title = `${main.querySelector("h1")?.textContent ?? "Portal"} · Selvedge`;
  main.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  if (!document.querySelector("dialog[open]")) main.focus({ preventScroll: true });
  if (here !== shownAt) scrollTo(0, 0);
  shownAt = here;
}

async function start() {
  const code = location.hash.match(/^#code=(.*)/)?.[1];
  try {
    if (code !== undefined) {
      history.replaceState(null, "", "/");
      await signIn({ code });
    }
    if (hasSession()) await enter();
    else showSignIn();
  } catch (error) {
    showSignIn(error);
  }
}

session.addEventListener("ended", () => {
  forgetSession();
  showSignIn(new Problem(401, { detail: "Your session has ended. Sign in again." }));
});
// Another tab has signed in or out, and the cookie is no longer this tab's.
addEventListener("storage", () => location.reload());
addEventListener("popstate", () => {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
});
addEventListener("hashchange", () => (location.hash.startsWith("#code=") ? start() : render()));
start();
