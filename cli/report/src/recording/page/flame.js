// The flame graph, with callers on top. A click zooms to a frame, and a search dims the others.
const flame = data.flame;
const ROW_HEIGHT = 18;
const everything = { frame: { name: "all samples", place: "" }, depth: 0, start: 0, samples: flame.samples };
const bars = [everything].concat(
  flame.bars.map(([frame, depth, start, samples, phase]) => ({ frame: flame.frames[frame], depth: depth + 1, start, samples, phase })),
);
const barOf = new WeakMap();
let zoomed = everything;

function barColour({ frame, phase }) {
  const colour = frame.kernel ? "#e8713a" : (data.rows.find((row) => row.name === phase)?.colour ?? "#c3c9d4");
  return `color-mix(in srgb, ${colour} ${frame.inlined ? 50 : 72}%, white)`;
}

// A bar has little room, and the end of a name says the most.
function barLabel(name, pixels) {
  const isLong = () => name.length * 6.2 > pixels;
  if (isLong()) name = name.replace(/^(?:\w+::)*<(?:impl )?(?:\w+::)*(\w+).*>(::[^<>]*)$/, "$1$2");
  while (isLong() && /^\w+::.*::/.test(name)) name = name.replace(/^\w+::/, "");
  return pixels < 24 ? "" : name;
}

function drawFlame() {
  const wanted = byId("search").value.toLowerCase();
  const matches = (bar) => bar !== everything && bar.frame.name.toLowerCase().includes(wanted);
  const box = byId("flame");
  const pixels = box.clientWidth || WIDTH;
  box.replaceChildren();
  let deepest = 0;
  for (const bar of bars) {
    const from = Math.max(bar.start, zoomed.start) - zoomed.start;
    const width = (Math.min(bar.start + bar.samples - zoomed.start, zoomed.samples) - from) / zoomed.samples;
    if (width * pixels < 1) continue;
    deepest = Math.max(deepest, bar.depth);
    const element = add(box, "div", {}, barLabel(bar.frame.name, width * pixels));
    element.classList.toggle("inlined", Boolean(bar.frame.inlined));
    element.classList.toggle("dim", wanted ? !matches(bar) : bar.depth < zoomed.depth);
    const place = { left: `${(100 * from) / zoomed.samples}%`, width: `${100 * width}%`, top: `${bar.depth * ROW_HEIGHT}px` };
    Object.assign(element.style, place, { background: barColour(bar) });
    barOf.set(element, bar);
  }
  box.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  byId("unzoom").disabled = zoomed === everything;

  // Bars come callers first, so a match inside a match starts before the outer one ends.
  let [matched, end] = [0, 0];
  for (const bar of bars.filter(matches)) if (bar.start >= end) [matched, end] = [matched + bar.samples, bar.start + bar.samples];
  byId("flame-note").textContent = wanted
    ? `${percent(matched / flame.samples)} of the samples are in or under a matching function.`
    : `CPU time, from ${flame.samples.toLocaleString("en")} samples, coloured by phase. ` +
      "The kernel is orange and inlined code is in italics. Click a frame to zoom.";
}

function zoomTo(bar) {
  zoomed = bar ?? zoomed;
  drawFlame();
}

if (flame.samples > 0) {
  byId("flame").onclick = (event) => zoomTo(barOf.get(event.target));
  byId("unzoom").onclick = () => zoomTo(everything);
  byId("search").oninput = drawFlame;
  addEventListener("resize", drawFlame);
  tips(byId("flame"), (_x, _y, target) => {
    const bar = barOf.get(target);
    if (!bar) return null;
    const share = `${percent(bar.samples / flame.samples)}, ${bar.samples} samples, about ${duration(bar.samples * flame.period)}`;
    const name = bar.frame.name + (bar.frame.inlined ? " (inlined)" : "");
    return [name, bar.frame.place, share, bar.phase && `phase: ${bar.phase}`].filter(Boolean);
  });
  drawFlame();
} else {
  byId("flame-note").textContent = "No samples were taken in this time.";
}
