// Axes and labels, for the plots and the training curves.
const LINE_HEIGHT = 20;
const ruler = html("canvas", {}).getContext("2d");
ruler.font = "13px system-ui, sans-serif";

function short(number) {
  const rounded = Number(number.toPrecision(4));
  const isLong = Math.abs(rounded) >= 1e6 || (rounded !== 0 && Math.abs(rounded) < 1e-4);
  return isLong ? rounded.toExponential().replace("+", "") : String(rounded);
}
// A score as the tables write it. `format` is Python's, such as `.1f` or `.2e`.
const written = (score, { format }) => score[format.endsWith("e") ? "toExponential" : "toFixed"](format.slice(1, -1));
const textWidth = (text) => ruler.measureText(text).width;
const label = (text, x, y, anchor, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });

// Shortens a name from the middle, since names often differ only at their ends.
function shortened(text, width) {
  const letters = [...text];
  for (let kept = letters.length >> 1; textWidth(text) > width && kept > 1; kept--) {
    text = `${letters.slice(0, kept - 1).join("")}…${letters.slice(-kept).join("")}`;
  }
  return text;
}

function ticksBetween(low, high, count) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= count);
  return Array.from({ length: count + 1 }, (_, n) => (Math.ceil(low / step) + n) * step).filter((tick) => tick <= high);
}

const tickCount = (start, end) => Math.min(Math.max(Math.floor(Math.abs(end - start) / 32), 4), 8);

// An axis with round ticks. It never reaches past `least` and `most`, such as 0 and 100 for a percentage.
function linearAxis(values, start, end, [least, most] = [-Infinity, Infinity]) {
  const [smallest, largest] = [Math.min(...values), Math.max(...values)];
  const margin = 0.08 * (largest - smallest) || 0.1 * Math.abs(largest) || 1;
  const [low, high] = [Math.max(smallest - margin, least), Math.min(largest + margin, most)];
  const place = (value) => start + ((end - start) * (value - low)) / (high - low);
  return { place, ticks: ticksBetween(low, high, tickCount(start, end)) };
}

function logAxis(values, start, end) {
  const [smallest, largest] = [Math.log10(Math.min(...values)), Math.log10(Math.max(...values))];
  const margin = Math.max(0.08 * (largest - smallest), 0.1);
  const [low, high] = [smallest - margin, largest + margin];
  const place = (value) => start + ((end - start) * (Math.log10(value) - low)) / (high - low);
  if (high - low < 0.8) return { place, ticks: ticksBetween(10 ** low, 10 ** high, 4) };
  const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, n) => 10 ** (Math.floor(low) + n));
  const ticks = decades.flatMap((decade) => (high - low > 1.7 ? [1] : [1, 2, 5]).map((factor) => factor * decade));
  return { place, ticks: ticks.filter((tick) => tick >= 10 ** low && tick <= 10 ** high) };
}

// Draws the axes within the edges of `area`. Without `y`, the rows are the caller's to draw.
function chart({ width, area, x, y, xLabel, yLabel }) {
  const { left, right, top, bottom } = area;
  const height = bottom + 40;
  const frame = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": xLabel });
  for (const tick of x.ticks) {
    const at = x.place(tick);
    frame.append(line("grid", at, top, at, bottom), label(short(tick), at, bottom + 16, "middle", { class: "x" }));
  }
  for (const tick of y?.ticks ?? []) {
    const at = y.place(tick);
    frame.append(line("grid", left, at, right, at), label(short(tick), left - 6, at + 4, "end", { class: "y" }));
  }
  frame.append(label(shortened(xLabel, width), width / 2, height - 5, "middle"), label(yLabel ?? "", 0, 13, "start"));
  return frame;
}

// The nearest heights to the wanted ones, in rising order, that leave a line for each label.
function spreadOut(wanted, bottom) {
  const heights = [...wanted];
  for (let n = 1; n < heights.length; n++) heights[n] = Math.max(heights[n], heights[n - 1] + LINE_HEIGHT);
  for (let n = heights.length - 1; n >= 0; n--) {
    heights[n] = Math.min(heights[n], n + 1 < heights.length ? heights[n + 1] - LINE_HEIGHT : bottom);
  }
  return heights;
}
