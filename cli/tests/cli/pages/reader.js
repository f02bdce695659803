// Uses a page as a reader would. `report(use)` leaves what `use` saw in the document, with what every page must show.
/* exported all, press, tap, value, contrast, report */
const all = (selector) => [...document.querySelectorAll(selector)];
const value = () => (document.getElementById("tip").hidden ? null : document.getElementById("tip").textContent);

function press(chart, ...keys) {
  chart.focus();
  for (const key of keys) chart.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  return value();
}

function tap(target) {
  const box = target.getBoundingClientRect();
  const place = { clientX: box.left + box.width / 2, clientY: box.top + box.height / 2, pointerType: "touch", bubbles: true };
  for (const type of ["pointerdown", "pointerup", "pointerleave", "click"]) target.dispatchEvent(new PointerEvent(type, place));
  return value();
}

// As WCAG defines it, of any colour that CSS can name.
function luminance(colour) {
  const canvas = Object.assign(document.createElement("canvas").getContext("2d"), { fillStyle: colour });
  canvas.fillRect(0, 0, 1, 1);
  const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((part) => linear(part / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function contrast(first, second) {
  const [darker, lighter] = [first, second].map(luminance).sort((a, b) => a - b);
  return (lighter + 0.05) / (darker + 0.05);
}

function report(use) {
  addEventListener("load", () => {
    const width = document.documentElement.getBoundingClientRect().width;
    const boxes = (selector) => all(selector).map((element) => element.getBoundingClientRect());
    const seen = {
      drawn: document.body.dataset.drawn,
      fetched: performance.getEntriesByType("resource").length,
      isDark: luminance(getComputedStyle(document.body).backgroundColor) < 0.5,
      overflows: document.body.scrollWidth > Math.ceil(width) || boxes("svg .tick").some((box) => box.right > width),
      smallestText: Math.min(...boxes("svg text").map((box) => box.height)),
      brokenCells: all("td.figure").filter((cell) => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return text.getBoundingClientRect().height > 30;
      }).length,
      cutFigures: all("td.figure:not(.cut) bdi").filter((figure) => {
        const [box, edge] = [figure.getBoundingClientRect(), figure.closest(".scroll").getBoundingClientRect().right];
        return box.left < edge && box.right > edge + 1;
      }).length,
      clippedLabels: all("svg text").filter((label) => {
        const [box, chart] = [label, label.closest(".plot, svg:not(.plot svg)")].map((shape) => shape.getBoundingClientRect());
        return box.width > 0 && (box.left < chart.left - 1 || box.right > chart.right + 1);
      }).length,
      unmarkedScrolls: all(".scroll").filter((box) => box.scrollWidth > box.clientWidth + 1 && box.previousSibling.hidden).length,
      uncopiable: all("pre").filter((code) => {
        code.previousSibling.click();
        return getSelection().getRangeAt(0).toString() !== code.textContent;
      }).length,
      deadLinks: all("nav a").filter((link) => !document.querySelector(link.hash)).length,
      links: all("nav a").map((link) => link.textContent),
      used: use(),
    };
    document.body.replaceChildren(`SEEN${JSON.stringify(seen).replace(/[<>&]/g, (sign) => `\\u00${sign.charCodeAt(0).toString(16)}`)}SEEN`);
    window.dump?.(document.body.textContent);
  });
}
