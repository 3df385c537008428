// Every control changes the view, and only the view changes the page.
function activate({ target }) {
  const [opener, column] = [target.closest("[data-cell]"), target.closest(".sheet thead th")];
  if (opener) openCell(cells[opener.dataset.cell]);
  else if (column) sortBy(column);
}

document.addEventListener("click", (event) => (event.target.closest("main svg") ? clickPlot : activate)(event));
document.addEventListener("keydown", (event) => {
  if (!event.target.matches("svg [data-cell]") || !["Enter", " "].includes(event.key)) return;
  event.preventDefault();
  activate(event);
});
byId("filter").addEventListener("input", ({ target }) => changeView({ filter: target.value }, "typing"));
const MENUS = { theme: "theme", plot: "plot-table", cost: "plot-cost", against: "plot-against" };
for (const [key, id] of Object.entries(MENUS)) {
  byId(id).addEventListener("change", ({ target }) => changeView({ [key]: target.value }));
}
byId("reported").firstElementChild.addEventListener("click", (event) => {
  event.preventDefault();
  changeView({ reported: byId("reported").open ? "closed" : "open" });
});
// The event comes late, by when Back or Forward may have opened another cell.
byId("details").addEventListener("close", ({ target }) => target.open || openCell(undefined));

addEventListener("popstate", () => {
  lastChange = null;
  showView();
});
// A phone's address bar changes the height as one scrolls, which draws nothing anew.
addEventListener("resize", showView);
showView();
scrollToSheet(currentView().get("at"));
