// The verdict under a filter. Ranks and their tests are Python's, so the page can only choose among those it was given.
const verdictOfAll = [...byId("verdict").childNodes];
const pairVerdicts = [...document.querySelectorAll("template[data-pair]")];

// Two encoders have a verdict of their own only while all of their scores are shown, since it rests on them all.
function pairVerdictOf(shown, names) {
  if (names.length !== 2 || shown.length !== cells.filter((cell) => names.includes(cell.name)).length) return undefined;
  return pairVerdicts.find((each) => JSON.parse(each.dataset.pair).every((name) => names.includes(name)));
}

function showVerdict(filter) {
  const shown = cells.filter(filter.showsCell);
  const names = [...new Set(shown.map((cell) => cell.name))];
  const pair = pairVerdictOf(shown, names);
  byId("verdict").replaceChildren(...(pair ? [pair.content.cloneNode(true)] : verdictOfAll));
  byId("verdict").classList.toggle("unfiltered", !pair && shown.length < cells.length);
  byId("scope").hidden = shown.length === cells.length;
  byId("scope").textContent = pair
    ? `This verdict is of ${names.join(" and ")} alone. Ranks and bold scores are still of all.`
    : "This verdict is of all encoders and tables, despite the filter. So are ranks and bold scores.";
}
