// Numbers, times and names as people read them.

export const label = (name) => name.replaceAll("_", " ");
export const count = (n) => n.toLocaleString("en");
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/** Only a certainty is shown as 0% or 100%. */
export function percent(p) {
  if (p == null) return "–";
  if (p === 0 || p === 1) return `${100 * p}%`;
  if (p < 0.001) return "<0.1%";
  if (p > 0.999) return ">99.9%";
  return `${(100 * p).toFixed(p < 0.0995 || p > 0.99 ? 1 : 0)}%`;
}

/** With as many digits as a spread of this size warrants, or else with so many `digits`. */
export function number(value, spread = 0, digits = 4) {
  if (value == null) return "–";
  const size = Math.abs(value);
  let text;
  if (size >= 1e12 || (size > 0 && size < 1e-5 && spread < 1e-5)) text = value.toExponential(2);
  else if (!spread) text = String(Number(value.toPrecision(size >= 1e4 ? 12 : digits)));
  else text = value.toFixed(Math.min(9, Math.max(0, Math.ceil(-Math.log10(spread / 5)))));
  return text.replace(/^-(?=[0.]*$)/, "").replace(/^-/, "−");
}

/** A reading as it came. Seven decimals of a degree are a centimetre. */
export const reading = (value, name) =>
  number(value, 0, /(^|[^a-z])(lat(itude)?|lon(g|gitude)?|lng)$/i.test(name) ? 10 : 4);

export const estimate = (mean, low, high) => number(mean, high - low);
export const interval = (low, high) => `${number(low, high - low)} to ${number(high, high - low)}`;
/** A number's text with its unit, if it has one. */
export const withUnit = (text, unit) => (unit ? `${text}${/^[%°]$/.test(unit) ? "" : "\u00a0"}${unit}` : text);
export const metres = (m) =>
  m >= 9995
    ? `${number(m / 1000, 5)}\u00a0km`
    : m < 0.995
      ? `${number(100 * m, m < 0.01 ? 1 : 5)}\u00a0cm`
      : `${number(m, m < 10 ? 1 : 5)}\u00a0m`;
export const degrees = (radians) => `${number((radians * 180) / Math.PI, 5)}°`;

export function duration(seconds) {
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (seconds >= 2 * size || (seconds > 0 && seconds % size === 0))
      return `${Math.round(seconds / size)} ${unit}`;
  }
  return `${seconds < 1 ? number(seconds) : Math.round(seconds)} s`;
}

/** When a file is played, silence counts back from the time that the page shows. */
export function ago(seconds, playback) {
  if (seconds == null) return "never";
  if (playback) return moment(playback.ts - seconds);
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}

const YEAR_1980 = 315532800;
const LAST_DATE = 8e12;
export const isDate = (ts) => ts >= YEAR_1980 && ts < LAST_DATE;

// The page tells the time as the browser does. A report is passed around, so its times are in UTC.
const timeZone = "utc" in document.documentElement.dataset ? "UTC" : undefined;
export const zoneOffset = (ts) => (timeZone ? 0 : 60 * new Date(1000 * ts).getTimezoneOffset());
const clock = (parts) => new Intl.DateTimeFormat([], { ...parts, hourCycle: "h23", timeZone }).format;
const formats = {
  second: clock({ hour: "2-digit", minute: "2-digit", second: "2-digit" }),
  minute: clock({ hour: "2-digit", minute: "2-digit" }),
  day: clock({ day: "numeric", month: "short" }),
  year: clock({ day: "numeric", month: "short", year: "numeric" }),
};

/** A tick on an axis whose ticks are `step` seconds apart. A device that counts from its start has no date. */
export function tick(ts, step) {
  if (!isDate(ts)) return `${number(ts)} s`;
  const daily = step >= 86400 || (step >= 3600 && (ts - zoneOffset(ts)) % 86400 < 3600);
  return formats[step >= 30 * 86400 ? "year" : daily ? "day" : step >= 60 ? "minute" : "second"](1000 * ts);
}

/** The time of day, with the date unless that is today on the live page. */
export function moment(ts) {
  if (!isDate(ts)) return `${number(ts)} s`;
  const [day, time] = [formats.year(1000 * ts), formats.second(1000 * ts)];
  return !timeZone && day === formats.year(Date.now()) ? time : `${day} ${time}`;
}

/** How a belief in one state is headed: "sepsis" for sepsis = yes, and otherwise "door: open". */
export const claim = (variable, state) =>
  /^(yes|true|1|present|positive)$/i.test(state) ? label(variable) : `${label(variable)}: ${state}`;
