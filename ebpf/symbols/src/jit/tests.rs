use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::{Jit, PerfMap, symbol};
use crate::proc::Folder;

fn name(jit: &Jit, number: u32) -> Option<String> {
    jit.symbol(number).map(|symbol| symbol.function)
}

#[test]
fn a_map_names_code_as_it_was_when_it_ran_and_never_from_an_earlier_process() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf-7.map");
    let mut map = File::options().create(true).append(true).open(&path).unwrap();
    map.write_all(b"1000 100 stale\n").unwrap();
    map.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
    let source = PerfMap::new(Folder::open(folder.path()).unwrap(), 7, SystemTime::now() - Duration::from_secs(5));
    let jit = Jit::new(Some(source), ["libjvm.so"].into_iter());
    let early = jit.number(0x1010, 1);
    assert!(name(&jit, early).is_none() && !jit.has_names() && jit.advice.contains("DumpPerfMapAtExit"));

    map.write_all(b"not a line\n0x2000 0x10 int a.B.c(long x)\n2010 10 cut sh").unwrap();
    jit.read_on();
    let (first, cut) = (jit.number(0x2000, 2), jit.number(0x2010, 2));
    assert_eq!([name(&jit, early), name(&jit, cut)], [None, None]);
    map.write_all(b"ort\n2000 10 second\n").unwrap();
    jit.read_on();
    let second = jit.number(0x2000, 3);

    fs::write(&path, "1000 100 written at exit\n").unwrap();
    jit.end();
    let names = [first, cut, second, early].map(|number| name(&jit, number).unwrap());
    assert_eq!(names, ["int a.B.c(long x)", "cut short", "second", "written at exit"]);
    assert_eq!(jit.named_late(0), [cut, early]);
}

#[test]
fn a_dump_names_code_by_its_time() {
    let record = |kind: u32, time_ns: u64, words: &[u64], name: &str| {
        let body = [bytemuck::cast_slice(words), name.as_bytes()].concat();
        [&kind.to_ne_bytes()[..], &(body.len() as u32 + 16).to_ne_bytes(), &time_ns.to_ne_bytes(), &body].concat()
    };
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytemuck::cast_slice(&[0x4a69_5444_u32, 1, 40, 62, 0, 7, 0, 0, 0, 0])).unwrap();
    file.write_all(&record(0, 10, &[0, 0, 0x1000, 16, 0], "old\0code")).unwrap();
    file.write_all(&record(2, 15, &[0; 4], "")).unwrap();
    file.write_all(&record(1, 20, &[0, 0, 0x1000, 0x3000, 16, 0], "")).unwrap();
    file.write_all(&record(0, 30, &[0, 0, 0x1000, 16, 1], "new\0")).unwrap();
    file.write_all(&record(0, 40, &[0, 0, 0x1000, 16, 2], "unfinished\0")[..60]).unwrap();
    let jit = Jit::new(None, std::iter::empty());
    jit.follow_dump(file);
    let names = [(0x1000, 19), (0x3008, 25), (0x1000, 50)].map(|(at, time_ns)| name(&jit, jit.number(at, time_ns)));
    assert_eq!(names.map(Option::unwrap), ["old", "old", "new"]);
}

#[test]
fn the_tiers_of_a_function_have_one_name() {
    for (listed, function, file) in [
        ("JS:*hotLoop /my app/hot.js:1:17", "hotLoop", Some("/my app/hot.js")),
        ("LazyCompile:~get size node:internal/map:20:3", "get size", Some("node:internal/map")),
        ("JS:~ /app/hot.js:1:1", "JS:~ /app/hot.js:1:1", None),
        ("py::Job.run:/app/job.py", "Job.run", Some("/app/job.py")),
    ] {
        let symbol = symbol(listed);
        assert_eq!((symbol.function.as_str(), symbol.file.as_deref()), (function, file));
    }
}

#[test]
fn a_map_past_a_limit_is_said_to_be_so() {
    for (lines, name_bytes, is_past) in [(3, 1000, false), (1, 1 << 20, true), (70, 1_000_000, true)] {
        let folder = tempfile::tempdir().unwrap();
        let map: String = (0..lines).map(|line| format!("{line}0 10 {line}{}\n", "f".repeat(name_bytes))).collect();
        fs::write(folder.path().join("perf-7.map"), map).unwrap();
        let map = PerfMap::new(Folder::open(folder.path()).unwrap(), 7, SystemTime::UNIX_EPOCH);
        let jit = Jit::new(Some(map), std::iter::empty());
        jit.end();
        assert_eq!(jit.is_past_limit(), is_past, "{lines} lines");
    }
}
