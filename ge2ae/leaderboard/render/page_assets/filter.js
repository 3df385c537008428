// The filter. Words that name encoders, tasks or datasets each add to their kind, and any other word narrows all.
// Case, accents and hyphens do not count, so that `ge2ae` finds "Ge²-AE".
const ACCENTS_AND_HYPHENS = /\p{M}|(?<=[\p{L}\p{N}])[-_]/gu;
const fold = (text) => text.normalize("NFKD").toLowerCase().replace(ACCENTS_AND_HYPHENS, "").replace(/\s+/g, " ");
const textsOf = (selector) => [...document.querySelectorAll(selector)].map((node) => fold(node.textContent));
const allNames = [...encoders.map(fold), ...textsOf(".apart tbody th")];
const allTitles = [...tables.map((table) => fold(table.title)), ...textsOf(".apart > :first-child")];

const wholeNames = new Set([...encoders, ...tables.flatMap(({ task, dataset }) => [task, dataset])].map(fold));

// The next word is the longest whole name, spaces and all. Double quotes mark a word's ends where that would mislead.
function firstWord(text) {
  const [inQuotes, inner] = text.match(/^"((?:[^"]|"")*)"?/) ?? [];
  const unquoted = inner?.replaceAll('""', '"');
  if (inQuotes && wholeNames.has(fold(unquoted))) return [unquoted, inQuotes.length];
  const starts = [...text.matchAll(/[\s,]|$/g)].map(({ index }) => text.slice(0, index));
  const name = starts.findLast((start) => wholeNames.has(fold(start)));
  if (name) return [name, name.length];
  return inQuotes ? [unquoted, inQuotes.length] : [starts[0], starts[0].length];
}

function wordsOf(text) {
  const words = [];
  while ((text = text.replace(/^[\s,]+/, ""))) {
    const [word, length] = firstWord(text);
    words.push(word);
    text = text.slice(length);
  }
  return words.filter(Boolean);
}

// Writes words so that they read back as the same, with quotes only if they need them.
function textOf(words) {
  const plain = words.join(", ");
  if (JSON.stringify(wordsOf(plain)) === JSON.stringify(words)) return plain;
  return words.map((word) => `"${word.replaceAll('"', '""')}"`).join(", ");
}

function parseFilter(text) {
  const [words, picked, parts, narrowing] = [wordsOf(text), new Set(), [], []];
  const wanted = { task: [], dataset: [] };
  for (const word of words) {
    const part = fold(word);
    const named = encoders.includes(word) ? [word] : encoders.filter((name) => fold(name) === part);
    const isIn = (texts) => texts.some((each) => each.includes(part));
    const kind = Object.keys(wanted).find((key) => tables.some((table) => fold(table[key]) === part));
    if (named.length) named.forEach((name) => picked.add(name));
    else if (kind) wanted[kind].push(part);
    else (isIn(allNames) && !isIn(allTitles) ? parts : narrowing).push(part);
  }
  // The papers write "MAE, ViT-B" where a reader picks `mae`.
  const methods = [...picked].map(fold);
  const isPicked = (name, isReported) => picked.has(name) || (isReported && methods.includes(fold(name).split(",")[0]));

  // A paper's table has only a title.
  function shows(name, table) {
    const [foldedName, foldedTitle, isReported] = [fold(name), fold(table.title), !table.task];
    const has = (key, part) => (isReported ? foldedTitle.includes(part) : fold(table[key]) === part);
    const isWanted = Object.entries(wanted).every(([key, all]) => !all.length || all.some((part) => has(key, part)));
    const isAdded = isPicked(name, isReported) || parts.some((part) => foldedName.includes(part));
    const fits = narrowing.every((part) => foldedName.includes(part) || foldedTitle.includes(part));
    return isWanted && fits && (isAdded || picked.size + parts.length === 0);
  }
  return { words, picked, shows, showsCell: (cell) => shows(cell.name, tables[cell.table]) };
}

function togglePick(name) {
  const { words, picked } = parseFilter(currentView().get("filter") ?? "");
  const names = (word) => word === name || (!encoders.includes(word) && fold(word) === fold(name));
  const kept = picked.has(name) ? words.filter((word) => !names(word)) : [...words, name];
  changeView({ filter: textOf(kept) });
}

function showPicks({ picked }) {
  const picks = byId("picks");
  if (!picks.children.length) {
    picks.append(...encoders.map((name) => button(() => togglePick(name), {}, colourKey(encoderColour(name)), name)));
  }
  encoders.forEach((name, index) => (picks.children[index].ariaPressed = picked.has(name)));
}
