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
  // Within a slice, virtual time is taken to run evenly.
  const ofWall = (time) => {
    const step = Math.min(Math.max(wall.findLastIndex((edge) => edge <= time), 0), data.steps.length - 1);
    return edges[step] + ((edges[step + 1] - edges[step]) * (time - wall[step])) / (data.steps[step].wall || 1);
  };
  return {
    wall,
    x: (time) => x(ofWall(time)),
    // Joins the stretches between `times` into columns that can be seen, so that one with no time on this clock keeps
    // its faults. A column holds the stretches from `first` up to `end`.
    columns(times) {
      const xs = times.map((time) => x(ofWall(time)));
      const ends = [0];
      for (let end = 1; end < times.length - 1; end++) {
        if (xs[end] - xs[ends.at(-1)] >= 2 && RIGHT - xs[end] >= 2) ends.push(end);
      }
      ends.push(times.length - 1);
      return ends.slice(1).map((end, index) => {
        const [from, to] = [times[ends[index]], times[end]];
        const when = [`${stretch(from, to)} of wall time`];
        if (clock !== "wall") when.unshift(`${stretch(ofWall(from), ofWall(to))} of ${data.virtualName}`);
        return { first: ends[index], end, x: xs[ends[index]], width: xs[end] - xs[ends[index]], when };
      });
    },
    draw(svg, y) {
      const times = ticks(edges[0], edges.at(-1), Math.min((RIGHT - LEFT) / 75, 10));
      for (const time of times) {
        add(svg, "line", { class: "grid", x1: x(time), x2: x(time), y1: y, y2: y + 5 });
        add(svg, "text", { class: "tick", x: x(time), y: y + 17, "text-anchor": "middle" }, instant(time, times[1] - times[0] || time));
      }
      add(svg, "text", { x: RIGHT, y: y + 33, "text-anchor": "end" }, clock === "wall" ? "wall time" : data.virtualName);
    },
  };
}

function drawTimeline(axis) {
  const [top, height, rateHeight, gap] = [24, 210, 56, 28];
  const steps = axis.columns(axis.wall).map((column) => {
    const total = (part) => sum(data.steps.slice(column.first, column.end).map((step) => part(step) ?? 0));
    const rows = data.rows.map((_, at) => total((step) => step.rows[at]));
    const [wall, accesses, faults] = ["wall", "accesses", "faults"].map((key) => total((step) => step[key]));
    const resident = most(data.steps.slice(column.first, column.end).map((step) => step.resident ?? 0));
    return { ...column, rows, wall, accesses, faults, resident };
  });
  const rate = (key) => ({
    key,
    title: `${key} a second`,
    value: (step) => (step[key] * 1e9) / (step.wall || 1),
    show: quantity,
    line: (step, value) => `${quantity(step[key])} ${key}, ${value} a second of wall time`,
  });
  const memory = { key: "resident", title: "resident memory", value: (step) => step.resident, show: bytes, line: (step, value) => (step.resident ? `${value} resident` : "resident memory was not read") };
  const rates = [rate("accesses"), rate("faults"), memory].filter(({ key }) => data.steps.some((step) => step[key] > 0));
  const bottom = top + height + rates.length * (rateHeight + gap);
  const svg = picture("timeline", bottom + 38, "The account over time");
  const label = (y, text) => add(svg, "text", { x: LEFT - 8, y: y + 4, "text-anchor": "end" }, text);
  const area = (ys, base, fill) => {
    const outline = ys.map((y, index) => `V${y.toFixed(1)}H${(steps[index].x + steps[index].width).toFixed(1)}`).join("");
    add(svg, "path", { d: `M${LEFT} ${base}${outline}V${base}Z`, fill });
  };

  // Each row is drawn from the floor up to its running total, the topmost first, so that no seams show.
  for (let row = data.rows.length - 1; row >= 0; row--) {
    const reach = (step) => sum(step.rows.slice(0, row + 1)) / (sum(step.rows) || 1);
    area(steps.map((step) => top + height * (1 - reach(step))), top + height, data.rows[row].colour);
  }
  for (const share of [0, 0.5, 1]) label(top + height * (1 - share), `${100 * share}%`);
  add(svg, "text", { class: "strong", x: LEFT, y: top - 8 }, "account");

  rates.forEach(({ title, value, show }, index) => {
    const base = top + height + (index + 1) * (rateHeight + gap);
    const peak = most(steps.map(value));
    add(svg, "line", { class: "grid", x1: LEFT, x2: RIGHT, y1: base, y2: base });
    area(steps.map((step) => base - (rateHeight * value(step)) / peak), base, "var(--muted)");
    label(base - rateHeight + 4, show(peak));
    label(base - 3, "0");
    add(svg, "text", { class: "strong", x: LEFT, y: base - rateHeight - 6 }, title);
  });
  axis.draw(svg, bottom);

  const marks = steps.map((step) => ({
    x: step.x,
    width: step.width,
    y: top,
    height: bottom - top,
    lines() {
      const shares = data.rows.map((row, at) => [row.name, step.rows[at] / sum(step.rows)]).sort((a, b) => b[1] - a[1]);
      return [
        ...step.when,
        ...shares.filter(([, share]) => share >= 0.005).map(([name, share]) => `${percent(share)}  ${name}`),
        ...rates.map(({ line, value, show }) => line(step, show(value(step)))),
      ];
    },
  }));
  readable(byId("timeline"), () => [marks]);
}

