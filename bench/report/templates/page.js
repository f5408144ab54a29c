// Table sorting, figure downloads, the BibTeX button and printing.

// Return the number or text by which `cell` sorts, or null if it is blank.
function getSortKey(cell) {
  if (!cell.textContent.trim()) return null;
  return "value" in cell.dataset ? Number(cell.dataset.value.replace("inf", "Infinity")) : cell.textContent;
}

// Sort a table by the column of `header`, reversing the order on each call. Blank cells always come last.
function sortTable(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const sibling of header.parentNode.children) sibling.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const compareRows = (...rows) => {
    const [a, b] = rows.map((row) => getSortKey(row.cells[header.cellIndex]));
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : (a > b) - (a < b));
  };
  body.append(...[...body.rows].sort(compareRows));
}

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => sortTable(header));
  header.addEventListener("keydown", (event) => event.key === "Enter" && sortTable(header));
}

for (const link of document.querySelectorAll("a.png")) {
  const image = link.closest("figure").querySelector("img");
  link.href = image.src;
  // The figures are rendered at 300 dpi, too large to show at their natural size.
  image.decode().then(() => (image.width = image.naturalWidth / 2.3));
}

document.getElementById("copy").addEventListener("click", async ({ target: button }) => {
  const bibtex = document.getElementById("bibtex");
  try {
    await navigator.clipboard.writeText(bibtex.textContent);
    button.textContent = "Copied";
  } catch {
    bibtex.parentNode.open = true;
    getSelection().selectAllChildren(bibtex);
    button.textContent = "Selected below; copy it from there";
  }
});

let collapsedDetails = [];
addEventListener("beforeprint", () => {
  collapsedDetails = document.querySelectorAll("details:not([open])");
  for (const details of collapsedDetails) details.open = true;
});
addEventListener("afterprint", () => collapsedDetails.forEach((details) => (details.open = false)));
