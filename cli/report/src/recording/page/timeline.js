// The account over time and the heat map of faults, on one axis of wall or virtual time.
function timeAxis(clock) {
  const edgesOn = (name, start) => {
    const edges = [start];
    for (const step of data.steps) edges.push(edges.at(-1) + (step[name] ?? 0));
    return edges;
  };
  const wall = edgesOn("wall", data.startWall);
  const edges = clock === "wall" ? wall : edgesOn("virtual", data.startVirtual);
  const x = (time) => LEFT + ((RIGHT - LEFT) * (time - edges[0])) / (edges.at(-1) - edges[0] || 1);
  return {
    wall,
    xs: edges.map(x),
    // Within a slice, virtual time is taken to run evenly.
    xOfWall(time) {
      const step = Math.min(Math.max(wall.findLastIndex((edge) => edge <= time), 0), data.steps.length - 1);
      return x(edges[step] + ((edges[step + 1] - edges[step]) * (time - wall[step])) / (data.steps[step].wall || 1));
    },
    draw(svg, y) {
      for (const time of ticks(edges[0], edges.at(-1), 10)) {
        add(svg, "line", { class: "grid", x1: x(time), x2: x(time), y1: y, y2: y + 5 });
        add(svg, "text", { x: x(time), y: y + 17, "text-anchor": "middle" }, duration(time));
      }
      add(svg, "text", { x: 0, y: y + 17 }, clock === "wall" ? "wall time" : data.virtualName);
    },
  };
}

function drawTimeline(axis) {
  const [top, height, rateHeight, gap] = [8, 210, 56, 16];
  const rates = [
    { key: "accesses", colour: "var(--accent)" },
    { key: "faults", colour: "var(--warm)" },
  ].filter(({ key }) => data.steps.some((step) => step[key] > 0));
  const bottom = top + height + rates.length * (rateHeight + gap);
  const svg = picture("timeline", bottom + 24, "The account over time");
  const label = (y, text) => add(svg, "text", { x: LEFT - 8, y: y + 4, "text-anchor": "end" }, text);
  const area = (ys, base, fill) => {
    const outline = ys.map((y, index) => `V${y.toFixed(1)}H${axis.xs[index + 1].toFixed(1)}`).join("");
    add(svg, "path", { d: `M${LEFT} ${base}${outline}V${base}Z`, fill });
  };

  // Each row is drawn from the floor up to its running total, the topmost first, so that no seams show.
  for (let row = data.rows.length - 1; row >= 0; row--) {
    const reach = (step) => sum(step.rows.slice(0, row + 1)) / (sum(step.rows) || 1);
    area(data.steps.map((step) => top + height * (1 - reach(step))), top + height, data.rows[row].colour);
  }
  for (const share of [0, 0.5, 1]) label(top + height * (1 - share), `${100 * share}%`);
  add(svg, "text", { class: "strong", x: 0, y: top + 4 }, "account");

  const rate = (step, key) => ((step[key] ?? 0) * 1e9) / (step.wall || 1);
  rates.forEach(({ key, colour }, index) => {
    const base = top + height + (index + 1) * (rateHeight + gap);
    const peak = most(data.steps.map((step) => rate(step, key)));
    add(svg, "line", { class: "grid", x1: LEFT, x2: RIGHT, y1: base, y2: base });
    area(data.steps.map((step) => base - (rateHeight * rate(step, key)) / peak), base, colour);
    label(base - rateHeight + 4, quantity(peak));
    label(base - 3, "0");
    add(svg, "text", { class: "strong", x: 0, y: base - rateHeight / 2 + 4 }, `${key} / s`);
  });
  axis.draw(svg, bottom);

  tips(svg, (x) => {
    const index = axis.xs.findLastIndex((edge) => edge <= x);
    const step = data.steps[index];
    if (!step) return null;
    const shares = data.rows.map((row, at) => [row.name, step.rows[at] / sum(step.rows)]).sort((a, b) => b[1] - a[1]);
    return [
      `${duration(axis.wall[index])} to ${duration(axis.wall[index + 1])} of wall time`,
      ...shares.filter(([, share]) => share >= 0.005).map(([name, share]) => `${percent(share)}  ${name}`),
      ...rates.map(({ key }) => `${quantity(rate(step, key))} ${key} a second`),
    ];
  });
}

