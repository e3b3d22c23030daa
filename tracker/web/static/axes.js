// The axes of a chart. Each has a `range`, and `ticks` as [value, text]; it may also be given a `title`.

import { isDate, number, tick, zoneOffset } from "./words.js";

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

/** The range of the values, with a margin. It is never empty. */
export function extent(values, share = 0.08) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  if (low > high) return [0, 1];
  const margin = share * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

export function numberAxis([low, high], most) {
  const step = roundStep((high - low) / most);
  const digits = (level) => Math.floor(Math.log10(Math.abs(level))) - Math.floor(Math.log10(step));
  const text = (level) =>
    Math.abs(level) >= 1e6 ? level.toExponential(Math.max(1, digits(level))) : number(level, 5.001 * step);
  return { range: [low, high], ticks: multiples(low, high, step).map((level) => [level, text(level)]) };
}

export const percentAxis = (levels, range = [0, 1]) => ({
  range,
  ticks: levels.map((level) => [level, `${100 * level}%`]),
});

/** A lane for each name, at 0, 1, 2 and so on. Longer names are cut to so many `letters`. */
export const laneAxis = (names, letters = 6) => ({
  range: [-0.4, names.length - 0.8],
  ticks: names.map((name, lane) => [lane, name.length > letters ? `${name.slice(0, letters - 1)}…` : name]),
});

const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** Ticks fall on round times of the zone that they are written in. */
export function timeAxis([start, end], most) {
  const least = (end - start) / most;
  const dated = isDate(start);
  const onClock = STEPS.find((each) => each >= least) ?? 86400 * roundStep(least / 86400);
  const step = dated ? onClock : roundStep(least);
  const ticks = multiples(start, end, step, dated ? zoneOffset(end) : 0);
  return { range: [start, end], ticks: ticks.map((ts) => [ts, tick(ts, step)]) };
}
