// Adds sorting and filtering to tables that are complete without it.
const FILTER_FROM_ROWS = 9;
const collator = new Intl.Collator("en", { numeric: true });

function sortBy(table, header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const numeric = header.classList.contains("n");
  const keyed = [...table.tBodies[0].rows].map((row) => ({
    row,
    text: row.cells[header.cellIndex].textContent.trim(),
  }));
  const order = (a, b) => (numeric ? parseFloat(a) - parseFloat(b) : collator.compare(a, b));
  // Empty cells go last in either direction.
  keyed.sort((a, b) => !a.text - !b.text || sign * order(a.text, b.text) || 0);
  table.tBodies[0].replaceChildren(...keyed.map(({ row }) => row));
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const texts = rows.map((row) => [...row.cells].map((c) => c.textContent).join(" ").toLowerCase());
  const [box, input, count] = ["div", "input", "output"].map((tag) => document.createElement(tag));
  box.className = "filter";
  input.type = "search";
  input.placeholder = "Filter by words";
  input.setAttribute("aria-label", `Filter: ${table.parentNode.getAttribute("aria-label")}`);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, index) => (row.hidden = !words.every((w) => texts[index].includes(w))));
    count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  });
  count.value = `${rows.length} rows`;
  box.append(input, count);
  table.parentNode.before(box);
}

for (const table of document.querySelectorAll("table")) {
  for (const header of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortBy(table, header));
    header.append(button);
  }
  if (table.tBodies[0].rows.length >= FILTER_FROM_ROWS) addFilter(table);
}
