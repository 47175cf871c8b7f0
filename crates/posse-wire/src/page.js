const $ = (id) => document.getElementById(id);
const DATA = JSON.parse($("data").textContent);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Makes an element. Strings among the children become text, never markup. */
function el(tag, { style, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.style, style);
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

/** Cuts in the middle, since names tend to differ at their ends. */
function shortened(context, text, width) {
  for (let kept = Math.min(text.length, 60); kept > 1; kept--) {
    const cut = kept === text.length ? text : `${text.slice(0, kept >> 1)}…${text.slice(-((kept + 1) >> 1))}`;
    if (context.measureText(cut).width <= width) return cut;
  }
  return "";
}
