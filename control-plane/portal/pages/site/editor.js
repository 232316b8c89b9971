import { get, Problem } from "../../api.js";
import { confirm } from "../../dialogs.js";
import { div, fill, h, span } from "../../dom.js";
import { LITERAL } from "../../forms.js";
import { refresh } from "../../navigation.js";
import { may, tenant, token } from "../../rights.js";
import { aside, button, card, failure, notice, primary } from "../../widgets.js";
import { putText, review } from "./deploy.js";

/** Edits that are not deployed, which outlast a visit to another page. @type {Map<string, Api.SiteText>} */
const drafts = new Map();

addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

/** A text area with line numbers, which can show a fault below its line. @type {(text: string, oninput: () => void) => {element: HTMLElement, area: HTMLTextAreaElement, mark: (line?: number, message?: HTMLElement) => void}} */
function codeArea(text, oninput) {
  const area = h(
    "textarea",
    { ...LITERAL, wrap: "off", "aria-label": "Configuration", readonly: !may("deployer"), oninput },
    text,
  );
  const gutter = h("div", { class: "gutter", "aria-hidden": "true" });
  const fault = div("fault");
  /** @type {(line?: number, message?: HTMLElement) => void} */
  const mark = (line, message) => {
    const lines = area.value.split("\n");
    area.rows = lines.length + 1;
    area.ariaInvalid = String(Boolean(line));
    fill(
      gutter,
      lines.map((_, index) => span(index + 1 === line ? "bad" : "", index + 1)),
    );
    fill(fault, message).style.setProperty("--at", String(line ?? 1));
  };
  mark();
  return { element: div("editor", gutter, area, fault), area, mark };
}

/** @type {import("./frame.js").Tab} */
export async function editor({ name, api, signal }) {
  /** @type {Api.SiteText} */
  const live = await get(`${api}/text`, { signal });
  const key = `${token.id}/${tenant()}/${name}`;
  const { text, version } = drafts.get(key) ?? live;
  const outcome = div("outcome");
  let timer = 0;
  const edited = () => ({ text: area.value, version });
  const { element, area, mark } = codeArea(text, () => {
    if (area.value === live.text) drafts.delete(key);
    else drafts.set(key, edited());
    mark();
    fill(outcome);
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || check(), 900);
  });

  /** @type {(error: unknown) => number[] | undefined} */
  function showFault(error) {
    const place = (error instanceof Problem && error.place) || undefined;
    if (place) mark(place[0], failure(error));
    fill(outcome, place ? span("muted", `There is a fault in line ${place[0]}, column ${place[1]}.`) : failure(error));
    return place;
  }

  async function check() {
    const sent = edited();
    try {
      await putText(name, sent, { dry_run: true });
      if (sent.text === area.value) fill(outcome, span("muted", "No faults found."));
    } catch (error) {
      if (sent.text === area.value) showFault(error);
    }
  }

  function reset() {
    drafts.delete(key);
    refresh();
  }

  async function deploy() {
    clearTimeout(timer);
    try {
      await review(name, edited(), reset);
    } catch (error) {
      const place = showFault(error);
      if (!place) return;
      const offset = area.value.split("\n", place[0] - 1).reduce((sum, line) => sum + line.length + 1, place[1] - 1);
      area.focus({ preventScroll: true });
      area.setSelectionRange(offset, offset);
      element.querySelector(".fault")?.scrollIntoView({ block: "center" });
    }
  }

  const discard = () => confirm("Discard", "your edits", "The text goes back to the live version.", reset);
  return [
    version !== live.version &&
      notice(
        "warn",
        `Version ${live.version} was deployed while you edited version ${version}. Copy your edits, then discard them to load it.`,
      ),
    card(null, element),
    may("deployer")
      ? div("toolbar spread", outcome, div("actions", button("Discard", discard), primary("Review changes", deploy)))
      : aside("This token may only read."),
  ];
}
