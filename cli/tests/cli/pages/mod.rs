//! The pages in Chromium: on a phone in dark mode and on a laptop, by touch and by keyboard.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Scratch, succeeded};
use crate::recording::VERSION_1;

/// What `script` saw on each screen, once what every page must show has been checked.
fn read(scratch: &Scratch, name: &str, script: &str) -> [Value; 2] {
    let page = std::fs::read_to_string(scratch.path(name)).unwrap();
    [(390, true), (1200, false)].map(|(width, is_dark)| {
        // No window is as narrow as a phone.
        let style =
            if width < 500 { format!("<style>html {{ width: {width}px }}</style></head>") } else { "</head>".into() };
        let reader = format!("<script>{{{}{script}}}</script></body>", include_str!("reader.js"));
        scratch.write("read.html", page.replace("</head>", &style).replace("</body>", &reader));
        let mut chromium = Command::new("chromium");
        chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
        chromium.args(["--disable-component-update", "--disable-sync", "--disable-quic", "--dump-dom"]);
        chromium
            .arg(format!("--window-size={width},900"))
            .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark)));
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", scratch.path("profile").display())).arg(scratch.path("read.html"));
        let document = succeeded(&chromium.output().expect("chromium is installed"));
        let seen: Value = serde_json::from_str(document.split("SEEN").nth(1).unwrap()).expect(&document);
        let common = ["drawn", "fetched", "isDark", "overflows", "brokenCells", "deadLinks"].map(|key| &seen[key]);
        assert_eq!(json!(common), json!(["yes", 0, is_dark, false, 0, 0]), "at {width} px: {seen}");
        assert!(seen["smallestText"].as_f64() >= Some(11.0) && seen["links"][2].is_string(), "at {width} px: {seen}");
        seen["used"].clone()
    })
}

#[test]
#[ignore = "needs chromium"]
fn a_recording_can_be_zoomed_searched_and_read_and_its_names_stay_text() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    scratch.ok("report run.rec --html run.html");
    let report = scratch.json("report run.rec");
    let by_mapping = report["faults_by_mapping"].as_array().unwrap();
    let faults: u64 = by_mapping.iter().map(|mapping| mapping["count"].as_u64().unwrap()).sum();
    let expected = json!({
        "scripts": 3,
        "names": ["all samples", "main", "step;</script>", "find", "clear_page"],
        "tapped": "find (inlined)",
        "afterOneTap": 5,
        "zoomed": ["all samples", "main", "step;</script>", "find"],
        "isLegible": true,
        "unzoomedByKeys": 5,
        "byKeys": "find (inlined)",
        "found": "30.0% clear_page.",
        "heatOnWall": faults,
        "busyCellsStandOut": true,
        "latency": format!("{} faults", report["faults"]["histogram"][0]["count"]),
        "heatOnVirtual": faults,
        "clock": "CPU time",
        "ticksDiffer": true,
    });
    assert_eq!(read(&scratch, "run.html", include_str!("recording.js")), [expected.clone(), expected]);
}

#[test]
#[ignore = "needs chromium"]
fn a_comparison_opens_with_its_huge_pages_and_memory_and_its_names_stay_text() {
    let scratch = Scratch::new();
    let name = "<script>alert(1)<&>.bin";
    scratch.ok(&format!("gen scatter -n 20000 --size 8M -o '{name}'"));
    scratch.ok(&format!("compare --runs 3 --probed-runs 1 --html page.html '{name}'"));
    for seen in read(&scratch, "page.html", include_str!("comparison.js")) {
        let text = |key: &str| seen[key].as_str().unwrap_or_else(|| panic!("no {key}: {seen}"));
        assert!(text("firstScreen").contains("in huge pages") && text("firstScreen").contains("peak"), "{seen}");
        assert!(text("text").contains(name) && seen["scripts"] == 2, "{seen}");
        assert!(text("tapped").starts_with("none, round") && text("byKeys").starts_with("madvise, round"), "{seen}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn an_inspection_draws_its_misses_and_its_footprint() {
    let scratch = Scratch::new();
    let name = "<script>alert(1)<&>.bin";
    scratch.ok(&format!("gen touch --size 16M --read-back -o '{name}'"));
    scratch.ok(&format!("inspect --html page.html '{name}'"));
    let script =
        r#"report(() => ({ text: document.querySelector("main").textContent, scripts: document.scripts.length }));"#;
    for seen in read(&scratch, "page.html", script) {
        let text = seen["text"].as_str().unwrap();
        assert!(text.contains(name) && seen["scripts"] == 2, "{seen}");
        assert!(text.contains("8,192 misses") && text.contains("16.0 MiB touched by the end"), "{seen}");
    }
}
