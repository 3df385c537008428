"use strict";
// Names reach the page only as text nodes and attribute values, never as markup.
const byId = (id) => document.getElementById(id);
const { tables, cells } = JSON.parse(byId("data").textContent);
const SERIES = ["#2f7ed8", "#e07b00", "#1a9e74", "#c2559b", "#8a6fd6"];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);
const short = (number) => String(Number(number.toPrecision(3)));

// Sorting and filtering

function sortBy(heading) {
  const column = heading.cellIndex;
  const first = column ? "descending" : "ascending";
  const order = { ascending: "descending", descending: "ascending" }[heading.ariaSort] ?? first;
  for (const other of heading.parentNode.cells) other.ariaSort = other === heading ? order : null;
  const sign = order === "ascending" ? 1 : -1;
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    const absent = !a.dataset.value - !b.dataset.value; // A cell with no number goes last, either way.
    return absent || sign * (a.dataset.value - b.dataset.value || a.textContent.localeCompare(b.textContent));
  });
  body.append(...rows);
}

// Every word must occur in the row's name or in its table's title.
function matches(name, title) {
  const text = `${name} ${title}`.toLowerCase();
  return byId("filter").value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function filter() {
  const sheets = [...document.querySelectorAll(".sheet")];
  for (const sheet of sheets) {
    const rows = [...sheet.querySelector("tbody").rows];
    for (const row of rows) row.hidden = !matches(row.cells[0].textContent, sheet.firstChild.textContent);
    sheet.hidden = rows.every((row) => row.hidden);
  }
  byId("no-match").hidden = sheets.some((sheet) => !sheet.hidden && !sheet.closest("#reported"));
  plotCosts();
}

// Charts

function axis(values, start, end, logarithmic) {
  const warp = logarithmic ? Math.log10 : (value) => value;
  let [low, high] = [Math.min(...values.map(warp)), Math.max(...values.map(warp))];
  const margin = Math.max(0.08 * (high - low), logarithmic ? 0.2 : 0) || 1;
  [low, high] = [low - margin, high + margin];
  let ticks;
  if (logarithmic) {
    const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) }, (_, n) => 10 ** (Math.floor(low) + n));
    const factors = high - low > 2 ? [1] : high - low > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
    ticks = decades.flatMap((decade) => factors.map((factor) => factor * decade));
  } else {
    const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
    const step = unit * [1, 2, 5, 10].find((factor) => (high - low) / (unit * factor) <= 6);
    ticks = Array.from({ length: 7 }, (_, n) => (Math.ceil(low / step) + n) * step);
  }
  const place = (value) => start + ((end - start) * (warp(value) - low)) / (high - low);
  return { place, ticks: ticks.filter((tick) => warp(tick) >= low && warp(tick) <= high) };
}

function chart({ width, height, xs, ys, xLabel, yLabel, logarithmic }) {
  const [left, bottom] = [46, height - 38];
  const [x, y] = [axis(xs, left, width - 12, logarithmic), axis(ys, bottom, 24)];
  const label = (text, atX, atY, anchor) => svg("text", { x: atX, y: atY, "text-anchor": anchor }, text);
  const line = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });
  const frame = svg(
    "svg",
    { width, height, role: "group", "aria-label": `${yLabel} against ${xLabel}` },
    ...x.ticks.flatMap((t) => [line(x.place(t), 24, x.place(t), bottom), label(short(t), x.place(t), bottom + 15, "middle")]),
    ...y.ticks.flatMap((t) => [line(left, y.place(t), width - 12, y.place(t)), label(short(t), left - 6, y.place(t) + 4, "end")]),
    label(xLabel, (left + width) / 2, height - 4, "middle"),
    label(yLabel, 0, 12, "start"),
  );
  return { frame, x: x.place, y: y.place };
}

function costUnit(kind, costs) {
  if (kind === "parameters") return [1e-6, "million parameters"];
  return Math.max(...costs) >= 2 ? [1, "device-hours"] : [60, "device-minutes"];
}

