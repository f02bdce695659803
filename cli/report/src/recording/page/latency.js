// The histogram of fault latency. Both axes are logarithmic, so that a few slow faults show beside a million quick ones.
function drawLatency({ buckets, marks }) {
  const [top, height] = [46, 160];
  const base = top + height;
  const svg = picture("latency", base + 26, "Fault latency");
  const [from, to] = [Math.log10(Math.max(buckets[0].from_ns, 1)) - 0.15, Math.log10(buckets.at(-1).below_ns) + 0.15];
  const x = (ns) => LEFT + ((RIGHT - LEFT) * (Math.log10(Math.max(ns, 1)) - from)) / (to - from);
  const decades = Math.max(1, Math.ceil(Math.log10(most(buckets.map((bucket) => bucket.count)))));
  // A single fault stands half a decade tall.
  const y = (count) => base - (height * (Math.log10(count) + 0.5)) / (decades + 0.5);

  for (let decade = 0; decade <= decades; decade++) {
    add(svg, "line", { class: "grid", x1: LEFT, x2: RIGHT, y1: y(10 ** decade), y2: y(10 ** decade) });
    add(svg, "text", { x: LEFT - 8, y: y(10 ** decade) + 4, "text-anchor": "end" }, quantity(10 ** decade));
  }
  add(svg, "text", { class: "strong", x: 0, y: top - 14 }, "faults");
  add(svg, "line", { class: "grid", x1: LEFT, x2: RIGHT, y1: base, y2: base });
  for (let decade = Math.floor(from); decade <= to; decade++) {
    for (const ns of ((RIGHT - LEFT) / (to - from) > 170 ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** decade).filter((ns) => x(ns) >= LEFT && x(ns) <= RIGHT)) {
      add(svg, "line", { class: "grid", x1: x(ns), x2: x(ns), y1: base, y2: base + 5 });
      add(svg, "text", { x: x(ns), y: base + 18, "text-anchor": "middle" }, duration(ns));
    }
  }
  for (const { from_ns, below_ns, count } of buckets) {
    const width = Math.max(x(below_ns) - x(from_ns) - 1, 1);
    add(svg, "rect", { x: x(from_ns), y: y(count), width, height: base - y(count), fill: "var(--muted)" });
  }
  Object.entries(marks).filter(([, ns]) => ns !== null).forEach(([name, ns], index) => {
    const [level, flipped] = [12 + 13 * index, x(ns) > RIGHT - 90];
    add(svg, "line", { class: "mark", x1: x(ns), x2: x(ns), y1: level - 8, y2: base });
    const place = { x: x(ns) + (flipped ? -5 : 5), y: level, "text-anchor": flipped ? "end" : "start" };
    add(svg, "text", { class: "strong", ...place }, `${name} ${duration(ns)}`);
  });
  const bars = buckets.map(({ from_ns, below_ns, count }) => ({
    x: x(from_ns),
    width: x(below_ns) - x(from_ns),
    y: top,
    height,
    lines: () => [`${count.toLocaleString("en")} ${count === 1 ? "fault" : "faults"}`, stretch(from_ns, below_ns)],
  }));
  readable(byId("latency"), () => [bars]);
}

if (data.latency?.buckets.length) pictures.push(() => drawLatency(data.latency));
else note("latency", data.latency ? "There were no faults." : "Fault latency needs the eBPF probes.");
