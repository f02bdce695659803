// What every page shares: links to its sections, and reading a chart's values by pointer, touch or keyboard.
// Names from a run reach the document only through `textContent`.

function element(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const tip = element(document.body, "div", { id: "tip", hidden: true, role: "status" });
const cursor = element(document.body, "div", { id: "cursor", hidden: true });

function hideValue() {
  tip.hidden = cursor.hidden = true;
}

// Outlines `mark` and shows its lines beside it, inside the window.
function showValue(chart, mark) {
  const origin = chart.getBoundingClientRect();
  const [left, top] = [origin.left + mark.x, origin.top + mark.y];
  const pixels = (sizes) => Object.fromEntries(Object.entries(sizes).map(([name, size]) => [name, `${size}px`]));
  Object.assign(cursor.style, pixels({ left: left + scrollX, top: top + scrollY, width: mark.width, height: mark.height }));
  tip.textContent = mark.lines().join("\n");
  tip.hidden = cursor.hidden = false;
  tip.style.left = "0";
  const { clientWidth, clientHeight } = document.documentElement;
  const below = top + Math.min(mark.height, 40) + 8;
  Object.assign(tip.style, pixels({
    left: scrollX + Math.max(4, Math.min(left + Math.min(mark.width, 40) + 8, clientWidth - tip.offsetWidth - 4)),
    top: scrollY + (below + tip.offsetHeight < clientHeight ? below : top - tip.offsetHeight - 8),
  }));
}

function distance(mark, x, y) {
  return Math.hypot(Math.max(mark.x - x, 0, x - mark.x - mark.width), Math.max(mark.y - y, 0, y - mark.y - mark.height));
}

function nearest(marks, x, y) {
  return marks.reduce((best, mark) => (distance(mark, x, y) < distance(best, x, y) ? mark : best), marks[0]);
}

// Lets a reader reach every value of `chart`. `rows()` gives its marks, row by row from the top and left to right. A
// mark is `{x, y, width, height}` within the chart, `lines()` and perhaps `choose()`, which returns the mark to go on from.
function readable(chart, rows) {
  let current = null;
  const go = (mark) => {
    current = mark;
    if (mark) showValue(chart, mark);
    else hideValue();
  };
  const under = (event) => {
    const origin = chart.getBoundingClientRect();
    const [x, y] = [event.clientX - origin.left, event.clientY - origin.top];
    const mark = nearest(rows().flat(), x, y);
    return mark && distance(mark, x, y) <= (event.pointerType === "touch" ? 24 : 6) ? mark : null;
  };
  const isCurrent = (mark) => mark.x === current?.x && mark.y === current?.y;
  let choosesOnClick = false;
  chart.tabIndex = 0;
  chart.onpointermove = (event) => event.pointerType !== "touch" && go(under(event));
  chart.onpointerleave = (event) => event.pointerType !== "touch" && hideValue();
  // A finger cannot hover, so its first tap shows a value and its second chooses it.
  chart.onpointerdown = (event) => {
    const mark = under(event);
    choosesOnClick = event.pointerType !== "touch" || (mark && isCurrent(mark));
    go(mark);
  };
  chart.onclick = () => choosesOnClick && current?.choose && go(current.choose());
  chart.onfocus = () => chart.matches(":focus-visible") && go(rows().flat()[0]);
  chart.onblur = () => go(null);
  chart.onkeydown = (event) => {
    const all = rows().filter((row) => row.length > 0);
    const at = Math.max(all.findIndex((row) => row.some(isCurrent)), 0);
    const row = all[at] ?? [];
    const index = row.findIndex(isCurrent);
    const across = (step) => row[Math.max(0, Math.min(index + step, row.length - 1))];
    const onto = (other) => (other && current ? nearest(other, current.x + current.width / 2, other[0].y) : across(0));
    const moves = {
      ArrowLeft: () => across(-1),
      ArrowRight: () => across(1),
      PageUp: () => across(-10),
      PageDown: () => across(10),
      Home: () => row[0],
      End: () => row.at(-1),
      ArrowUp: () => onto(all[at - 1]),
      ArrowDown: () => onto(all[at + 1]),
      Enter: () => current?.choose?.() ?? current,
      Escape: () => null,
    };
    if (!Object.hasOwn(moves, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(moves[event.key]());
    if (current) cursor.scrollIntoView({ block: "nearest" });
  };
}

// A chart that needs no script names its values in `title` elements, with a group for each row.
for (const chart of document.querySelectorAll(".plot")) {
  for (const title of chart.querySelectorAll("title")) {
    title.parentNode.dataset.value = title.textContent;
    title.remove();
  }
  const mark = (shape) => {
    const [box, origin] = [shape.getBoundingClientRect(), chart.getBoundingClientRect()];
    const place = { x: box.left - origin.left, y: box.top - origin.top, width: box.width, height: box.height };
    return { ...place, lines: () => [shape.dataset.value] };
  };
  const marks = (group) => [...group.querySelectorAll("[data-value]")].map(mark).sort((a, b) => a.x - b.x);
  readable(chart, () => [...chart.querySelectorAll("g")].map(marks));
}

const headings = [...document.querySelectorAll("h2")];
if (headings.length > 2) {
  const links = document.querySelector("nav");
  headings.forEach((heading, index) => {
    heading.id = `section-${index + 1}`;
    element(links, "a", { href: `#${heading.id}`, textContent: heading.firstChild.textContent.trim() });
  });
}

addEventListener("resize", hideValue);