function drawHeat(axis) {
  const heat = data.heat;
  if (!heat) {
    byId("heat").replaceChildren();
    return note("heat", data.hasEvents ? "There were no faults." : "Faults' addresses need the eBPF probes.");
  }
  const [rowHeight, gap, shades] = [3.4, 24, 7];
  const [from, to] = [axis.wall[0], axis.wall.at(-1)];
  const columns = axis.columns(Array.from({ length: heat.columns + 1 }, (_, column) => from + ((to - from) * column) / heat.columns));
  const bands = heat.bands.concat(sum(heat.elsewhere) > 0 ? [{ region: "all other addresses", height: 4, rows: [heat.elsewhere] }] : []);
  const joined = bands.map((band) => band.rows.map((cells) => columns.map(({ first, end }) => sum(cells.slice(first, end)))));
  const peak = most(joined.flatMap((rows) => rows.map(most)));
  const shade = (faults) => Math.min(Math.floor((shades * Math.log1p(faults)) / Math.log1p(peak)), shades - 1);
  const bottom = sum(bands.map((band) => band.height * rowHeight + gap));
  const svg = picture("heat", bottom + 38, "Faults by address and time");

  const marks = [];
  let top = gap;
  bands.forEach((band, at) => {
    const height = band.height * rowHeight;
    const each = height / band.rows.length;
    add(svg, "rect", { x: LEFT, y: top, width: RIGHT - LEFT, height, fill: "var(--panel)" });
    const label = add(svg, "text", { x: WIDTH < 420 ? 0 : LEFT, y: top - 6 });
    add(label, "tspan", { class: "strong" }, `${band.region} `);
    if (band.start) label.append(`${band.start} to ${band.end}`);
    // One path for each shade keeps the document small.
    const paths = Array.from({ length: shades }, () => []);
    joined[at].toReversed().forEach((cells, row) => {
      const y = top + row * each;
      const address = (offset) => `0x${(BigInt(band.start) + BigInt(band.rows.length - row + offset) * BigInt(band.row_bytes)).toString(16)}`;
      marks.push(cells.flatMap((faults, column) => {
        if (faults === 0) return [];
        const { x, width, when } = columns[column];
        paths[shade(faults)].push(`M${x} ${y}h${width}v${each}H${x}Z`);
        const lines = () => [`about ${faults.toLocaleString("en")} ${faults === 1 ? "fault" : "faults"} in ${band.region}`, ...(band.start ? [`${address(-1)} to ${address(0)}`] : []), ...when];
        return [{ x, y, width, height: each, lines }];
      }));
    });
    paths.forEach((path, at) => add(svg, "path", { d: path.join(""), fill: `var(--heat-${at})`, "shape-rendering": "crispEdges" }));
    if (heat.slowest?.band === at) {
      const centre = { cx: axis.x(heat.slowest.wall_ns), cy: top + height - (heat.slowest.row + 0.5) * each };
      add(svg, "circle", { ...centre, r: 6, fill: "none", stroke: "var(--ink)", "stroke-width": 2 });
    }
    top += height + gap;
  });
  axis.draw(svg, bottom);
  byId("heat-key").replaceChildren();
  const key = add(byId("heat-key"), "span", {}, "1 ");
  for (let at = 0; at < shades; at++) add(key, "i", { style: `background:var(--heat-${at})` });
  const slowest = heat.slowest ? ` The ring marks the slowest fault, of ${duration(heat.slowest.duration_ns)}.` : "";
  key.append(`${quantity(peak)} faults a cell, on a log scale. Addresses rise within each band.${slowest}`);
  readable(byId("heat"), () => marks);
}

let clock = "wall";
function useClock(chosen) {
  clock = chosen;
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
pictures.push(() => useClock(clock));
