//! What each picture of a recording adds up to is what its tables say.

use serde_json::Value;

use crate::common::Scratch;
use crate::recording::{VERSION_1, shell};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Of all the numbers in `value`, however deep its lists.
fn sum(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| items(value).map(sum).sum())
}

fn column(list: &Value, key: &str) -> u64 {
    items(list).map(|entry| sum(&entry[key])).sum()
}

/// Checks the page of the whole recording and of its later part, and gives the whole one's data.
fn check(scratch: &Scratch) -> Value {
    let half_ns = scratch.json("report")["span_ns"].as_u64().unwrap() / 2;
    let [_, whole] = [format!("--from {half_ns}ns"), String::new()].map(|range| {
        let (report, page) =
            (scratch.json(&format!("report -n 0 {range}")), scratch.ok(&format!("report {range} --html -")));
        let data = page.split_once("id=\"data\">").and_then(|(_, rest)| rest.split_once("</script>")).unwrap().0;
        let data: Value = serde_json::from_str(data).unwrap();

        let steps = &data["steps"];
        let totals = [&report["span_ns"], &report["virtual_ns"], &report["faults"]["count"], &report["accesses"]];
        assert_eq!(["wall", "virtual", "faults", "accesses"].map(|key| column(steps, key)), totals.map(sum), "{range}");
        for (index, row) in items(&data["rows"]).enumerate() {
            let drawn: u64 = items(steps).map(|step| sum(&step["rows"][index])).sum();
            assert_eq!(drawn, report["account"][row["key"].as_str().unwrap()], "{row} {range}");
        }

        let (heat, timed) = (&data["heat"], column(&report["faults_by_mapping"], "count"));
        assert_eq!(column(&heat["bands"], "rows") + sum(&heat["elsewhere"]), timed, "{range}");
        assert_eq!(heat["slowest"]["duration_ns"], report["slowest_faults"][0]["duration_ns"], "{range}");
        assert_eq!(column(&data["latency"]["buckets"], "count"), column(&report["faults"]["histogram"], "count"));

        let flame = &data["flame"];
        assert_eq!(flame["samples"], report["samples"]["count"]);
        for function in items(&report["functions"]) {
            let is_it = |frame: &&Value| {
                [&frame["name"], &frame["whole"]].contains(&&function["function"]) && frame["inlined"] == false
            };
            assert!(
                items(&flame["frames"]).filter(is_it).any(|frame| frame["total"] == function["total_samples"]),
                "{function}"
            );
        }
        data
    });
    whole
}

#[test]
fn pictures_add_up_to_the_tables_without_probes() {
    let scratch = Scratch::new();
    scratch.write("faultline.rec", VERSION_1);
    check(&scratch);
    scratch.ok("gen scatter -n 2M --size 64M -o scatter.bin");
    scratch.ok("record --probes fallback scatter.bin");
    check(&scratch);
}

#[test]
#[ignore = "needs eBPF privilege"]
fn kernel_pictures_add_up_to_the_tables_for_a_replay_and_a_program() {
    let scratch = Scratch::new();
    scratch.ok("gen scatter -n 1M --size 64M -o scatter.bin");
    scratch.ok("record --probes ebpf --thp none scatter.bin");
    check(&scratch);

    // Its processes fault at more far-apart addresses than the heat map has bands.
    scratch.write("churn.c", include_str!("../../programs/sites/churn.c"));
    shell(&scratch, "gcc -O2 -g churn.c -o churn");
    scratch.ok("record --probes ebpf -- sh -c './churn; ./churn heap; ./churn; sleep 0.1'");
    let data = check(&scratch);
    let most_resident = items(&data["steps"]).map(|step| sum(&step["resident"])).max().unwrap();
    assert!(sum(&data["heat"]["elsewhere"]) > 0 && (79 << 20..100 << 20).contains(&most_resident), "{most_resident}");
}