function drawHeat(axis) {
  const heat = data.heat;
  if (!heat) {
    byId("heat").replaceChildren();
    return note("heat", data.hasEvents ? "There were no faults." : "Faults' addresses need the eBPF probes.");
  }
  const [rowHeight, gap] = [3.4, 8];
  const shades = ["#fbe3a1", "#f9c466", "#f5a044", "#ec7838", "#d9523b", "#b53552", "#83246b"];
  const peak = most(heat.bands.flatMap((band) => band.rows.map(most)));
  const shade = (faults) => Math.min(Math.floor((shades.length * Math.log1p(faults)) / Math.log1p(peak)), shades.length - 1);
  const [from, to] = [axis.wall[0], axis.wall.at(-1)];
  const times = Array.from({ length: heat.columns + 1 }, (_, column) => from + ((to - from) * column) / heat.columns);
  const xs = times.map(axis.xOfWall);
  const bottom = sum(heat.bands.map((band) => band.height * rowHeight + gap)) - gap;
  const svg = picture("heat", bottom + 48, "Faults by address and time");

  let top = 0;
  for (const band of heat.bands) {
    const height = band.height * rowHeight;
    const each = height / band.rows.length;
    Object.assign(band, { base: top + height, each });
    add(svg, "rect", { x: LEFT, y: top, width: RIGHT - LEFT, height, fill: "var(--panel)" });
    add(svg, "text", { class: "strong", x: 0, y: top + height / 2 - 2 }, `${band.region} ${band.size}`);
    add(svg, "text", { x: 0, y: top + height / 2 + 11 }, band.start);
    // One path for each shade keeps the document small.
    const paths = shades.map(() => []);
    band.rows.forEach((cells, row) => cells.forEach((faults, column) => {
      const y = band.base - row * each;
      if (faults > 0) paths[shade(faults)].push(`M${xs[column]} ${y}H${xs[column + 1]}v${-each}H${xs[column]}Z`);
    }));
    paths.forEach((path, at) => add(svg, "path", { d: path.join(""), fill: shades[at], "shape-rendering": "crispEdges" }));
    top += height + gap;
  }
  axis.draw(svg, bottom);
  shades.forEach((fill, at) => add(svg, "rect", { x: LEFT + 22 * at, y: bottom + 33, width: 22, height: 9, fill }));
  const leftOut = heat.left_out ? ` ${quantity(heat.left_out)} faults elsewhere are not drawn.` : "";
  const key = `Up to ${quantity(peak)} faults a cell, on a log scale. Addresses rise within each band.${leftOut}`;
  add(svg, "text", { x: LEFT + 22 * shades.length + 8, y: bottom + 42 }, key);

  tips(svg, (x, y) => {
    const band = heat.bands.find(({ base }) => y <= base);
    const [row, column] = [Math.floor((band?.base - y) / band?.each), xs.findLastIndex((edge) => edge <= x)];
    const faults = band?.rows[row]?.[column];
    if (!faults) return null;
    const address = BigInt(band.start) + BigInt(row) * BigInt(band.row_bytes);
    return [
      `about ${quantity(faults)} faults in ${band.region}`,
      `${size(band.row_bytes)} from 0x${address.toString(16)}`,
      `${duration(times[column])} to ${duration(times[column + 1])} of wall time`,
    ];
  });
}

function useClock(clock) {
  const axis = timeAxis(clock);
  drawTimeline(axis);
  drawHeat(axis);
  for (const button of byId("clocks").children) button.setAttribute("aria-pressed", button.value === clock);
}

data.rows.forEach((row, at) => {
  if (!data.steps.some((step) => step.rows[at] > sum(step.rows) / 100)) return;
  const entry = add(byId("legend"), "span");
  add(entry, "i", { style: `background:${row.colour}` });
  entry.append(row.name);
});
for (const [clock, name] of [["wall", "wall time"], ["virtual", data.virtualName]]) {
  const button = add(byId("clocks"), "button", { type: "button", value: clock }, name);
  button.disabled = !data.steps.some((step) => step[clock] > 0);
  button.onclick = () => useClock(clock);
}
useClock("wall");
