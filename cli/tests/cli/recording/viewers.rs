//! The page and the exports, in the programs that they are for.

use std::process::Command;

use serde_json::{Value, json};

use super::VERSION_1;
use crate::common::{Scratch, succeeded};

/// Uses the page as a reader would, and leaves what it saw in the document.
const READER: &str = r##"<script>
const names = () => [...document.querySelectorAll("#flame div")].map((bar) => bar.textContent);
const axis = () => [...document.querySelectorAll("#timeline text")].map((text) => text.textContent);
const seen = { drawn: document.body.dataset.drawn, scripts: document.scripts.length, names: names(), wall: axis().at(-1) };
seen.heat = [...document.querySelectorAll("#heat path")].some((path) => path.getBBox().width > 0);
seen.latency = document.querySelectorAll("#latency rect").length;
[...document.querySelectorAll("#flame div")].find((bar) => bar.textContent === "find").click();
seen.zoomed = names();
document.getElementById("unzoom").click();
Object.assign(document.getElementById("search"), { value: "CLEAR" }).dispatchEvent(new Event("input"));
seen.found = document.getElementById("flame-note").textContent.split(" ")[0];
document.querySelector("#clocks [value=virtual]").click();
seen.virtual = axis().at(-2);
seen.fetched = performance.getEntriesByType("resource").length;
document.body.replaceChildren("SEEN" + JSON.stringify(seen).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e") + "SEEN");
</script>"##;

#[test]
#[ignore = "needs chromium"]
fn the_page_draws_zooms_and_keeps_names_as_text() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    scratch.ok("report run.rec --html run.html");
    let page = std::fs::read_to_string(scratch.path("run.html")).unwrap();
    scratch.write("run.html", page.replace("</body>", &format!("{READER}</body>")));

    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
    chromium.args(["--disable-component-update", "--disable-sync", "--window-size=1200,900", "--dump-dom"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scratch.path("profile").display())).arg(scratch.path("run.html"));
    let document = succeeded(&chromium.output().expect("chromium is installed"));

    let seen: Value = serde_json::from_str(document.split("SEEN").nth(1).unwrap()).expect(&document);
    let expected = json!({
        "drawn": "yes",
        "scripts": 3,
        "names": ["all samples", "main", "step;</script>", "find", "clear_page"],
        "wall": "wall time",
        "heat": true,
        "latency": 1,
        "zoomed": ["all samples", "main", "step;</script>", "find"],
        "found": "30.0%",
        "virtual": "70 ms",
        "fetched": 0,
    });
    assert_eq!(seen, expected);
}

#[test]
#[ignore = "needs go"]
fn pprof_reads_functions_lines_inlining_and_labels() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    scratch.ok("report run.rec --export pprof -o run.pb");
    let pprof = |flags: &[&str]| {
        let output = Command::new("go").args(["tool", "pprof"]).args(flags).arg(scratch.path("run.pb")).output();
        succeeded(&output.expect("go is installed")).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let top = pprof(&["-top", "-lines"]);
    assert!(top.contains("Total samples = 100ms") && top.contains("File: emu"), "{top}");
    assert!(top.contains("50ms 50.00% find /build/emu/src/<script>.c:31 (inline)"), "{top}");
    assert!(pprof(&["-top", "-tagfocus=mode=fault"]).contains("accounting for 30ms"));
}
