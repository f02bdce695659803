// The flame graph, with callers on top. Choosing a frame zooms to it, and a search greys the others.
const flame = data.flame;
const ROW_HEIGHT = 18;
const everything = { frame: { name: "all samples", place: "" }, depth: 0, start: 0, samples: flame.samples };
const bars = [everything].concat(
  flame.bars.map(([frame, depth, start, samples, phase]) => ({ frame: flame.frames[frame], depth: depth + 1, start, samples, phase })),
);
// Rows are shown down to where a tenth of the samples still reach, and this many more.
const THIN_ROWS = 12;
let zoomed = everything;
let showsAllRows = false;
let flameMarks = [];

function barColour({ frame, phase }) {
  const colour = frame.kernel ? "#e8713a" : (data.rows.find((row) => row.name === phase)?.colour ?? "#c3c9d4");
  return `color-mix(in srgb, ${colour} ${frame.inlined ? 50 : 72}%, white)`;
}

// `Pages::new` for `a::<impl a::Pages>::new`.
const plainName = (name) => name.replace(/^(?:\w+::)*<(?:impl )?(?:\w+::)*(\w+).*>(::[^<>]*)$/, "$1$2");

// A bar has little room, and the end of a name says the most.
function barLabel(name, pixels) {
  const isLong = () => name.length * 6.2 > pixels;
  if (isLong()) name = plainName(name);
  while (isLong() && /^\w+::.*::/.test(name)) name = name.replace(/^\w+::/, "");
  return pixels < 24 ? "" : name;
}

function barLines({ frame, samples, phase }) {
  const share = `${percent(samples / flame.samples)} here, ${samples} samples, about ${duration(samples * flame.period)}`;
  const total = frame.total > samples && `${percent(frame.total / flame.samples)} in total, under all its callers`;
  return [frame.name + (frame.inlined ? " (inlined)" : ""), frame.place, share, total, phase && `phase: ${phase}`].filter(Boolean);
}

// The shares are each function's own, as the table's column `total` has them.
function foundNote(frames) {
  const totals = new Map(frames.map((frame) => [plainName(frame.name) + (frame.inlined ? " (inlined)" : ""), frame.total]));
  const largest = [...totals].sort((a, b) => b[1] - a[1]).slice(0, 5);
  const more = totals.size > largest.length ? `; and ${totals.size - largest.length} more` : "";
  const shares = largest.map(([name, total]) => `${percent(total / flame.samples)} ${name}`).join("; ");
  return totals.size === 0 ? "No function in the graph has that in its name." : `${shares}${more}. These are totals, with what each calls.`;
}

function drawFlame() {
  const wanted = byId("search").value.trim().toLowerCase();
  const found = new Set(flame.frames.filter(({ name }) => [name, plainName(name)].some((form) => form.toLowerCase().includes(wanted))));
  const rows = [];
  for (const bar of bars) {
    const from = Math.max(bar.start, zoomed.start) - zoomed.start;
    const width = (WIDTH * (Math.min(bar.start + bar.samples - zoomed.start, zoomed.samples) - from)) / zoomed.samples;
    const place = { x: (WIDTH * from) / zoomed.samples, y: bar.depth * ROW_HEIGHT, width, height: ROW_HEIGHT };
    if (width >= 1) (rows[bar.depth] ??= []).push({ ...place, bar, lines: () => barLines(bar), choose: () => zoomTo(bar) });
  }
  const isTelling = (row) => sum(row.map((mark) => mark.width)) >= WIDTH / 10;
  const isFound = (row) => wanted && row.some((mark) => found.has(mark.bar.frame));
  const usual = Math.max(rows.findLastIndex(isTelling), rows.findIndex(isFound)) + 1 + THIN_ROWS;
  flameMarks = showsAllRows ? rows : rows.slice(0, usual);

  const box = byId("flame");
  box.replaceChildren();
  for (const { bar, x, y, width } of flameMarks.flat()) {
    const element = add(box, "div", {}, barLabel(bar.frame.name, width));
    element.classList.toggle("inlined", Boolean(bar.frame.inlined));
    element.classList.toggle("dim", wanted ? !found.has(bar.frame) : bar.depth < zoomed.depth);
    Object.assign(element.style, { left: `${x}px`, width: `${width}px`, top: `${y}px`, background: barColour(bar) });
  }
  box.style.height = `${flameMarks.length * ROW_HEIGHT}px`;
  byId("unzoom").disabled = zoomed === everything;
  byId("deeper").hidden = rows.length <= usual;
  byId("deeper").textContent = showsAllRows ? "Hide the thin rows" : `Show ${rows.length - usual} deeper, thin rows`;
  byId("flame-note").textContent = wanted
    ? foundNote([...found])
    : `CPU time, from ${flame.samples.toLocaleString("en")} samples, coloured by phase. The kernel is orange and inlined code ` +
      "is in italics. To zoom to a frame, click it, tap it twice, or reach it with the arrow keys and press Enter.";
}

// Gives the bar's mark as it is drawn now.
function zoomTo(bar) {
  zoomed = bar;
  drawFlame();
  return flameMarks[bar.depth].find((mark) => mark.bar === bar);
}

if (flame.samples > 0) {
  byId("unzoom").onclick = () => zoomTo(everything);
  byId("search").oninput = drawFlame;
  byId("deeper").onclick = () => {
    showsAllRows = !showsAllRows;
    drawFlame();
  };
  readable(byId("flame"), () => flameMarks);
  pictures.push(drawFlame);
} else {
  byId("flame-note").textContent = "No samples were taken in this time.";
}
