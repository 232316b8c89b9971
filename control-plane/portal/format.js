// Numbers and times as people read them.

export const NONE = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** @typedef {(value: number) => string} Format */

/** @type {Format} */
export const count = (value) => whole.format(value);

/** @type {Format} */
export const compact = (value) => short.format(value);

/** @type {(units: string[]) => Format} */
const scaled = (units) => (value) => {
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${rounded.format(value / 1000 ** power)} ${units[power]}`;
};

export const bytes = scaled(["B", "kB", "MB", "GB", "TB", "PB"]);
export const bitrate = scaled(["bit/s", "kbit/s", "Mbit/s", "Gbit/s"]);
export const microseconds = scaled(["µs", "ms", "s"]);

/** @type {Format} */
export const milliseconds = (value) => (value ? microseconds(value * 1000) : "0 ms");

/** @type {Format} */
export const percent = (share) => `${Number((share * 100).toFixed(share > 0.99 || share < 0.01 ? 2 : 1))}%`;

/** @type {(part: number, all: number) => number | null} */
export const ratio = (part, all) => (all ? part / all : null);

/** @type {(value: number | null | undefined, format: Format) => string} */
export const maybe = (value, format) => (value === null || value === undefined ? NONE : format(value));

/** @type {(amount: number, noun: string) => string} */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(options: Intl.DateTimeFormatOptions) => Format} */
function times(options) {
  const format = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (seconds) => format.format(seconds * 1000);
}

export const moment = times({ dateStyle: "medium", timeStyle: "short" });
export const clock = times({ timeStyle: "medium" });
export const minute = times({ timeStyle: "short" });
export const hour = times({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const day = times({ month: "short", day: "numeric", timeZone: "UTC" });
