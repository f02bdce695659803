//! The text, the page, the exports and the difference.

use serde_json::{Value, json};

use super::{MS, VERSION_1, provenance, run};
use crate::recording::{Detail, Difference, Export, Report, Sort, page};
use faultline_recording::Recording;

fn exported(format: Export) -> String {
    let mut out = Vec::new();
    format.write(&Recording::read(VERSION_1).unwrap().all(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn the_tables_as_text() {
    let text = Report::of(&Recording::read(VERSION_1).unwrap().all(), Sort::Own, 3).text(Detail::All, 100, false);
    // What comes before is `stat`'s own text.
    insta::assert_snapshot!(text[text.find("Functions\n").unwrap()..]);
}

#[test]
fn names_cannot_open_or_close_an_element() {
    let page = page(&Recording::read(VERSION_1).unwrap().all(), Sort::Own, 10).unwrap();
    assert_eq!((page.matches("<script").count(), page.matches("</script").count()), (2, 2));
    assert!(page.contains("step;&lt;/script&gt;") && page.contains("&lt;script&gt;.c:31"));
}

#[test]
fn folded_stacks_go_from_the_outside_in() {
    let expected = "main;step,</script> 20\nmain;step,</script>;clear_page_[k] 30\nmain;step,</script>;find_[i] 50\n";
    assert_eq!(exported(Export::Folded), expected);
}

#[test]
fn trace_events_nest_and_add_up() {
    let trace: Value = serde_json::from_str(&exported(Export::Chrome)).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let spans = |name: &str| -> Vec<(f64, f64)> {
        let named = events.iter().filter(|event| event["ph"] == "X" && event["name"] == name);
        named.map(|event| (event["ts"].as_f64().unwrap(), event["dur"].as_f64().unwrap())).collect()
    };
    assert_eq!(spans("find").iter().map(|(_, length)| length).sum::<f64>(), 50_000.0);
    for ((outer, outer_length), (inner, inner_length)) in spans("main").into_iter().zip(spans("find")) {
        assert!(outer <= inner && inner + inner_length <= outer + outer_length);
    }
    assert!(spans("fault").contains(&(25_000.0, 900.0)));
    assert!(events.iter().any(|event| event["ph"] == "C" && event["args"]["fault_guest"] == 30.0));
}

#[test]
fn the_firefox_profile_has_every_sample_in_order_of_time() {
    let profile: Value = serde_json::from_str(&exported(Export::Firefox)).unwrap();
    let (thread, numbers) =
        (&profile["threads"][0], |list: &Value| -> Vec<f64> { serde_json::from_value(list.clone()).unwrap() });
    let at = |table: &str, column: &str, index: &Value| &thread[table][column][index.as_u64().unwrap() as usize];
    let leaf = |stack| at("funcTable", "name", at("frameTable", "func", at("stackTable", "frame", stack)));
    let is_find = |stack| thread["stringArray"][leaf(stack).as_u64().unwrap() as usize] == "find";
    let weights = numbers(&thread["samples"]["weight"]);
    let samples = thread["samples"]["stack"].as_array().unwrap().iter().zip(&weights);
    let in_find: f64 = samples.filter(|(stack, _)| is_find(stack)).map(|(_, weight)| weight).sum();
    assert_eq!((weights.iter().sum::<f64>(), in_find), (100.0, 50.0));
    let gaps = numbers(&thread["samples"]["timeDeltas"]);
    assert!(gaps.iter().all(|&gap| gap > 0.0) && gaps.iter().sum::<f64>().round() == 100.0, "{gaps:?}");
    assert_eq!(thread["markers"]["length"], 100);
}

#[test]
fn a_brief_report_fits_any_terminal() {
    let recording = Recording::read(VERSION_1).unwrap();
    for (detail, width) in [(Detail::Brief, 40), (Detail::Brief, 80), (Detail::All, 60)] {
        let text = Report::of(&recording.all(), Sort::Own, 12).text(detail, width, false);
        let tables = &text[text.find("Functions\n").unwrap()..];
        assert!(tables.lines().all(|line| line.chars().count() <= width), "{text}");
        assert!(detail == Detail::All || text.lines().count() <= 80, "{text}");
    }
}

#[test]
fn a_difference_says_what_is_inconclusive_and_what_else_changed() {
    let mut other = provenance();
    other.options.insert("hasher".into(), json!("sip"));
    other.machine.kernel = "6.12".into();
    let [a, near, far] = [(100, provenance()), (110, provenance()), (200, other)]
        .map(|(ms, provenance)| Recording::read(&run(ms, provenance)[..]).unwrap());

    let slower = Difference::between(("a.rec", &a), ("b.rec", &far), 10.0);
    assert_eq!((slower.slowdown_percent(), slower.largest_growth()), (Some(100.0), Some("hash")));
    assert_eq!(json!(slower)["rows"][0]["change_ns"], 50 * MS);
    insta::assert_snapshot!(slower.text(false) + &slower.warnings().join("\n"));

    let verdict = |noise| json!(Difference::between(("a", &a), ("b", &near), noise))["rows"][0]["verdict"].clone();
    assert_eq!([verdict(10.0), verdict(0.0)], ["inconclusive", "slower"]);
    assert_eq!(Difference::between(("a", &a), ("b", &a), 10.0).warnings(), [""; 0]);
}
