// What the pictures share. Names from the recording reach the document only through `textContent`.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((largest, value) => Math.max(largest, value), 0);

// Pictures are drawn at the page's width, and again when that changes. Time runs from LEFT to RIGHT in all of them.
const LEFT = 60;
let WIDTH, RIGHT;
const pictures = [];

function drawPictures() {
  const width = byId("timeline").clientWidth;
  if (width === WIDTH) return;
  [WIDTH, RIGHT] = [width, width - 28];
  for (const draw of pictures) draw();
}
addEventListener("resize", drawPictures);
addEventListener("DOMContentLoaded", drawPictures);

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const element = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function picture(id, height, label) {
  byId(id).replaceChildren();
  return add(byId(id), "svg", { width: WIDTH, height, role: "img", "aria-label": label });
}

const note = (id, text) => add(byId(id), "p", { class: "detail" }, text);

function scaled(value, step, units, digits = 3) {
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  return `${Number(value.toPrecision(digits))} ${units[unit]}`.trim();
}
const duration = (ns, digits) => (ns === 0 ? "0" : scaled(ns, 1000, ["ns", "µs", "ms", "s"], digits));
// With enough digits to tell it from a time that is `apart` from it.
const instant = (ns, apart) => duration(ns, Math.min(Math.max(3, Math.ceil(Math.log10(ns / Math.max(apart, 1) + 1)) + 1), 12));
const stretch = (from, to) => `${instant(from, to - from)} to ${instant(to, to - from)}`;
const quantity = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

// Round values from `from` to `to`, about `wanted` of them.
function ticks(from, to, wanted) {
  const rough = Math.max(to - from, 1) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}
