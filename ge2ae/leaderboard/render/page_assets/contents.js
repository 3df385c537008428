// The contents, and what a long page shows: the first rows of each group's overview and of the known encoders,
// and the tables that the reader has opened.
// A page's length is counted in rows. A reader who filters has asked for what is left, and so gets more of it.
const [LONG_PAGE, LONG_FILTERED_PAGE] = [100, 250];
const [ROWS_OF_A_HEADING, FIRST_ROWS] = [5, 10];
const contentLinks = [...byId("contents").querySelectorAll("a")];

const lengthOf = (sheet) => ROWS_OF_A_HEADING + sheet.rows.filter((row) => !row.hidden).length;

function showContents(view, filter) {
  const left = sheets.filter((sheet) => !sheet.isReported && !sheet.section.hidden);
  const length = left.reduce((sum, sheet) => sum + lengthOf(sheet), 0);
  const isShortened = view.get("tables") !== "all" && length > (filter.words.length ? LONG_FILTERED_PAGE : LONG_PAGE);
  let folded = 0;
  left.forEach((sheet, place) => {
    const isFirst = place === 0 || (sheet.group && sheet.group !== left[place - 1].group);
    const isWhole = !isShortened || view.has(`open ${sheet.title}`);
    folded += sheet.section.classList.toggle("folded", !isWhole && !isFirst && !sheet.section.matches(".apart"));
    showFirstRows(sheet, isWhole ? Infinity : FIRST_ROWS);
  });
  byId("more-tables").hidden = !folded;
  byId("more-tables").firstChild.textContent = `The contents have ${folded} more table${folded > 1 ? "s" : ""}. `;

  const titles = new Set(left.map((sheet) => sheet.title));
  for (const link of contentLinks) link.hidden = !titles.has(link.dataset.title);
  byId("contents").hidden = left.length < 3;
  byId("contents").classList.toggle("short", left.length < 10);
}

function showFirstRows({ section }, count) {
  const rows = section.querySelectorAll("tbody tr:not([hidden])");
  rows.forEach((row, place) => row.classList.toggle("folded", place >= count));
  const foldedNames = new Set([...rows].slice(count).map((row) => row.cells[0].textContent));
  for (const remark of section.querySelectorAll("[data-about]")) {
    remark.classList.toggle("folded", foldedNames.has(cells[remark.dataset.about].name));
  }
  const more = section.querySelector(".more-rows");
  more.hidden = rows.length <= count;
  more.textContent = `Show all ${rows.length} rows`;
}

// The address holds the view and so has no room for an anchor. `at` takes its place.
function jumpTo(title) {
  changeView({ [`open ${title}`]: "all", at: title });
  scrollToSheet(title);
}

function scrollToSheet(title) {
  const section = sheets.find((sheet) => sheet.title === title)?.section;
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

for (const link of contentLinks) {
  const { title } = link.dataset;
  link.href = `#${new URLSearchParams({ [`open ${title}`]: "all", at: title })}`;
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    jumpTo(title);
  });
}
for (const { section, title } of sheets) {
  section.querySelector(".more-rows").addEventListener("click", () => changeView({ [`open ${title}`]: "all" }));
  section.querySelector(".to-top").addEventListener("click", () => {
    scrollTo(0, 0);
    byId("contents").focus();
  });
}
byId("more-tables").lastChild.addEventListener("click", () => changeView({ tables: "all" }));
