
// Figures and times in words.

const MOST_LISTED = 25;

/** The time on the scheduler's clock when the figures were read. */
let schedulerTime = 0;

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** As in `1h30m`. From a day on it has three units, so that it still tells the minute. */
function duration(seconds) {
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)}s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, Math.max(3, first + 2));
  return shown.filter(([amount]) => amount >= 1).map(([amount, unit]) => Math.floor(amount) + unit).join("");
}

const BINARY_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** From 64Mi up in binary units, so that a backlog of GPUs stays a count. */
function amount(number) {
  const power = number < 2 ** 26 ? 0 : Math.min(6, Math.floor(Math.log2(number) / 10));
  return (number / 1024 ** power).toLocaleString("en", { maximumFractionDigits: 2 }) + BINARY_UNITS[power];
}

/** A Kubernetes quantity as a number. */
function quantity(text = "0") {
  const [, digits, unit] = /^([\d.]+)(.*)$/.exec(text) ?? [0, 0, ""];
  return unit === "m" ? digits / 1000 : digits * 1024 ** BINARY_UNITS.indexOf(unit);
}

/** A scheduler on a manual clock counts from zero, and has no dates. */
const hasDates = () => schedulerTime >= 1e9;
const TIME_TODAY = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit" });
const TIME_OTHER_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });

function clock(time) {
  if (!hasDates()) return duration(time);
  const [date, now] = [time, schedulerTime].map((seconds) => new Date(seconds * 1000));
  return (date.toDateString() === now.toDateString() ? TIME_TODAY : TIME_OTHER_DAY).format(date);
}

const ago = (time) => `${duration(Math.max(0, Math.round(schedulerTime - time)))} ago`;
const ahead = (time) => (time - schedulerTime < 1 ? "now" : `in ${duration(Math.round(time - schedulerTime))}`);
const aheadWithClock = (time) => `${ahead(time)} (${clock(time)})`;

const faint = (...children) => el("span", { className: "faint" }, ...children);
const warning = (...children) => el("span", { className: "warn" }, ...children);
const note = (text) => el("p", { className: "faint" }, text);
const percent = (part, whole) => `${Math.max(0, Math.min(100, (100 * part) / (whole || 1)))}%`;
const kindColor = (kind) => `var(--kind-${kind})`;

/** Says how many items a list has left out, if any. */
const more = (total, listed, noun) => (total > listed ? note(`and ${count(total - listed, `more ${noun}`)}`) : null);

/** Puts a separator between the parts, and leaves out those that are empty. */
const separated = (parts, separator = " · ") => parts.filter(Boolean).flatMap((part, at) => (at ? [separator, part] : [part]));
