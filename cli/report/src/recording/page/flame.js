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
  const colour = frame.kernel ? "#e8713a" : (data.rows.find((row) => row.key === phase)?.colour ?? "#c3c9d4");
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

// What was typed, or pasted from a table, which may have a mark before a name, a place or callers after it, and `…` in it.
function matching(text) {
  const name = text.replace(/^[\s↳←]+(?:\w+ in )?/, "").split(" ← ")[0].replace(/(?: \((?:inlined|arena|in ).*| \S+\.\w+(?::\d+)?)+\s*$/, "");
  const pieces = name.trim().toLowerCase().split("…");
  const holds = (form) => pieces.reduce((from, piece) => (from >= 0 && form.includes(piece, from) ? form.indexOf(piece, from) + piece.length : -1), 0) >= 0;
  return flame.frames.filter(({ name, whole }) => [whole ?? name, plainName(name)].some((form) => holds(form.toLowerCase())));
}

// The shares are each function's own, as the table's column `total` has them. `frames` have the largest first.
function foundNote(frames, shown) {
  if (frames.length === 0) return "No sampled function has that in its name.";
  const largest = frames.slice(0, 5);
  const isAmbiguous = (frame) => largest.some((other) => other.name !== frame.name && plainName(other.name) === plainName(frame.name));
  const label = (frame) => (isAmbiguous(frame) ? frame.name : plainName(frame.name)) + (frame.inlined ? " (inlined)" : "");
  const more = frames.length > largest.length ? `; and ${frames.length - largest.length} more` : "";
  const shares = largest.map((frame) => `${percent(frame.total / flame.samples)} ${label(frame)}`).join("; ");
  const hidden = shown.some(({ bar }) => frames.includes(bar.frame)) ? "" : " Every match is hidden: too thin to draw, or outside the zoom.";
  return `${shares}${more}. These are totals, with what each calls.${hidden}`;
}

function drawFlame() {
  const wanted = byId("search").value.trim();
  const found = new Set(wanted ? matching(wanted) : []);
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
    ? foundNote([...found], flameMarks.flat())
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
