// Sorts a table by the heading that is clicked.

const orders = new WeakMap();
const collator = new Intl.Collator(undefined, { numeric: true });

export function sortAgain(root) {
  for (const table of root.querySelectorAll("table")) if (orders.has(table)) sort(table);
}

function sort(table) {
  const { column, order } = orders.get(table);
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, place) => (heading.ariaSort = place === column ? order : null));
  const sign = order === "ascending" ? 1 : -1;
  const byNumber = (a, b) =>
    a.dataset.value && b.dataset.value ? sign * (a.dataset.value - b.dataset.value) : !a.dataset.value - !b.dataset.value;
  const byText = (a, b) => sign * collator.compare(a.firstChild.textContent, b.firstChild.textContent);
  const compare = headings[column].classList.contains("number") ? byNumber : byText;
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("th:has(button)");
  if (!heading) return;
  const table = heading.closest("table");
  orders.set(table, { column: heading.cellIndex, order: heading.ariaSort === "ascending" ? "descending" : "ascending" });
  sort(table);
});
