// The gains with their intervals, and the score against the cost, of one table.
const COSTS = {
  latency: "latency for one image",
  run: "device time of a run",
  speed: "throughput",
  parameters: "parameters",
  pretraining: "device time of pre-training",
};

// A menu holds only what the filter leaves. If that lacks the wanted choice, it shows the first.
function choose(id, choices, wanted) {
  const menu = byId(id);
  menu.replaceChildren(...choices.map(([value, text]) => html("option", { value }, text)));
  menu.selectedIndex = Math.max(choices.findIndex(([value]) => value === wanted), 0);
  menu.parentNode.hidden = !choices.length;
  return choices[menu.selectedIndex]?.[0];
}

function showPlots(view, filter) {
  const scored = cells.filter((cell) => cell.scores.length && filter.showsCell(cell));
  byId("cost").hidden = !scored.length;
  const byTable = Map.groupBy(scored, (cell) => tables[cell.table].title);
  const titles = [...byTable.keys()];
  const wanted = byTable.has(view.get("plot")) ? view.get("plot") : titles.find((each) => byTable.get(each).length > 1);
  const shown = byTable.get(choose("plot-table", titles.map((title) => [title, title]), wanted));
  if (!shown) return [byId("gains"), byId("plot")].forEach((plot) => plot.replaceChildren());

  const table = tables[shown[0].table];
  const isShown = (name) => shown.some((cell) => cell.name === name);
  const names = table.references.map(([name]) => name).sort((a, b) => isShown(b) - isShown(a));
  const others = names.filter((name) => shown.some((cell) => cell.name !== name));
  const asked = others.includes(view.get("against")) ? view.get("against") : isShown(baseline) && baseline;
  const reference = choose("plot-against", others.map((name) => [name, name]), asked);
  const alone = note("This table has one encoder, so there is no gain to plot.");
  byId("gains").replaceChildren(...(others.length ? plotGains(table, shown, reference) : [alone]));

  const known = Object.entries(COSTS).filter(([kind]) => shown.some((cell) => cell.costs[kind] > 0));
  const kind = choose("plot-cost", known, view.get("cost"));
  byId("plot").replaceChildren(...(kind ? plotCosts(table, shown, kind) : []));
}

function gainOf(cell, reference) {
  const { references, names } = tables[cell.table];
  const gains = references.find(([name]) => name === reference)?.[1];
  return cell.name === reference ? undefined : gains?.[names.indexOf(cell.name)];
}

function marker(kind, cell, description, ...shapes) {
  const colour = encoderColour(cell.name);
  const control = { tabindex: 0, role: "button", "aria-label": description, "data-cell": cells.indexOf(cell) };
  return svg("g", { class: kind, fill: colour, stroke: colour, ...control }, ...shapes);
}

const nameWidth = (shown, width) => Math.min(Math.max(...shown.map((cell) => textWidth(cell.name))), 0.36 * width);

function plotGains(table, shown, reference) {
  const others = shown.filter((cell) => cell.name !== reference);
  const gains = others.map((cell) => gainOf(cell, reference));
  const signed = (value) => (value < 0 ? "" : "+") + written(value, table);
  const width = byId("gains").clientWidth;
  const names = nameWidth(others, width);
  const area = { left: names + 12, right: width - 60, top: 8, bottom: 8 + 1.4 * LINE_HEIGHT * others.length };
  const reach = gains.flatMap(([value, interval]) => interval?.slice(0, 2) ?? [value]);
  const x = linearAxis([0, ...reach], area.left, area.right);
  const frame = chart({ width, area, x, xLabel: `gain in ${table.metric}, with its 95% interval` });
  frame.append(line("zero", x.place(0), area.top, x.place(0), area.bottom));
  gains.forEach(([value, interval], row) => {
    const [cell, y] = [others[row], area.top + 1.4 * LINE_HEIGHT * (row + 0.5)];
    const [low, high, covers] = interval ?? [value, value];
    const bounds = interval ? `from ${signed(low)} to ${signed(high)} over ${covers}` : "with no interval";
    const shapes = [
      label(shortened(cell.name, names), 0, y + 4, "start", { class: "name" }),
      line("interval", x.place(low), y, x.place(high), y),
      svg("circle", { class: interval && low * high > 0 ? "" : "unsure", cx: x.place(value), cy: y, r: 4.5 }),
      label(signed(value) + (interval ? (marks[covers] ?? "") : "*"), width, y + 4, "end"),
    ];
    frame.append(marker("gain", cell, `${cell.name}: ${signed(value)}, ${bounds}`, ...shapes));
  });
  const lacking = gains.some(([, interval]) => !interval) ? " A gain marked * has no interval." : "";
  return [frame, note(`Positive is better. A hollow point is not shown to differ from zero.${lacking}`)];
}

