// The pictures of a score: an image with a panel's marks laid over it, and the few sample predictions.
const PICTURE_SIDE = 520;
const LABEL_HEIGHT = PICTURE_SIDE / 26;
const BOX_STYLES = {
  found: { colour: [70, 170, 255], width: 2, dashes: "none" },
  missed: { colour: [255, 200, 0], width: 3.5, dashes: "9 6" },
  false: { colour: [230, 0, 40], width: 2.5, dashes: "none" },
};
const labelRuler = document.createElement("canvas").getContext("2d");
labelRuler.font = `${0.85 * LABEL_HEIGHT}px sans-serif`;

const galleryOf = (cell) => gallery.tables[cell.table]?.encoders.find(({ name }) => name === cell.name);

function legendOf(colours = [], lead = "") {
  const items = colours.flatMap(([name, rgb]) => [html("span", {}, colourKey(`rgb(${rgb})`), name), " "]);
  return items.length ? [html("p", { class: "note legend" }, lead, ...items)] : [];
}

// Returns a label whose bottom left corner, or else its centre, is as near as fits to the shares (x, y) of the picture.
function placeLabel({ words, x, y, colour, isCentred = false }, [right, bottom]) {
  const text = words.replace(/[\p{Cc}\p{Cs}\s\uFFFE\uFFFF]+/gu, " "); // XML allows no control characters.
  const width = labelRuler.measureText(text).width + 4;
  const left = Math.max(Math.min(x * right - (isCentred ? width / 2 : 0), right - width), 0);
  const top = Math.max(Math.min(y * bottom - (isCentred ? 0.5 : 1) * LABEL_HEIGHT, bottom - LABEL_HEIGHT), 0);
  const isDark = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] < 110;
  return { text, left, top, width, colour: `rgb(${colour})`, ink: isDark ? "#fff" : "#000" };
}

// Draws the labels in their order. One that would run into an earlier one is left out, since neither could be read.
function drawLabels(labels, size) {
  const placed = [];
  const meet = (a, b) => a.left < b.left + b.width && b.left < a.left + a.width && Math.abs(a.top - b.top) < LABEL_HEIGHT;
  for (const label of labels.map((each) => placeLabel(each, size))) {
    if (!placed.some((other) => meet(label, other))) placed.push(label);
  }
  return placed.flatMap(({ text, left, top, width, colour, ink }) => [
    svg("rect", { x: left, y: top, width, height: LABEL_HEIGHT, fill: colour }),
    svg("text", { x: left + 2, y: top + 0.78 * LABEL_HEIGHT, fill: ink, style: `font: ${labelRuler.font}` }, text),
  ]);
}

function boxOutline({ kind, edges: [left, top, right, bottom] }, [width, height]) {
  const { colour, width: thickness, dashes } = BOX_STYLES[kind];
  const place = { x: left * width, y: top * height, fill: "none" };
  Object.assign(place, { width: Math.max((right - left) * width, 1), height: Math.max((bottom - top) * height, 1) });
  return [
    svg("rect", { ...place, stroke: "#000", opacity: 0.6, "stroke-width": thickness + 1.5 }), // It shows on any image.
    svg("rect", { ...place, class: kind, stroke: `rgb(${colour})`, "stroke-width": thickness, "stroke-dasharray": dashes }),
  ];
}

// Returns the address of one picture of an image and a panel, so that it is enlarged and saved as any other.
function layered(image, { name, tint, tags, boxes }) {
  const size = image.size.map((side) => (side * PICTURE_SIDE) / Math.max(...image.size));
  const [width, height] = size;
  const layer = (key, style) => svg("image", { href: gallery.pictures[key], width, height, preserveAspectRatio: "none", style });
  const parts = [layer(image.picture, name === "errors" ? "filter: grayscale(1)" : "")];
  if (tint) parts.push(layer(tint, "image-rendering: pixelated"));
  // Only the mistakes are named. A missed object may be smaller than a label, so it lies on top of all.
  const [found, falseOnes, missed] = ["found", "false", "missed"].map((kind) => boxes.filter((box) => box.kind === kind));
  parts.push(...[...found, ...falseOnes].flatMap((box) => boxOutline(box, size)));
  const labels = [
    ...tags.map(({ text, x, y, colour }) => ({ words: text, x, y, colour, isCentred: true })),
    ...[...missed, ...falseOnes].map(({ kind, text, edges: [x, y] }) => ({ words: text, x, y, ...BOX_STYLES[kind] })),
  ];
  parts.push(...drawLabels(labels, size), ...missed.flatMap((box) => boxOutline(box, size)));
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height }, ...parts);
  return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(picture))}`;
}

// One of the pictures that stand side by side. `notes` makes what goes below it when it is enlarged.
function panelOf(src, name, title, legend, notes) {
  const opener = enlargeable(html("img", { src, alt: name }), title, () => [...notes(), ...legendOf(legend)]);
  return html("figure", {}, opener, html("figcaption", {}, html("p", { class: "name" }, name), ...legendOf(legend)));
}

// A sample has one legend for the classes of its prediction and its truth together, and one for its errors.
function sampleOf({ panels, text = "", is_wrong: isWrong, legend, error_legend: errorLegend }) {
  const classes = () => legendOf(legend, panels.truth ? "In the prediction or the truth: " : "");
  const pictures = Object.entries(panels).map(([name, key]) => {
    const src = gallery.pictures[key];
    const title = `The ${name}${text && `. ${text}`}`;
    if (name === "errors") return panelOf(src, name, title, errorLegend, () => []);
    return panelOf(src, name, panels.errors ? `The ${name}` : title, [], classes);
  });
  const caption = html("figcaption", {}, html("p", {}, text), ...classes());
  return html("figure", { class: isWrong ? "sample wrong" : "sample" }, html("div", { class: "panels" }, ...pictures), caption);
}

function predictionsOf(cell) {
  const samples = Object.values(galleryOf(cell)?.samples ?? {}).map(sampleOf);
  if (!samples.length) return [];
  return [heading("Predictions of the first run, on random images"), html("div", { class: "gallery" }, ...samples)];
}
