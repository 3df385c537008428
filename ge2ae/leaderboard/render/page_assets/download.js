// Tables as CSV: a line for each row in view, in its order, with the columns and the numbers that are shown.
const NUMBER = /^[+-]?\d+(\.\d+)?(e[+-]?\d+)?$/;

function csvField(value = "") {
  const isFormula = typeof value === "string" && /^ *[=+\-@\t\r]/.test(value); // A spreadsheet would run it.
  const text = isFormula ? `'${value}` : `${value}`;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Splits a cell such as "80.5 ± 0.7 [74.1, 86.9]†" into fields, each under its column's name.
function fieldsOf(place, name) {
  const small = place.querySelector("small")?.textContent ?? "";
  const text = place.textContent.slice(0, place.textContent.length - small.length).trim();
  if (!place.dataset.value) return [[name, text === "–" ? "" : text]];
  const [, mark, rest] = text.match(/^(?:([^\p{L}\p{N}+-]) )?(.*)$/su);
  const [mean, std] = rest.split(" ± ");
  const [, low, high, leftOut] = small.match(/^\[(.+), (.+)\](.*)$/) ?? [];
  const covers = Object.keys(marks).find((kind) => marks[kind] === leftOut);
  const parts = { "": mean, " std": std, " low": low, " high": high, " interval": covers, " mark": mark };
  return Object.entries(parts).map(([suffix, part]) => [name + suffix, NUMBER.test(part) ? Number(part) : part]);
}

// A row of an overview has the scores of several tables, so there each caution names its own.
function cautionsOf(places) {
  const opened = places.map((place) => cells[place.querySelector("[data-cell]")?.dataset.cell]);
  const own = [...new Set(opened.filter(Boolean))];
  const about = (cell) => (own.length > 1 ? `For ${tables[cell.table].title}: ` : "");
  return own.flatMap((cell) => (cell.cautions ? [about(cell) + cell.cautions] : [])).join(" ");
}

function csvRows({ section, title, headings }) {
  const columns = headings.slice(1).filter((heading) => !heading.hidden);
  const names = columns.map(({ textContent }) => (textContent === "table" ? "its table" : textContent));
  const rows = [...section.querySelectorAll("tbody tr")].filter((row) => row.checkVisibility());
  return rows.map((row) => {
    const places = columns.map((heading) => row.cells[heading.cellIndex]);
    const fields = new Map(places.flatMap((place, column) => fieldsOf(place, names[column])));
    return { names: [title, row.cells[0].textContent], fields, cautions: cautionsOf(places) };
  });
}

function download(some, name) {
  const rows = some.flatMap(csvRows);
  const named = new Set(rows.flatMap((row) => [...row.fields.keys()]));
  const columns = [...named].filter((column) => rows.some((row) => row.fields.get(column) !== undefined));
  const lines = rows.map((row) => [...row.names, ...columns.map((column) => row.fields.get(column)), row.cautions]);
  const header = ["table", "encoder", ...columns, "cautions"];
  const text = [header, ...lines].map((line) => `${line.map((value) => csvField(value)).join(",")}\n`).join("");
  // Without the mark, Excel reads the file in the system's own encoding.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  html("a", { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
}

byId("download").addEventListener("click", () => download(sheets, "leaderboard-view"));
for (const sheet of sheets) {
  sheet.section.querySelector(".to-csv").addEventListener("click", () => download([sheet], sheet.title));
}
