// The score against the number of shots, drawn from the rows and columns that the filter leaves in the table below.
const ALL_LABELS_WIDTH = 48;

function showShotCurves() {
  for (const { section, headings, rows } of sheets) {
    const place = section.querySelector(".curve");
    if (!place || !section.checkVisibility()) continue;
    const columns = headings.filter((heading) => heading.dataset.table && !heading.hidden);
    const curves = rows
      .filter((row) => !row.hidden)
      .map((row) => columns.flatMap((heading) => pointOf(row.cells[heading.cellIndex], place.dataset.metric)))
      .filter((points) => points.length);
    const counts = [...new Set(curves.flat().map(({ shots }) => shots))].filter(Boolean).sort((a, b) => a - b);
    place.replaceChildren(...(counts.length > 1 ? plotShots(curves, counts, place) : []));
  }
}

// A point without `shots` is the score with all labels.
function pointOf(place, metric) {
  const cell = cells[place.querySelector("[data-cell]")?.dataset.cell];
  const score = cell?.scores.find((each) => each.metric === metric);
  if (!score) return [];
  const [low, high, covers] = score.interval ?? [score.mean, score.mean];
  return [{ cell, shots: tables[cell.table].shots, mean: score.mean, low, high, covers }];
}

function plotShots(curves, counts, { clientWidth: width, dataset: { metric } }) {
  curves.sort((a, b) => b.at(-1).mean - a.at(-1).mean);
  const points = curves.flat();
  const table = tables[points.find(({ shots }) => shots).cell.table];
  const full = points.find(({ shots }) => !shots);
  // Names that would be cut short beside the curves stand below them.
  const names = Math.max(...points.map(({ cell }) => textWidth(cell.name)));
  const hasRoom = names < 0.3 * width;
  const bottom = 28 + Math.max(260, LINE_HEIGHT * curves.length);
  const area = { left: 46, right: width - (hasRoom ? names + 24 : 4), top: 28, bottom };
  const axis = logAxis(counts, area.left, area.right - (full ? ALL_LABELS_WIDTH : 0));
  const ticks = counts.reduce((kept, count) => {
    const fits = !kept.length || axis.place(count) - axis.place(kept.at(-1)) > textWidth(`${count}`) + 6;
    return fits ? [...kept, count] : kept;
  }, []);
  const x = { ...axis, ticks };
  const reach = points.flatMap(({ low, high }) => [low, high]);
  const y = linearAxis(reach, area.bottom, area.top, table.isPercent ? [0, 100.001] : undefined);
  const frame = chart({ width, area, x, y, xLabel: "training images a class (log scale)", yLabel: table.label });
  frame.ariaLabel = `${metric} against the training images a class. The table below has the same scores.`;

  // The scores with all labels stand off the axis, side by side, so that their intervals do not cover each other.
  const fullStart = area.right - ALL_LABELS_WIDTH;
  if (full) {
    const middle = fullStart + ALL_LABELS_WIDTH / 2;
    frame.append(line("zero", fullStart, area.top, fullStart, area.bottom));
    frame.append(label("all", middle, area.bottom + 16, "middle"));
  }
  const heights = spreadOut(curves.map((curve) => y.place(curve.at(-1).mean)), area.bottom);
  curves.forEach((curve, row) => {
    const fullX = fullStart + (ALL_LABELS_WIDTH * (row + 1)) / (curves.length + 1);
    const xOf = ({ shots }) => (shots ? x.place(shots) : fullX);
    const few = curve.filter(({ shots }) => shots);
    const path = (some, key) => some.map((point) => `${xOf(point)},${y.place(point[key])}`).join(" ");
    const [last, { name }] = [curve.at(-1), curve[0].cell];
    const naming = [
      line("leader", xOf(last), y.place(last.mean), area.right + 12, heights[row]),
      svg("rect", { x: area.right + 12, y: heights[row] - 3, width: 6, height: 6 }),
      label(name, area.right + 23, heights[row] + 4, "start", { class: "name" }),
    ];
    const shapes = [
      svg("polygon", { class: "band", points: `${path(few, "high")} ${path(few.toReversed(), "low")}` }),
      svg("polyline", { points: path(few, "mean") }),
      ...(hasRoom ? naming : []),
      ...curve.map((point) => shotMarker(point, xOf(point), y, table, few.length > 1)),
    ];
    frame.append(svg("g", { class: "series", fill: encoderColour(name), stroke: encoderColour(name) }, ...shapes));
  });
  const hollow = full ? ` A hollow point is ${tables[full.cell.table].task}, with all training images.` : "";
  const isMarked = points.some(({ covers }) => marks[covers]);
  const marked = isMarked ? " One that the table marks leaves some noise out." : "";
  const keys = curves.flatMap(([{ cell }]) => [html("span", {}, colourKey(encoderColour(cell.name)), cell.name), " "]);
  const legend = hasRoom ? [] : [html("p", { class: "note legend" }, ...keys)];
  return [frame, ...legend, note(`A band joins the 95% intervals.${marked}${hollow}`)];
}

function shotMarker({ cell, shots, mean, low, high, covers }, cx, y, table, hasBand) {
  const bounds = covers ? `from ${written(low, table)} to ${written(high, table)}` : "with no interval";
  const description = `${cell.name}, ${shots ? `${shots}-shot` : "all labels"}: ${written(mean, table)}, ${bounds}`;
  const bar = shots && hasBand ? [] : [line("interval", cx, y.place(low), cx, y.place(high))];
  const point = svg("circle", { class: shots ? "" : "unsure", cx, cy: y.place(mean), r: 4 });
  return marker("point", cell, description, ...bar, point);
}
