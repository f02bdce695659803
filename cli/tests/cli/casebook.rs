//! The programs of `tests/casebook`, and healthy ones that others wrote, under `stat`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::common::{Scratch, succeeded};

const DATA_MIB: usize = 128;

/// The temporary folder may be in memory, where no file is ever cold.
fn on_disk() -> Scratch {
    Scratch::within(env!("CARGO_TARGET_TMPDIR"))
}

fn shell(scratch: &Scratch, line: &str, argument: &Path) {
    succeeded(&Command::new("sh").args(["-c", line]).arg(argument).current_dir(scratch.dir()).output().unwrap());
}

/// Written a page at a time, so that it is cached in small pages on any file system.
fn lay_data(scratch: &Scratch, is_cold: bool) {
    let mut file = File::create(scratch.path("data")).unwrap();
    (0..DATA_MIB << 8).for_each(|page| file.write_all(&[page as u8; 4096]).unwrap());
    if is_cold {
        file.sync_all().unwrap();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
}

fn stat(scratch: &Scratch, line: &str) -> Value {
    scratch.json(&format!("stat --probes ebpf -- {line}"))
}

/// Builds `source`, and gives a way to run it, cured or not.
fn build(scratch: &Scratch, source: &Path) -> impl Fn(bool) -> Value {
    let (compiler, run) = match source.extension().unwrap().to_str().unwrap() {
        "c" => (r#"cc -O1 -g -pthread -o case "$0""#, "./case"),
        "cpp" => (r#"c++ -O1 -g -pthread -o case "$0""#, "./case"),
        "go" => (r#"go build -o case "$0""#, "./case"),
        _ => (r#"cp "$0" case.js"#, "node case.js"),
    };
    shell(scratch, compiler, source);
    let uses_data = fs::read_to_string(source).unwrap().contains("map_data");
    let is_cold = source.file_name().unwrap().to_string_lossy().contains("cold");
    move |is_cured| {
        if uses_data {
            lay_data(scratch, is_cold);
        }
        stat(scratch, &format!("{} {run}", if is_cured { "env CURED=1" } else { "" }))
    }
}

fn sources(prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/casebook")).unwrap().map(|entry| entry.unwrap());
    let named = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{prefix}-")));
    let sources: Vec<_> = named.map(|entry| entry.path()).collect();
    assert!(sources.len() >= 2, "{prefix} has {sources:?}");
    sources
}

fn check_cause(cause: &str) {
    for source in sources(cause) {
        let (scratch, text) = (on_disk(), fs::read_to_string(&source).unwrap());
        let run = build(&scratch, &source);
        let [sick, cured] = [false, true].map(|is_cured| run(is_cured)["findings"].take());
        assert_eq!(sick[0]["cause"], cause, "{source:?}: {sick:#}");
        let marked: Vec<_> = (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("// here")).collect();
        let at = &sick[0]["at"];
        let is_there = marked.iter().any(|(number, _)| at["line"] == *number) && at["file"] == source.to_str().unwrap();
        assert!(is_there || marked.is_empty() && at.is_null(), "{source:?}: {sick:#}");
        assert!(cured.as_array().unwrap().iter().all(|finding| finding["cause"] != cause), "{source:?}: {cured:#}");
    }
}

macro_rules! causes {
    ($($cause:ident)*) => {$(
        #[test]
        #[ignore = "needs eBPF privilege, two CPUs, huge pages, Go and Node"]
        fn $cause() {
            check_cause(stringify!($cause));
        }
    )*};
}

causes! {
    copy_on_write file_faults first_touch fork garbage_collection lock_waits mapping_calls read_ahead read_before_write
    repeat_faults shared_faults signals freed_but_held growth huge_padding
}
#[cfg(target_arch = "x86_64")]
causes! { shootdowns }

#[test]
#[ignore = "needs eBPF privilege, Perl and Python"]
fn no_healthy_program_gets_a_finding() {
    let scratch = on_disk();
    shell(&scratch, r#"seq 300000 | rev > "$0""#, Path::new("numbers"));
    let others = [
        "gzip -9fk numbers",
        "sort -o sorted numbers",
        "sh -c 'for i in $(seq 20); do sha256sum numbers numbers numbers; done > sums'",
        "sh -c 'for i in $(seq 200); do /bin/true; done'",
        "perl -e 'my $n = 0; $n += $_ % 7 for 1..4000000'",
        "/usr/bin/python3 -c 'sum(i * i for i in range(4000000))'",
    ];
    let ours = sources("healthy").into_iter().map(|source| build(&scratch, &source)(false));
    let cached = |line| {
        // A program that has to come from the disk rightly gets `file_faults`.
        shell(&scratch, line, Path::new("sh"));
        stat(&scratch, line)
    };
    for stat in ours.chain(others.into_iter().map(cached)) {
        assert_eq!(stat["findings"], serde_json::json!([]), "{}", stat["command"]);
        assert_ne!(stat["verdict"], "too_short", "{}", stat["command"]);
    }
}
