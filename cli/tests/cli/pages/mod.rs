//! The pages in Chromium and Firefox: on a phone in dark mode and on a laptop, by touch and by keyboard.

mod totals;

use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Scratch, succeeded};
use crate::recording::VERSION_1;

/// Has Firefox print what a page dumps, and keeps it off the network.
const FIREFOX_SETTINGS: &str = r#"
user_pref("browser.dom.window.dump.enabled", true);
user_pref("network.dns.disabled", true);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
"#;

fn chromium(scratch: &Scratch, width: u32, is_dark: bool) -> Command {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]);
    chromium.args(["--disable-component-update", "--disable-sync", "--disable-quic", "--dump-dom"]);
    chromium.arg(format!("--window-size={width},900"));
    chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!is_dark)));
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", scratch.path("chromium").display()));
    chromium
}

fn firefox(scratch: &Scratch, width: u32, is_dark: bool) -> Command {
    let colours = format!("user_pref(\"layout.css.prefers-color-scheme.content-override\", {});", u8::from(!is_dark));
    std::fs::create_dir_all(scratch.path("firefox")).unwrap();
    scratch.write("firefox/user.js", FIREFOX_SETTINGS.to_owned() + &colours);
    let mut firefox = Command::new("firefox-esr");
    firefox.args(["--headless", "--offline", "--profile"]).arg(scratch.path("firefox")).env("HOME", scratch.dir());
    firefox.arg(format!("--window-size={width},900")).arg("--screenshot").arg(scratch.path("shot.png"));
    firefox
}

/// What `script` saw on each screen, once what every page must show has been checked.
fn read(scratch: &Scratch, name: &str, script: &str) -> [Value; 3] {
    type Browser = fn(&Scratch, u32, bool) -> Command;
    let page = std::fs::read_to_string(scratch.path(name)).unwrap();
    let screens: [(Browser, _, _); _] = [(chromium, 390, true), (chromium, 1200, false), (firefox, 390, false)];
    screens.map(|(browser, width, is_dark)| {
        // No window of Chromium's is as narrow as a phone.
        let style =
            if width < 500 { format!("<style>html {{ width: {width}px }}</style></head>") } else { "</head>".into() };
        let reader = format!("<script>{{{}{script}}}</script></body>", include_str!("reader.js"));
        scratch.write("read.html", page.replace("</head>", &style).replace("</body>", &reader));
        let mut browser = browser(scratch, width, is_dark);
        browser.arg(format!("file://{}", scratch.path("read.html").display()));
        let printed = succeeded(&browser.output().expect("the browser is installed"));
        let seen: Value = serde_json::from_str(printed.split("SEEN").nth(1).expect(&printed)).expect(&printed);
        let context = format!("{} at {width} px: {seen}", browser.get_program().display());
        let common = ["drawn", "isDark", "overflows"].map(|key| &seen[key]);
        assert_eq!(json!(common), json!(["yes", is_dark, false]), "{context}");
        for flaw in
            ["fetched", "brokenCells", "deadLinks", "cutFigures", "clippedLabels", "unmarkedScrolls", "uncopiable"]
        {
            assert_eq!(seen[flaw], 0, "{flaw} in {context}");
        }
        assert!(seen["smallestText"].as_f64() >= Some(11.0) && seen["links"][2].is_string(), "{context}");
        seen["used"].clone()
    })
}

#[test]
#[ignore = "needs chromium and firefox-esr"]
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
        "pasted": ["50.0% find", "100.0% step;</script>.", "100.0% step;</script>."],
        "saysHidden": true,
        "heatOnWall": faults,
        "busyCellsStandOut": true,
        "latency": format!("{} faults", report["faults"]["histogram"][0]["count"]),
        "heatOnVirtual": faults,
        "clock": "CPU time",
        "ticksDiffer": true,
    });
    assert_eq!(read(&scratch, "run.html", include_str!("recording.js")), [(); 3].map(|()| expected.clone()));
}

#[test]
#[ignore = "needs chromium and firefox-esr"]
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

#[test]
fn a_footprint_has_a_page() {
    let scratch = Scratch::new();
    let text = scratch.ok(&format!("footprint -p {} --html page.html", std::process::id()));
    let page = std::fs::read_to_string(scratch.path("page.html")).unwrap();
    assert!(page.contains(&format!("<h1>{}</h1>", text.lines().next().unwrap())) && page.contains(">files<"), "{page}");
}
