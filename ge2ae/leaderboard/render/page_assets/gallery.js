// A score's mistakes: its worst, those of one confusion, and the images on which another encoder disagrees.
// Each of those is a selection, with a `key` for the address, a `label` for the menu, and `show` to make its parts.
const FIRST_CARDS = 12;
const FIRST_MARKED_CARDS = 3;
let selections = [];
let shownSelection;

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const confusionKey = (place) => `confusion ${place + 1}`;

function formatConfidence(share) {
  if (share === undefined) return "";
  return share > 0.995 && share < 1 ? " (>99%)" : ` (${(100 * share).toFixed(0)}%)`;
}

// The images of a run that have a picture, as { index, text, error, rank, ... }.
function pictured(table, run) {
  const answers = Object.entries(run.answers).filter(([index, answer]) => answer && (!table.hasMarks || run.panels[index]));
  return answers.map(([index, answer]) => ({ index, ...answer }));
}

// `voices` are the runs that speak on the image, each as [name, run]. `remark` is a further line.
function cardOf(table, index, voices, remark) {
  const image = table.images[index];
  const line = (name, text, style = "") => html("p", { class: style }, html("span", {}, `${name}: `), text);
  const errors = voices.map(([, run]) => run.answers[index].error);
  const lines = () => [
    ...(image.truth ? [line("truth", image.truth, "truth")] : []),
    ...voices.map(([name, { answers }], place) => {
      const { text, confidence } = answers[index];
      const style = errors[place] === Math.max(...errors) ? "answer worse" : "answer better";
      return line(name, text + formatConfidence(confidence), style);
    }),
    ...(remark ? [html("p", {}, remark)] : []),
  ];
  const notes = () => [html("div", { class: "answers" }, ...lines())];
  const caption = html("figcaption", { class: "answers" }, ...lines(), html("p", { class: "path" }, image.path));
  if (!table.hasMarks) {
    const picture = html("img", { src: gallery.pictures[image.picture], alt: image.path });
    return html("figure", { class: "mistake" }, enlargeable(picture, image.path, notes), caption);
  }
  const panels = panelsToShow(index, voices).map(([name, panel]) =>
    panelOf(layered(image, panel), name, `${image.path}: ${name}`, panel.legend, notes),
  );
  const row = html("div", { class: "panels" }, ...panels);
  return html("figure", { class: "mistake marked", style: `--panels: ${panels.length}` }, row, caption);
}

// Two encoders' predictions stand side by side, if both have kept the image, and the truth beside them.
function panelsToShow(index, voices) {
  if (voices.length === 1) return voices[0][1].panels[index].map((panel) => [panel.name, panel]);
  const kept = voices.filter(([, run]) => run.panels[index]).map(([name, run]) => [name, run.panels[index]]);
  const named = (panels, wanted) => panels.filter(({ name }) => name === wanted);
  const predictions = kept.flatMap(([name, panels]) => named(panels, "prediction").map((panel) => [name, panel]));
  return [...predictions, ...named(kept[0][1], "truth").map((panel) => ["truth", panel])];
}

// Shows the first of some `images`, a button for the others, and how many that is of `what` there is.
function cardsOf(table, images, cardOfImage, what) {
  if (!images.length) return [html("p", { class: "note showing" }, `The page has no picture of the ${what}.`)];
  const [line, cards] = [html("p", { class: "note showing" }), html("div", { class: "cards" })];
  const more = button(showAll, { class: "more" });
  function showFirst(count) {
    cards.append(...images.slice(cards.children.length, count).map(cardOfImage));
    line.textContent = `Showing ${cards.children.length} of ${what}.`;
    more.textContent = `Show ${images.length - count} more`;
    more.hidden = count >= images.length;
  }
  function showAll() {
    const first = cards.children.length;
    showFirst(images.length);
    cards.children[first].querySelector("button").focus({ preventScroll: true });
  }
  showFirst(table.hasMarks ? FIRST_MARKED_CARDS : FIRST_CARDS);
  return [line, cards, more];
}

function worstOf(table, run) {
  if (!run.mistakes) return [note("This run makes no mistake.")];
  const mistakes = pictured(table, run).filter(({ error }) => error).sort((a, b) => a.rank - b.rank);
  const worst = mistakes.filter(({ rank }, place) => rank === place); // Past a gap, they would not be the worst.
  const card = ({ index }) => cardOf(table, index, [["prediction", run]]);
  return cardsOf(table, worst, card, `${counted(run.mistakes, "image")} with a mistake, ${table.order}`);
}

function confusedOf(table, cell, runs, place) {
  const [truth, predicted] = cell.classes.confusions[place];
  const imagesOf = (run) => pictured(table, run).filter(({ confusions }) => confusions?.[place]);
  const found = runs.find(([, run]) => imagesOf(run).length) ?? runs.find(([, run]) => run.confusions[place]);
  if (!found) return [note("The page has no picture of this confusion.")];
  const [number, run] = found;
  const images = imagesOf(run).sort((a, b) => b.confusions[place] - a.confusions[place] || a.rank - b.rank);
  function card({ index, confusions }) {
    const remark = `${truth} → ${predicted}: ${confusions[place].toLocaleString("en")} ${cell.classes.unit}`;
    return cardOf(table, index, [["prediction", run]], table.hasMarks && remark);
  }
  const which = cell.runs.length > 1 ? `, in the run with ${cell.runs[number].seeds}` : "";
  const total = run.confusions[place];
  return cardsOf(table, images, card, `${counted(total, "image")} where ${truth} is taken for ${predicted}${which}`);
}

