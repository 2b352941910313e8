const table = document.getElementById("flagged");
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;

function compare(a, b) {
  if ("value" in a.dataset) return a.dataset.value - b.dataset.value;
  return inOrder(a.dataset.text ?? a.textContent, b.dataset.text ?? b.textContent);
}

// A tooltip can't be copied, and a touch screen has none.
document.getElementById("figures")?.addEventListener("click", (event) => {
  const bar = event.target.closest("button");
  if (bar) bar.closest("figure").querySelector("output").textContent = bar.title;
});

table.tHead.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading?.querySelector("button")) return;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const column = heading.cellIndex;
  const rows = [...table.tBodies[0].rows];
  table.tBodies[0].append(...rows.sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
});
