// Keeps a page legible at any width: no number is cut in two, no label leaves its chart, and code can be copied.
/* global element */

// A figure that the edge or the first column cuts would read as another number, so it is hidden until it is whole.
function markCutColumns(box, hint) {
  const edges = box.getBoundingClientRect();
  const [first, ...others] = box.querySelector("tr").cells;
  const left = getComputedStyle(first).position === "sticky" ? first.getBoundingClientRect().right : edges.left;
  others.forEach((header, index) => {
    const cell = header.getBoundingClientRect();
    const textEnd = cell.right - parseFloat(getComputedStyle(header).paddingRight);
    const isCut = header.matches(".figure") && (textEnd > edges.right + 1 || cell.left < left - 1);
    for (const row of box.querySelectorAll("tr")) row.cells[index + 1]?.classList.toggle("cut", isCut);
  });
  hint.hidden = box.scrollWidth <= box.clientWidth + 1;
  box.tabIndex = hint.hidden ? -1 : 0;
}

for (const box of document.querySelectorAll(".scroll")) {
  const hint = element(document.body, "p", { className: "detail hint", textContent: "Scroll sideways for more columns →" });
  box.before(hint);
  box.onscroll = () => markCutColumns(box, hint);
  addEventListener("resize", box.onscroll);
  addEventListener("DOMContentLoaded", box.onscroll);
}

// A lane's label keeps its first clause and the end of its name. Ticks move inside the chart, and none overlap.
function fitLabels(plot) {
  const { left: start, right: edge } = plot.getBoundingClientRect();
  for (const name of plot.querySelectorAll("tspan.strong")) {
    const figure = name.nextSibling;
    for (const part of [name, figure]) part.textContent = part.dataset.whole ??= part.textContent;
    const isLong = () => name.parentNode.getBoundingClientRect().right > edge;
    if (isLong()) figure.textContent = figure.textContent.split(";")[0];
    while (isLong() && name.textContent.length > 8) name.textContent = `…${name.textContent.slice(2)}`;
  }
  let taken = -Infinity;
  for (const tick of plot.querySelectorAll("svg > text")) {
    tick.setAttribute("dx", 0);
    const { left, right } = tick.getBoundingClientRect();
    tick.setAttribute("dx", Math.max(start - left, 0) + Math.min(edge - right, 0));
    const box = tick.getBoundingClientRect();
    tick.style.visibility = box.left < taken + 6 ? "hidden" : "";
    if (!tick.style.visibility) taken = box.right;
  }
}

for (const plot of document.querySelectorAll(".plot")) {
  addEventListener("resize", () => fitLabels(plot));
  fitLabels(plot);
}

for (const code of document.querySelectorAll("pre")) {
  const button = element(document.body, "button", { type: "button", className: "copy", textContent: "Copy" });
  code.before(button);
  // Where the clipboard is refused, the text is left selected for the reader's own keys.
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
  };
}
