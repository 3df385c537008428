// The measured scores in view as CSV, in the order in which they are shown.
const CSV_HEADER = [
  ...["encoder", "task", "dataset", "table", "metric", "mean", "std", "seeds", "low", "high", "interval"],
  ...["baseline", "gain", "gain_low", "gain_high", "cautions", "split"],
];

function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^ *[=+\-@\t\r]/.test(value) ? `'${value}` : value; // A spreadsheet would run it as a formula.
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csvRows(cell) {
  const { task, dataset, title, split } = tables[cell.table];
  return cell.scores.map(({ metric, mean, std, seeds, interval }, index) => {
    const [gain, bounds] = (index === 0 && gainOf(cell, baseline)) || [];
    const score = [metric, mean, std, seeds, ...(interval ?? [null, null, null])];
    const gained = [gain === undefined ? null : baseline, gain, bounds?.[0], bounds?.[1]];
    return [cell.name, task, dataset, title, ...score, ...gained, cell.cautions, split];
  });
}

function downloadView() {
  const openers = document.querySelectorAll(".sheet[data-table] tr:not([hidden]) td:nth-child(2) [data-cell]");
  const rows = [CSV_HEADER, ...[...openers].flatMap((opener) => csvRows(cells[opener.dataset.cell]))];
  const text = rows.map((row) => `${row.map(csvField).join(",")}\n`).join("");
  // Without the mark, Excel reads the file in the system's own encoding.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  html("a", { href: URL.createObjectURL(file), download: "leaderboard-view.csv" }).click();
}
