// The plugin's log, which `selvedge plugin logs`, `explain`, `plugin test` and `dev` show.

import { write } from "selvedge:plugin/log@0.1.1";

/**
 * An error comes with its stack, which in this engine lacks the message.
 * @param {unknown} value
 * @returns {string}
 */
export function describe(value) {
  if (value instanceof Error) return `${value}\n${value.stack ?? ""}`.trimEnd();
  try {
    return typeof value === "object" ? JSON.stringify(value) : String(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/**
 * @param {"info" | "warning" | "error"} level
 * @returns {(...values: unknown[]) => void}
 */
function writer(level) {
  return (...values) => write(level, values.map(describe).join(" "));
}

export const log = { info: writer("info"), warning: writer("warning"), error: writer("error") };

/**
 * Runs a call from the host. An exception that leaves it stops the instance.
 * @template T
 * @param {() => T | Promise<T>} call
 * @returns {Promise<T>}
 */
export async function logFailure(call) {
  try {
    return await call();
  } catch (error) {
    log.error(error);
    // The engine prints what it catches, which would otherwise be the same again.
    throw new Error("The plugin stops after that exception.");
  }
}
