
// Axes and step lines on a canvas.

const [LEFT, RIGHT, AXIS] = [innerWidth > 700 ? 110 : 64, 14, 20];
const STEPS = [0.01, 0.1, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];

function timeTicks(end, width) {
  const least = end / Math.max(2, width / 90);
  const days = [1, 2, 5, 10].map((factor) => 86400 * factor * 10 ** Math.floor(Math.log10(least / 86400)));
  const step = [...STEPS, ...days].find((step) => step >= least && (step <= 86400 ? STEPS.includes(step) : true));
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, at) => at * step);
}

/** Adds a canvas with a time axis to a box. Returns its context, and the x of a time. */
function plot(box, label, height, end) {
  const canvas = box.appendChild(el("canvas", { role: "img", ariaLabel: label }));
  const width = Math.max(200, box.clientWidth);
  const context = pen(canvas, width, height + AXIS);
  const x = (time) => LEFT + (time / end) * (width - LEFT - RIGHT);
  context.textAlign = "center";
  for (const tick of timeTicks(end, width - LEFT)) {
    context.fillStyle = themed("line");
    context.fillRect(Math.round(x(tick)), 0, 1, height + 3);
    context.fillStyle = themed("faint");
    context.fillText(tick < 1 ? `${+tick.toFixed(2)}s` : duration(tick), x(tick), height + 16);
  }
  context.textAlign = "right";
  return { canvas, context, x };
}

/** Each line has points of a time and the value from then on, and is filled unless it is dashed. */
function stepChart(box, label, { height, end, top, format, lines }) {
  const { context, x } = plot(box, label, height, end);
  const y = (value) => height - (Math.min(value, top) / top) * (height - 8);
  for (const value of [0, top / 2, top]) {
    context.fillStyle = themed("line");
    context.fillRect(LEFT, Math.round(y(value)), x(end) - LEFT, 1);
    context.fillStyle = themed("faint");
    context.fillText(format(value), LEFT - 8, y(value) + 4);
  }
  for (const { points, color, isDashed } of lines) {
    const path = new Path2D();
    let last = 0;
    path.moveTo(x(0), y(0));
    for (const [time, value] of [...points, [end, points.at(-1)?.[1] ?? 0]]) {
      path.lineTo(x(time), y(last));
      path.lineTo(x(time), y((last = value)));
    }
    Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: points.length > 400 ? 1 : 1.5, globalAlpha: 1 });
    context.setLineDash(isDashed ? [5, 3] : []);
    context.stroke(path);
    path.lineTo(x(end), y(0));
    context.globalAlpha = isDashed ? 0 : 0.16;
    context.fill(path);
  }
}

/** Past `most` points, the mean of each of so many equal slices of time. */
function thinned(points, end, most = 400) {
  if (points.length <= most) return points;
  const [slice, sums] = [end / most, new Float64Array(most)];
  points.forEach(([from, value], at) => {
    const to = points[at + 1]?.[0] ?? end;
    for (let part = Math.floor(from / slice); part < most && part * slice < to; part++) {
      sums[part] += (value * (Math.min(to, (part + 1) * slice) - Math.max(from, part * slice))) / slice;
    }
  });
  return Array.from(sums, (mean, part) => [part * slice, mean]);
}
