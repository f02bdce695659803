/* global all, press, tap, report */
report(() => {
  const firstScreen = all("main > :not(nav)").filter((element) => element.getBoundingClientRect().bottom < 700);
  const runs = all(".plot").find((plot) => plot.parentNode.textContent.includes("Every timed run"));
  return {
    firstScreen: firstScreen.map((element) => element.textContent).join(" "),
    text: document.querySelector("main").textContent,
    scripts: document.scripts.length,
    byKeys: press(runs, "Home", "ArrowDown"),
    tapped: tap(runs.querySelector("circle")),
  };
});
