// Which point of a plot the pointer means. What lies on top does not count, since a neighbour's lines cross a point.
const POINT_REACH = 24;
// Points whose centres are closer than this overlap.
const POINT_WIDTH = 9;
let pressedAt = null;

const distanceBetween = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

// Returns the nearest marker, and then those that overlap it. A name stands for its own marker alone.
function markersAt(target, place) {
  const own = target.closest(".gain") ?? (target.matches("text, rect") && target.closest(".point"));
  if (own) return [own];
  const points = [...target.closest("svg").querySelectorAll("[data-cell]")].map((marker) => {
    const { left, top, width, height } = marker.querySelector("circle").getBoundingClientRect();
    return { marker, x: left + width / 2, y: top + height / 2 };
  });
  const [nearest] = points.sort((a, b) => distanceBetween(a, place) - distanceBetween(b, place));
  if (!nearest || distanceBetween(nearest, place) > POINT_REACH) return [];
  return points.filter((point) => distanceBetween(point, nearest) < POINT_WIDTH).map((point) => point.marker);
}

// Opens one of some points that overlap, and offers the others.
function openPoint(cell, crowd) {
  openCell(cell);
  if (crowd.length < 2) return;
  const nameOf = (each) => (each.table === cell.table ? each.name : `${each.name}: ${tables[each.table].title}`);
  const opener = (each) => button(() => openPoint(each, crowd), {}, nameOf(each));
  const others = crowd.filter((each) => each !== cell).map(opener);
  byId("details-body").prepend(html("p", { id: "crowd", class: "note" }, "Also at this point:", ...others));
}

function clickPlot(event) {
  // A browser moves a tap's click onto a shape of its own choice. A screen reader's click has no place at all.
  const markers = event.detail ? markersAt(event.target, pressedAt) : [event.target.closest("[data-cell]")];
  const crowd = markers.filter(Boolean).map((marker) => cells[marker.dataset.cell]);
  if (crowd.length) openPoint(crowd[0], crowd);
}

// Shows beforehand what a click would open.
function hoverPlot({ target, clientX: x, clientY: y }) {
  const frame = target.closest("main svg");
  const markers = frame ? markersAt(target, { x, y }) : [];
  document.querySelector(".pointed")?.classList.remove("pointed");
  markers[0]?.classList.add("pointed");
  if (frame) frame.parentNode.title = markers.map((marker) => marker.ariaLabel).join("\n");
}

document.addEventListener("pointerdown", ({ clientX: x, clientY: y }) => (pressedAt = { x, y }));
document.addEventListener("pointermove", hoverPlot);
