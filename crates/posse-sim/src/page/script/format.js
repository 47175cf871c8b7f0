
// Numbers and times as text, and a few sums.

const NOTHING = "–";
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "m"]];
const DECIMALS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** A time in full, as in `12d3h4m5s`, so that two instants of a long run can be told apart. */
function clock(seconds) {
  let left = Math.round(seconds * 1000);
  let text = "";
  for (const [length, unit] of TIME_UNITS) {
    const whole = Math.floor(left / (length * 1000));
    if (whole > 0) text += whole + unit;
    left -= whole * length * 1000;
  }
  return left > 0 || !text ? `${text}${left / 1000}s` : text;
}

/** A length of time. From ten seconds up it is given in whole seconds. */
const lasting = (seconds) => clock(seconds < 10 ? seconds : Math.round(seconds));

/** A number that is too small for two decimals still does not pass for zero. */
function figure(number) {
  if (number < 0.005) return number > 1e-9 ? "<0.01" : "0";
  return DECIMALS.format(number < 1000 ? number : Math.round(number));
}

const percent = (part) => (part > 1e-9 && part < 0.0005 ? "<0.1%" : `${+(100 * part).toFixed(1)}%`);
const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const orNothing = (value, format) => (value == null || Number.isNaN(value) ? NOTHING : format(value));

function inBinaryUnits(number) {
  const units = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return figure(number / 1024 ** power) + units[power];
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const folded = (text) => text.normalize("NFC").toLowerCase();
const distinct = (values) => [...new Set(values)];
const sumOf = (items, valueOf) => items.reduce((sum, item) => sum + valueOf(item), 0);
const highestOf = (items, valueOf) => items.reduce((most, item) => Math.max(most, valueOf(item)), 0);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** The first place in a sorted list at which `isPast` holds, or else its length. */
function firstPlace(list, isPast) {
  let low = 0;
  let high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(list[middle])) high = middle;
    else low = middle + 1;
  }
  return low;
}