function plotCosts() {
  const [table, kind] = [Number(byId("plot-table").value), byId("plot-cost").value];
  const shown = cells.filter((c) => c.table === table && c.costs?.[kind] > 0 && matches(c.name, tables[table].title));
  if (!shown.length) return byId("plot").replaceChildren(note("No run of this task has that cost on record."));
  const [factor, unit] = costUnit(kind, shown.map((cell) => cell.costs[kind]));
  const width = byId("plot").clientWidth;
  const { frame, x, y } = chart({
    width,
    height: 320,
    xs: shown.map((cell) => factor * cell.costs[kind]),
    ys: shown.flatMap((cell) => [cell.mean - cell.std, cell.mean + cell.std]),
    xLabel: `${unit} (log scale)`,
    yLabel: tables[table].label,
    logarithmic: true,
  });
  const labelled = [];
  for (const cell of shown) {
    const [cx, cy] = [x(factor * cell.costs[kind]), y(cell.mean)];
    const score = cell.mean.toFixed(tables[table].digits);
    const description = `${cell.name}: ${score} at ${short(factor * cell.costs[kind])} ${unit}`;
    const point = svg(
      "g",
      { class: "point", tabindex: 0, role: "button", "aria-label": description, "data-cell": cells.indexOf(cell) },
      svg("title", {}, description),
      svg("line", { x1: cx, x2: cx, y1: y(cell.mean - cell.std), y2: y(cell.mean + cell.std) }),
      svg("circle", { cx, cy, r: 4.5 }),
    );
    const isFree = (height) => labelled.every(([atX, atY]) => Math.abs(atY - height) > 13 || Math.abs(atX - cx) > 160);
    const height = [cy, cy + 14, cy - 14].find(isFree);
    if (height) {
      const side = cx > width / 2 ? { x: cx - 9, "text-anchor": "end" } : { x: cx + 9 };
      point.append(svg("text", { ...side, y: height + 4 }, cell.name));
      labelled.push([cx, height]);
    }
    frame.append(point);
  }
  byId("plot").replaceChildren(frame);
}

function plotCurves(name, curves, width) {
  const points = curves.flat();
  const [xs, ys] = [points.map(([step]) => step), points.map(([, value]) => value)];
  const { frame, x, y } = chart({ width, height: 220, xs, ys, xLabel: "optimiser steps", yLabel: name });
  curves.forEach((curve, run) => {
    const placed = curve.map(([step, value]) => `${x(step)},${y(value)}`);
    frame.append(svg("polyline", { points: placed.join(" "), stroke: SERIES[run % SERIES.length] }));
  });
  return frame;
}

// A cell's runs

function openCell(cell) {
  const [body, table] = [byId("details-body"), tables[cell.table]];
  const heading = (text) => html("h3", {}, text);
  byId("details-title").textContent = `${cell.name}: ${table.title}`;
  body.replaceChildren(...cell.gaps.map((gap) => html("p", { class: "failed" }, gap)));
  byId("details").showModal();

  const curves = ["loss", table.metric]
    .map((name) => [name, (cell.curves ?? []).map((run) => run[name] ?? [])])
    .filter(([, runs]) => runs.some((curve) => curve.length > 1));
  if (curves.length) {
    const width = body.clientWidth > 640 ? body.clientWidth / curves.length - 20 : body.clientWidth - 16;
    const charts = curves.map(([name, runs]) => plotCurves(name, runs, width));
    body.append(heading("Training"), html("div", { class: "gallery" }, ...charts));
  }
  if (cell.pictures?.length) {
    const pictures = cell.pictures.map((src, index) => html("img", { src, alt: `Prediction ${index + 1}` }));
    body.append(heading("Predictions of the first run"), html("div", { class: "gallery" }, ...pictures));
  }
  if (cell.runs.length) body.append(heading("Runs, and the commands that repeat them"));
  cell.runs.forEach((run, index) => {
    const key = html("span", { style: `color: ${SERIES[index % SERIES.length]}`, "aria-hidden": true }, "● ");
    body.append(html("div", {}, key, run.seeds), note(run.facts.join(" · ")), html("pre", {}, run.command));
  });
  if (cell.config) {
    body.append(html("details", {}, html("summary", {}, "Config of the first run"), html("pre", {}, cell.config)));
  } else if (cell.runs.length) {
    body.append(note("The page holds no config for this cell. Look in the run's folder."));
  }
}

function activate({ target }) {
  const [opener, heading] = [target.closest("[data-cell]"), target.closest("thead th")];
  if (opener) openCell(cells[opener.dataset.cell]);
  else if (heading) sortBy(heading);
}

document.addEventListener("click", activate);
byId("plot").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  activate(event);
});
byId("filter").addEventListener("input", filter);
byId("theme").addEventListener("change", ({ target }) => (document.documentElement.style.colorScheme = target.value));
byId("plot-table").append(...tables.map((table, index) => html("option", { value: index }, table.title)));
byId("cost").addEventListener("change", plotCosts);
addEventListener("resize", plotCosts);
plotCosts();
