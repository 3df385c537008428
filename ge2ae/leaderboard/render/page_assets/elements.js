// The page's data, and how elements are made. Names reach the page only as text nodes and attribute values.
const byId = (id) => document.getElementById(id);
const { baseline, marks, tables, cells, gallery } = JSON.parse(byId("data").textContent);
const encoders = [...new Set(cells.map((cell) => cell.name))];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);
const colourKey = (colour) => html("i", { class: "key", style: `background: ${colour}` });

function button(onClick, attributes, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

// Steps of the golden angle keep neighbours apart, however many there are.
const seriesColour = (index) => `oklch(${index % 2 ? 0.7 : 0.56} 0.16 ${(255 + 137.5 * index) % 360})`;
const encoderColour = (name) => seriesColour(encoders.indexOf(name));
