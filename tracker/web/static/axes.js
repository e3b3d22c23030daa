// Scales, ticks and paths for the SVG charts.

import { isDate } from "./words.js";

export const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low)) * (to - from);

/** The smallest of 1, 2 or 5 times a power of ten that is at least `least`. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

export function multiples(low, high, step, shift = 0) {
  const first = Math.ceil((low - shift) / step);
  const length = Math.min(50, Math.max(0, Math.floor((high - shift) / step) - first + 1));
  return Array.from({ length }, (_, i) => (first + i) * step + shift);
}

const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];

/** Ticks fall on round times of the browser's own zone. */
export function timeTicks(start, end, most) {
  const least = (end - start) / most;
  if (!isDate(start)) return { step: roundStep(least), ticks: multiples(start, end, roundStep(least)) };
  const step = TIME_STEPS.find((each) => each >= least) ?? 86400 * roundStep(least / 86400);
  return { step, ticks: multiples(start, end, step, 60 * new Date(1000 * end).getTimezoneOffset()) };
}

/** The range of the values, with a margin. It is never empty. */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) return [0, 1];
  const margin = 0.08 * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

const at = ([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`;
export const line = (points) => (points.length ? `M${points.map(at).join("L")}h0` : "");
export const area = (upper, lower) => (upper.length ? `${line([...upper, ...lower.toReversed()])}Z` : "");
/** Round line caps turn these into dots, so hundreds of them make one element. */
export const dots = (points) => points.map((point) => `M${at(point)}h0`).join("");
