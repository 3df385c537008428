// Sorts and filters the tables that the page holds as markup.
const sheets = [...document.querySelectorAll(".sheet")].map((section) => ({
  section,
  title: section.firstElementChild.textContent,
  isReported: Boolean(section.closest("#reported")),
  group: section.dataset.group,
  headings: [...section.querySelectorAll("thead th")],
  rows: [...section.querySelectorAll("tbody tr")],
  sorting: null,
}));

// The view holds a sheet's order as the column's heading, after a minus if it is descending and else after a caret.
function sortBy(heading) {
  const { title } = sheets.find((sheet) => sheet.headings.includes(heading));
  const isDescending = heading.ariaSort ? heading.ariaSort === "ascending" : heading.cellIndex > 0;
  changeView({ [`sort ${title}`]: (isDescending ? "-" : "^") + heading.textContent });
}

function sortSheet(sheet, sorting) {
  if (sorting === sheet.sorting) return;
  sheet.sorting = sorting;
  const column = sheet.headings.findIndex((heading) => heading.textContent === sorting?.slice(1));
  const [sign, order] = sorting?.startsWith("-") ? [-1, "descending"] : [1, "ascending"];
  sheet.headings.forEach((heading, index) => (heading.ariaSort = index === column ? order : null));

  function compare(first, second) {
    const [a, b] = [first.cells[column], second.cells[column]];
    const absent = !a.dataset.value - !b.dataset.value; // A cell with no number goes last, either way.
    return absent || sign * (a.dataset.value - b.dataset.value || a.textContent.localeCompare(b.textContent));
  }
  sheet.section.querySelector("tbody").append(...(column < 0 ? sheet.rows : [...sheet.rows].sort(compare)));
}

// A row or a column of an overview stays if the filter leaves it a score. With no filter, so does each rank, once.
function filterOverview({ section, group, headings, rows }, filter) {
  const isFirst = !group || section.previousElementSibling.dataset.group !== group;
  const keepsAll = isFirst && !filter.words.length;
  const isShown = (place) => {
    const opener = place.querySelector("[data-cell]");
    return Boolean(opener) && filter.showsCell(cells[opener.dataset.cell]);
  };
  const shown = rows.map((row) => [...row.cells].map(isShown));
  rows.forEach((row, index) => (row.hidden = !keepsAll && !shown[index].includes(true)));
  for (const heading of headings.filter((each) => each.dataset.table)) {
    const own = headings.filter((each) => each.dataset.table === heading.dataset.table); // A drop goes with its score.
    heading.hidden = !shown.some((row) => own.some((each) => row[each.cellIndex]));
    for (const row of rows) row.cells[heading.cellIndex].hidden = heading.hidden;
  }
}

function filterSheet({ section, title, rows }, filter) {
  const table = tables[section.dataset.table] ?? { title };
  for (const row of rows) row.hidden = !filter.shows(row.cells[0].textContent, table);
  for (const remark of section.querySelectorAll("[data-about]")) {
    remark.hidden = !filter.showsCell(cells[remark.dataset.about]);
  }
}

function showTables(view, filter) {
  for (const sheet of sheets) {
    sortSheet(sheet, view.get(`sort ${sheet.title}`));
    (sheet.section.matches(".apart, [data-table]") ? filterSheet : filterOverview)(sheet, filter);
    sheet.section.hidden = sheet.rows.every((row) => row.hidden);
  }
  const shown = sheets.filter((sheet) => !sheet.section.hidden);
  byId("reported").hidden = !shown.some((sheet) => sheet.isReported);
  // It opens by itself where the filter finds something in it.
  byId("reported").open = view.has("reported") ? view.get("reported") === "open" : filter.words.length > 0;
  byId("no-match").hidden = shown.length > 0;
  byId("download").disabled = !shown.length;
}
