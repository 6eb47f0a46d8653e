"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Numbers sort as numbers, and empty cells come last either way.
for (const heading of all(".list th")) {
  heading.tabIndex = 0;
  const sort = () => {
    const table = heading.closest("table");
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of all("th", table)) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const order = (a, b) => parseFloat(a) - parseFloat(b) || a.localeCompare(b, "en", { numeric: true });
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => !text(a) - !text(b) || sign * order(text(a), text(b)));
    table.tBodies[0].append(...rows);
  };
  heading.addEventListener("click", sort);
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sort());
}

// An exponential moving average without the bias of its start, over a faint copy of the curve.
function smoothed(path, weight) {
  let [sum, total] = [0, 0];
  return path.replace(/([ML]\S+) ([-\d.]+)/g, (_, step, y) => {
    sum = sum * weight + Number(y);
    total = total * weight + 1;
    return `${step} ${(sum / total).toFixed(1)}`;
  });
}
const smoothing = document.getElementById("smoothing");
smoothing.addEventListener("input", () => {
  const weight = Number(smoothing.value);
  document.body.classList.toggle("smoothed", weight > 0);
  for (const line of all(".curve .line")) {
    const raw = line.querySelector("path");
    const smooth = line.querySelector(".smooth") ?? line.appendChild(raw.cloneNode(true));
    smooth.classList.add("smooth");
    smooth.setAttribute("d", smoothed(raw.getAttribute("d"), weight));
  }
});

const alike = (element) => (element ? all(`[data-id="${element.dataset.id}"]`) : []);
document.addEventListener("mouseover", (event) => {
  for (const element of all(".chosen")) element.classList.remove("chosen");
  for (const element of alike(event.target.closest("[data-id]"))) element.classList.add("chosen");
});
for (const entry of all(".legend li")) {
  entry.addEventListener("click", () => {
    for (const element of alike(entry)) element.classList.toggle("hidden");
  });
}
