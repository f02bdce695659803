//! Checks traces against a table of right answers, `EXPECTED.tsv`, in their folder. docs/reference/trace-formats.md has more.

use std::collections::HashMap;
use std::path::Path;

use crate::common::Scratch;

#[test]
fn every_row_holds_for_the_fixtures_and_for_faultline_traces() {
    check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../daemon/trace/tests/fixtures"));
    if let Some(folder) = std::env::var_os("FAULTLINE_TRACES").filter(|folder| !folder.is_empty()) {
        // Tests run in the package's folder, but the user typed the path in the workspace's.
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder));
    }
}

fn check(folder: &Path) {
    let table = folder.join("EXPECTED.tsv");
    let table = std::fs::read_to_string(&table).unwrap_or_else(|error| panic!("{}: {error}", table.display()));
    let mut lines = table.lines().filter(|line| !line.is_empty());
    let header = lines.next().unwrap();
    let rows: Vec<HashMap<&str, &str>> = lines.map(|line| header.split('\t').zip(line.split('\t')).collect()).collect();
    assert!(!rows.is_empty(), "the table in {} has no rows", folder.display());

    let scratch = Scratch::new();
    for row in &rows {
        let stated = |column: &str| Some(row[column]).filter(|&value| value != "-");
        let path = folder.join(row["file"]);
        let file = shlex::try_quote(path.to_str().unwrap()).unwrap();
        let records = &scratch.json(&format!("inspect {file}"))["records"];
        for column in ["fetches", "loads", "stores"] {
            assert!(
                stated(column).is_none_or(|count| records[column] == count.parse::<u64>().unwrap()),
                "{records} for {row:?}"
            );
        }
        let checksum = &scratch.json(&format!("replay {file}"))["load_checksum"];
        assert!(stated("load_checksum").is_none_or(|expected| checksum == expected), "{checksum} for {row:?}");
        for (shape, expected) in
            stated("cache").unwrap_or_default().split_whitespace().map(|case| case.split_once('=').unwrap())
        {
            let cache = &scratch.json(&format!("inspect --cache {shape} {file}"))["cache"];
            assert_eq!(
                format!("{}/{}/{}", cache["hits"], cache["misses"], cache["evictions"]),
                expected,
                "{shape} on {file}"
            );
        }
    }
    println!("{} rows hold in {}", rows.len(), folder.display());
}
