// Keeps part of a page up to date.

import { div, fill, update } from "./dom.js";
import { failure } from "./widgets.js";

/** @type {(milliseconds: number) => Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Runs a job now, and then again and again while the tab is visible, until the signal.
 * @type {(signal: AbortSignal, milliseconds: number, job: () => Promise<unknown>) => Promise<HTMLElement>}
 * @returns An element that shows why the last run failed, if it did.
 */
export async function poll(signal, milliseconds, job) {
  const problem = div("outcome");
  const repeat = async () => {
    for (await pause(milliseconds); !signal.aborted; await pause(milliseconds)) {
      if (document.hidden) continue;
      try {
        await job();
        fill(problem);
      } catch (error) {
        if (signal.aborted) return;
        update(problem, failure(error));
        await pause(3000);
      }
    }
  };
  await job();
  repeat();
  return problem;
}

/** @type {(signal: AbortSignal, milliseconds: number, render: () => Promise<import("./dom.js").Child>) => Promise<HTMLElement[]>} */
export async function live(signal, milliseconds, render) {
  const content = div("stack");
  return [await poll(signal, milliseconds, async () => update(content, await render())), content];
}