function disagreementOf(table, own, other, [better, worse, equallyWrong, bothRight]) {
  const voices = [own, other].map(({ name, runs }) => [name, runs[0]]);
  const leads = (name) => (table.isRightOrWrong ? `Only ${name} is right` : `${name} has the smaller error`);
  const equal = table.isRightOrWrong ? "Both are wrong" : "Both are equally wrong";
  const counts = [[leads(own.name), better], [leads(other.name), worse], [equal, equallyWrong], ["Both are right", bothRight]];
  const items = counts.map(([text, count]) => html("li", {}, html("strong", {}, count.toLocaleString("en")), " ", text));
  const indices = [...new Set(voices.flatMap(([, run]) => pictured(table, run).map(({ index }) => index)))];

  function part(title, total, winner, loser) {
    const gap = (index) => loser.runs[0].answers[index]?.error - winner.runs[0].answers[index]?.error;
    const rank = (index) => loser.runs[0].answers[index].rank;
    const drawn = (index) => voices.filter(([, run]) => run.panels[index]).length; // Those with both answers first.
    const shown = indices.filter((index) => gap(index) > 0);
    shown.sort((a, b) => drawn(b) - drawn(a) || gap(b) - gap(a) || rank(a) - rank(b));
    const parts = cardsOf(table, shown, (index) => cardOf(table, index, voices), counted(total, "image"));
    return total ? [html("section", {}, html("h4", {}, title), ...parts)] : [];
  }
  const compared = cells.filter((cell) => cell.table === openedCell.table && [own.name, other.name].includes(cell.name));
  const runs = compared.some((cell) => cell.runs.length > 1) ? ", in the first run of each" : "";
  const caution = table.isRightOrWrong ? "" : " The score weighs errors in another way, so it may favour the other encoder.";
  return [
    html("ul", { class: "counts" }, ...items),
    note(`These count all scored images${runs}.${caution}`),
    ...part(leads(own.name), better, own, other),
    ...part(leads(other.name), worse, other, own),
  ];
}

// Returns the groups of the menu, each as [label, selections].
function selectionsOf(cell) {
  const [table, own] = [gallery.tables[cell.table], galleryOf(cell)];
  const runs = Object.entries(own?.runs ?? {});
  if (!runs.length) return [];
  const worst = runs.map(([number, run]) => ({
    key: number > 0 ? `run ${Number(number) + 1}` : "",
    label: cell.runs.length > 1 ? `Worst mistakes, ${cell.runs[number].seeds}` : "Worst mistakes",
    show: () => worstOf(table, run),
  }));
  const confusions = (cell.classes?.confusions ?? []).map(([truth, predicted], place) => ({
    key: confusionKey(place),
    label: `${truth} → ${predicted}`,
    show: () => confusedOf(table, cell, runs, place),
  }));
  const others = Object.entries(own.versus ?? {}).map(([place, counts]) => ({
    key: `versus ${table.encoders[place].name}`,
    label: `Disagreements with ${table.encoders[place].name}`,
    show: () => disagreementOf(table, own, table.encoders[place], counts),
  }));
  const groups = [["Mistakes", worst], ["Other encoders", others], ["Confusions", confusions]];
  return groups.filter(([, members]) => members.length);
}

// Returns the gallery's frame, which `showMistakes` fills.
function mistakesOf(cell) {
  const groups = selectionsOf(cell);
  selections = groups.flatMap(([, members]) => members);
  shownSelection = undefined;
  if (!selections.length) return [];
  const option = ({ key, label }) => html("option", { value: key }, label);
  const options = groups.map(([label, members]) => html("optgroup", { label }, ...members.map(option)));
  const menu = html("select", { id: "mistakes-menu" }, ...options);
  menu.addEventListener("change", () => changeView({ show: menu.value }));
  const { remark } = gallery.tables[cell.table];
  const parts = [html("label", {}, "Show", menu), ...(remark ? [note(remark)] : []), html("div", { id: "mistakes-body" })];
  return [html("section", { id: "mistakes" }, heading("Mistakes"), ...parts)];
}

function showMistakes(view) {
  const selection = selections.find(({ key }) => key === view.get("show")) ?? selections[0];
  if (!openedCell || selection === shownSelection) return;
  shownSelection = selection;
  byId("mistakes-menu").value = selection.key;
  byId("mistakes-body").replaceChildren(...selection.show());
}

// Returns a confusion's name for its table: as a button that opens its images, if the score has a gallery.
function confusionOpener(cell, place, text) {
  function open() {
    changeView({ show: confusionKey(place) });
    byId("mistakes").scrollIntoView();
    byId("mistakes-menu").focus({ preventScroll: true });
  }
  return Object.keys(galleryOf(cell)?.runs ?? {}).length ? button(open, { class: "confusion" }, text) : text;
}
