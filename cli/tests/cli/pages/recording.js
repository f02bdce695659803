/* global all, press, tap, value, contrast, report */
report(() => {
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const [flame, timeline, heat, latency, search] = ["flame", "timeline", "heat", "latency", "search"].map((id) => document.getElementById(id));
  const bar = (name) => all("#flame div").find((element) => element.textContent === name);
  const leastContrast = () => Math.min(...all("#flame div").map(getComputedStyle).map((style) => contrast(style.color, style.backgroundColor)));
  const seen = { scripts: document.scripts.length, names: texts("#flame div") };

  seen.tapped = tap(bar("find")).split("\n")[0];
  seen.afterOneTap = texts("#flame div").length;
  tap(bar("find"));
  seen.zoomed = texts("#flame div");
  seen.isLegible = leastContrast() >= 4.5;
  press(flame, "Escape", "Home", "Enter");
  seen.unzoomedByKeys = texts("#flame div").length;
  seen.byKeys = press(flame, "ArrowDown", "ArrowDown", "ArrowDown", "Home", "Enter").split("\n")[0];
  document.getElementById("unzoom").click();
  const note = (text) => {
    Object.assign(search, { value: text }).dispatchEvent(new Event("input"));
    return document.getElementById("flame-note").textContent;
  };
  const firstFound = (text) => note(text).split(" ").slice(0, 2).join(" ");
  seen.pasted = ["  ↳ find (inlined)", "st…ipt> emu.c:20", " ← step;\x3c/script> ← main"].map(firstFound);
  press(flame, "Escape", "Home", "ArrowDown", "ArrowDown", "ArrowDown", "Home", "Enter");
  seen.saysHidden = note("clear").includes("hidden") && !note("find").includes("hidden");
  document.getElementById("unzoom").click();
  seen.found = firstFound("CLEAR");
  seen.isLegible &&= leastContrast() >= 4.5;

  const faultsOnHeatMap = () => {
    const cells = new Map();
    for (let row = 0, line = press(heat, "Escape", "Home"); row < 100; row++, line = press(heat, "ArrowDown", "Home")) {
      for (let before; line !== before; before = line, line = press(heat, "ArrowRight")) cells.set(line, Number(line.split(" ")[1].replaceAll(",", "")));
    }
    return [...cells.values()].every(Number.isInteger) && [...cells.values()].reduce((sum, faults) => sum + faults);
  };
  seen.heatOnWall = faultsOnHeatMap();
  const shade = (at) => getComputedStyle(document.body).getPropertyValue(`--heat-${at}`);
  const paper = getComputedStyle(document.body).backgroundColor;
  seen.busyCellsStandOut = contrast(shade(6), paper) > 2 * contrast(shade(0), paper);
  seen.latency = tap(latency.querySelector("rect")) && value().split("\n")[0];
  document.querySelector("#clocks [value=virtual]").click();
  seen.heatOnVirtual = faultsOnHeatMap();
  seen.clock = press(timeline, "End").split("\n")[0].split(" of ")[1];
  seen.ticksDiffer = new Set(texts("#timeline .tick")).size === texts("#timeline .tick").length;
  return seen;
});