function costUnit(kind, costs) {
  if (kind === "parameters") return [1e-6, "million parameters"];
  if (kind === "latency") return [1, "ms for one image"];
  if (kind === "speed") return [1, "images a second"];
  return Math.max(...costs) >= 2 ? [1, "device-hours"] : [60, "device-minutes"];
}

// The names stand in a column beside the plot, each joined to its point, so that none can cover another.
function plotCosts(table, all, kind) {
  const shown = all.filter((cell) => cell.costs[kind] > 0).sort((a, b) => b.scores[0].mean - a.scores[0].mean);
  const [factor, unit] = costUnit(kind, shown.map((cell) => cell.costs[kind]));
  const unbeaten = kind === "latency" ? table.unbeaten : [];
  const bounds = ({ scores: [{ mean, interval }] }) => interval?.slice(0, 2) ?? [mean, mean];
  const width = byId("plot").clientWidth;
  const names = nameWidth(shown, width);
  const area = { left: 46, right: width - names - 24, top: 28, bottom: 28 + Math.max(220, LINE_HEIGHT * shown.length) };
  const x = logAxis(shown.map((cell) => factor * cell.costs[kind]), area.left, area.right);
  const y = linearAxis(shown.flatMap(bounds), area.bottom, area.top, table.isPercent ? [0, 100.001] : undefined);
  const frame = chart({ width, area, x, y, xLabel: `${unit} (log scale)`, yLabel: table.label });
  const heights = spreadOut(shown.map((cell) => y.place(cell.scores[0].mean)), area.bottom);
  shown.forEach((cell, row) => {
    const [cost, { mean }] = [factor * cell.costs[kind], cell.scores[0]];
    const [cx, cy, [low, high]] = [x.place(cost), y.place(mean), bounds(cell)];
    const isUnbeaten = unbeaten.includes(cell.name);
    const shapes = [
      line("leader", cx, cy, area.right + 12, heights[row]),
      line("interval", cx, y.place(low), cx, y.place(high)),
      svg("circle", { cx, cy, r: 4.5 }),
      ...(isUnbeaten ? [svg("circle", { class: "unbeaten", cx, cy, r: 8, fill: "none" })] : []),
      svg("rect", { x: area.right + 12, y: heights[row] - 3, width: 6, height: 6 }),
      label(shortened(cell.name, names), area.right + 23, heights[row] + 4, "start", { class: "name" }),
    ];
    const description = `${cell.name}: ${written(mean, table)} at ${short(cost)} ${unit}${isUnbeaten ? ", unbeaten" : ""}`;
    frame.append(marker("point", cell, description, ...shapes));
  });
  const absent = all.filter((cell) => !shown.includes(cell)).map((cell) => cell.name);
  const remarks = [
    shown.some((cell) => unbeaten.includes(cell.name)) && "A ring is the table's ★: no encoder beats it on both axes.",
    kind === "latency" && table.latencyOn.length > 1 && `These are of several machines: ${table.latencyOn.join(", ")}.`,
    absent.length && `This cost is not on record for ${absent.join(", ")}.`,
  ];
  return [frame, ...remarks.filter(Boolean).map((text) => note(text))];
}
