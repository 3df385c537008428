// All that a reader has chosen lies in the address, so that a link, a reload and Back each give the same view.
const currentView = () => new URLSearchParams(location.hash.slice(1));
let [lastChange, drawnView] = [null, null];

// Changes the view. An empty value is the default. Changes of one `kind` in a row, such as keystrokes, undo as one.
function changeView(changes, kind = null) {
  const view = currentView();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  if (`${view}` === `${currentView()}`) return;
  history[kind && kind === lastChange ? "replaceState" : "pushState"](null, "", `#${view}`);
  lastChange = kind;
  showView();
}

function showView() {
  const view = currentView();
  const filter = parseFilter((byId("filter").value = view.get("filter") ?? ""));
  document.documentElement.style.colorScheme = byId("theme").value = view.get("theme") ?? "light dark";
  // To draw the page anew as a cell opens would take the focus from the point that has opened it.
  const behindCell = JSON.stringify([...view].filter(([key]) => !["encoder", "in", "show"].includes(key)));
  if (drawnView !== (drawnView = `${innerWidth} ${behindCell}`)) {
    showVerdict(filter);
    showPicks(filter);
    showTables(view, filter);
    showContents(view, filter);
    showShotCurves();
    showPlots(view, filter);
  }
  showCell(view);
  showMistakes(view);
}
