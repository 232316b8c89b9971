// Waiting for the host's resources, and giving them back.
//
// The engine's event loop knows nothing of them, so it and the loop here take turns.

import { subscribeDuration } from "wasi:clocks/monotonic-clock@0.2.12";
import { poll } from "wasi:io/poll@0.2.12";

/** @import { Pollable } from "wasi:io/poll@0.2.12" */

/** @type {typeof Symbol.dispose} */
const DISPOSE = Symbol.dispose ?? Symbol.for("dispose");

// Timers wait while a turn does. Turns grow while nothing happens, so that a long wait costs little CPU time.
const FIRST_TURN_MS = 1;
const LONGEST_TURN_MS = 100;
const TURN_GROWTH = 1.2;

/** @type {Map<object, { pollable: Pollable, resume: () => void }>} */
const waiting = new Map();
let hasTurn = false;

/**
 * @param {object} resource
 * @returns {void}
 */
function wake(resource) {
  const waiter = waiting.get(resource);
  if (!waiter) return;
  waiting.delete(resource);
  drop(waiter.pollable);
  waiter.resume();
}

/**
 * @param {number} turnMs
 * @returns {void}
 */
function takeTurn(turnMs) {
  hasTurn = waiting.size > 0;
  if (!hasTurn) return;
  const waiters = [...waiting];
  const timer = subscribeDuration(BigInt(Math.round(turnMs * 1e6)));
  const places = poll([...waiters.map(([, { pollable }]) => pollable), timer]).filter((at) => at < waiters.length);
  drop(timer);
  for (const at of places) wake(waiters[at][0]);
  const nextMs = places.length > 0 ? FIRST_TURN_MS : Math.min(turnMs * TURN_GROWTH, LONGEST_TURN_MS);
  setTimeout(() => takeTurn(nextMs), 0);
}

/**
 * Resolves when the resource is ready, or has been dropped.
 * @param {{ subscribe(): Pollable }} resource
 * @returns {Promise<void>}
 */
export function ready(resource) {
  if (!hasTurn) setTimeout(() => takeTurn(FIRST_TURN_MS), 0);
  hasTurn = true;
  return new Promise((resume) => waiting.set(resource, { pollable: resource.subscribe(), resume }));
}

/**
 * The host allows an instance only so many resources, and wants a child back before its parent.
 * @param {object} resource
 * @returns {void}
 */
export function drop(resource) {
  wake(resource);
  /** @type {Disposable} */ (resource)[DISPOSE]();
}

/**
 * What the host has answered, if the exception stands for an error of its own.
 * @param {unknown} error
 * @returns {any}
 */
export function hostError(error) {
  return /** @type {{ payload?: unknown }} */ (error).payload;
}
