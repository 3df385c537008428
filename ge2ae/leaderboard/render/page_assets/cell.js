// What lies behind one score: its classes, curves, predictions, runs and config.
const heading = (text) => html("h3", {}, text);
let openedCell;

const openCell = (cell) => changeView({ encoder: cell?.name, in: tables[cell?.table]?.title, show: null });

function showCell(view) {
  const cell = cells.find((each) => each.name === view.get("encoder") && tables[each.table].title === view.get("in"));
  if (cell === openedCell) return;
  openedCell = cell;
  byId("enlarged").close();
  if (!cell) return byId("details").close();
  const [body, table] = [byId("details-body"), tables[cell.table]];
  byId("details-title").textContent = `${cell.name}: ${table.title}`;
  const gaps = cell.gaps.map((gap) => html("p", { class: "failed" }, gap));
  body.replaceChildren(note(`Protocol ${table.protocol}.`), ...gaps);
  byId("details").showModal(); // First, since the curves take its width.
  body.scrollTop = 0;
  body.append(...classesOf(cell), ...mistakesOf(cell));
  body.append(...curvesOf(cell, body.clientWidth), ...predictionsOf(cell), ...runsOf(cell));
}

function smallTable(title, header, rows) {
  const row = (values, tag) => html("tr", {}, ...values.map((value, column) => html(column ? tag : "th", {}, value)));
  const body = html("tbody", {}, ...rows.map((values) => row(values, "td")));
  const table = html("table", {}, html("thead", {}, row(header, "th")), body);
  return html("div", {}, heading(title), html("div", { class: "scroll", tabindex: 0 }, table));
}

function classesOf(cell) {
  const { classes } = cell;
  if (!classes) return [];
  const { measures, scores, count, confusions, unit } = classes;
  const title = scores.length < count ? `The ${scores.length} worst of ${count} classes` : "Classes, the worst first";
  const rows = scores.map(([name, ...values]) => [name, ...values.map((value) => value.toFixed(1))]);
  const parts = [smallTable(title, ["class", ...measures], rows)];
  if (confusions.length) {
    const pairs = confusions.map(([truth, predicted, cases, share], place) => [
      confusionOpener(cell, place, `${truth} → ${predicted}`),
      cases.toLocaleString("en", { maximumFractionDigits: 1 }),
      `${share.toFixed(1)}%`,
    ]);
    parts.push(smallTable("Commonest confusions", ["truth → prediction", unit, "of the class"], pairs));
  }
  return [html("div", { class: "pair" }, ...parts)];
}

function plotCurves(name, curves, width) {
  const [points, area] = [curves.flat(), { left: 46, right: width - 16, top: 24, bottom: 180 }];
  const x = linearAxis(points.map(([step]) => step), area.left, area.right, [0, Infinity]);
  const values = points.map(([, value]) => value);
  const y = linearAxis(values, area.bottom, area.top, [Math.min(...values) < 0 ? -Infinity : 0, Infinity]);
  const frame = chart({ width, area, x, y, xLabel: "optimiser steps", yLabel: name });
  curves.forEach((curve, run) => {
    const placed = curve.map(([step, value]) => `${x.place(step)},${y.place(value)}`);
    frame.append(svg("polyline", { points: placed.join(" "), stroke: seriesColour(run) }));
  });
  return frame;
}

function curvesOf(cell, room) {
  const curves = ["loss", tables[cell.table].metric]
    .map((name) => [name, (cell.curves ?? []).map((run) => run[name] ?? [])])
    .filter(([, runs]) => runs.some((curve) => curve.length > 1));
  const charts = curves.map(([name, runs]) => plotCurves(name, runs, room > 640 ? room / 2 - 20 : room - 16));
  return charts.length ? [heading("Training"), html("div", { class: "gallery" }, ...charts)] : [];
}

const shellQuoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

// A command appears once the reader has given the paths that it lacks.
function commandOf({ command, blanks }) {
  const [text, inputs] = [html("pre", {}), blanks.map(() => html("input", { type: "text", spellcheck: false }))];
  function copy({ target }) {
    getSelection().selectAllChildren(text);
    // Unlike the clipboard API, this works on a page that a cluster serves over plain HTTP.
    target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  const box = html("div", { class: "command" }, text, button(copy, {}, "Copy"));
  function update() {
    const paths = inputs.map((input) => input.value.trim());
    const words = blanks.map(({ flag, before, after }, n) => shellQuoted(`${flag}=${before}${paths[n]}${after}`));
    box.hidden = paths.includes("");
    text.textContent = box.hidden ? "" : [command, ...words].join(" ");
    box.lastChild.textContent = "Copy";
  }
  for (const input of inputs) input.addEventListener("input", update);
  update();
  return [...blanks.map(({ question }, n) => html("label", {}, question, inputs[n])), box];
}

function runsOf({ runs, config }) {
  const parts = runs.flatMap((run, index) => [
    html("div", {}, colourKey(seriesColour(index)), run.seeds),
    note([...run.facts, run.folder].join(" · ")),
    note(run.remark ?? "The page is too large to hold this run's command. Choose fewer --rows or --columns."),
    ...(run.command ? commandOf(run) : []),
  ]);
  if (config) parts.push(html("details", {}, html("summary", {}, "Config of the first run"), html("pre", {}, config)));
  return runs.length ? [heading("Runs, and the commands that repeat them"), ...parts] : [];
}
