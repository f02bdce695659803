// What the pictures share. Names from the recording reach the document only through `textContent`.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((largest, value) => Math.max(largest, value), 0);

// Pictures are drawn this wide and scale with the page. Time runs from LEFT to RIGHT in all of them.
const WIDTH = 1104;
const LEFT = 112;
const RIGHT = WIDTH - 24;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const element = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function picture(id, height, label) {
  byId(id).replaceChildren();
  return add(byId(id), "svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label });
}

const note = (id, text) => add(byId(id), "p", { class: "detail" }, text);

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  return `${Number(value.toPrecision(3))} ${units[unit]}`.trim();
}
const duration = (ns) => (ns === 0 ? "0" : scaled(ns, 1000, ["ns", "µs", "ms", "s"]));
const quantity = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

// Round values from `from` to `to`, about `wanted` of them.
function ticks(from, to, wanted) {
  const rough = Math.max(to - from, 1) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

// While the pointer is over `element`, shows the lines that `describe` gives for its place in the picture.
function tips(element, describe) {
  const tip = byId("tip");
  element.onpointermove = (event) => {
    const box = element.getBoundingClientRect();
    const scale = WIDTH / box.width;
    const lines = describe((event.clientX - box.left) * scale, (event.clientY - box.top) * scale, event.target);
    tip.hidden = !lines;
    if (!lines) return;
    tip.textContent = lines.join("\n");
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4))}px`;
  };
  element.onpointerleave = () => (tip.hidden = true);
}
