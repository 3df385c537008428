// Takes the place of MkDocs' own script. That one needs a server, and reads `-` and `:` in a query as lunr's operators.
const MOST_RESULTS = 50;
const [CHARACTERS_BEFORE, CHARACTERS_AFTER] = [60, 160];
const SEPARATOR = /[^\p{L}\p{N}]/u;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A page that is opened as a file may load scripts, and nothing else.
function loadScript(name) {
  const src = `${base_url}/search/${name}`;
  return new Promise((onload, onerror) => document.head.append(element("script", { src, onload, onerror })));
}

// The index has each page whole, and then each of its sections.
function sectionsOf(entries) {
  const pageOf = (entry) => entry.location.split("#")[0];
  return [...Map.groupBy(entries, pageOf).values()].flatMap(([page, ...sections]) =>
    (sections.length ? sections : [page]).map((section) => ({ ...section, page: page.title })),
  );
}

function indexOf(sections) {
  lunr.tokenizer.separator = SEPARATOR;
  return lunr(function () {
    this.field("title", { boost: 5 });
    this.field("text");
    sections.forEach(({ title, text }, id) => this.add({ id, title, text }));
  });
}

// Matches a text as it is, from the start of a word.
function patternOf(text) {
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp((SEPARATOR.test(text[0]) ? "" : "(?<![\\p{L}\\p{N}])") + escaped, "iu");
}

// Sections that have the query just as it was typed come first, and then those that have all its words in some form.
function search(query, sections, index) {
  const words = lunr.tokenizer(query).map(String).filter(lunr.stopWordFilter);
  const found = words.length ? index.query((each) => each.term(words, { presence: lunr.Query.presence.REQUIRED })) : [];
  const ranked = [...new Set([...found.map(({ ref }) => sections[ref]), ...sections])];
  const typed = patternOf(query);
  const exact = ranked.filter(({ title, text }) => typed.test(title) || typed.test(text));
  const patterns = [typed, ...words.map(patternOf)];
  return [...new Set([...exact, ...ranked.slice(0, found.length)])].map((section) => ({ ...section, patterns }));
}

function resultOf({ location, page, title, text, patterns }) {
  const match = patterns.map((pattern) => pattern.exec(text)).find(Boolean);
  const [start, end] = match ? [match.index, match.index + match[0].length] : [0, 0];
  const before = (start > CHARACTERS_BEFORE ? "…" : "") + text.slice(Math.max(start - CHARACTERS_BEFORE, 0), start);
  const after = text.slice(end, end + CHARACTERS_AFTER) + (text.length > end + CHARACTERS_AFTER ? "…" : "");
  const link = element("a", { href: `${base_url}/${location}` }, title === page ? title : `${page}: ${title}`);
  const excerpt = element("p", {}, before, ...(match ? [element("mark", {}, match[0])] : []), after);
  return element("article", {}, element("h3", {}, link), excerpt);
}

async function startSearch(input, results) {
  input.value = new URLSearchParams(location.search).get("q") ?? "";
  await Promise.all(["lunr.js", "search_index.js"].map(loadScript));
  const sections = sectionsOf(searchIndex.docs);
  const index = indexOf(sections);
  function show() {
    const query = input.value.trim().replace(/\s+/g, " ");
    const found = query ? search(query, sections, index).slice(0, MOST_RESULTS).map(resultOf) : [];
    results.replaceChildren(...(found.length || !query ? found : [element("p", {}, results.dataset.noResultsText)]));
  }
  input.addEventListener("input", show);
  show();
}

const searchResults = document.getElementById("mkdocs-search-results");
if (searchResults) {
  startSearch(document.getElementById("mkdocs-search-query"), searchResults).catch((error) => {
    searchResults.textContent = "The search could not start. Build the manual again with `make docs`.";
    throw error;
  });
}
