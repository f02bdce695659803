//! What becomes of the files when things go wrong.

use std::fs;
use std::process::Stdio;

use super::VERSION_1;
use crate::common::{Scratch, eventually};

#[test]
fn kill_9_leaves_a_partial_recording_and_the_one_that_it_replaced() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    let mut record = scratch.command("record -o run.rec -").stdin(Stdio::piped()).spawn().unwrap();
    eventually("the recording", || (fs::read(scratch.path("run.rec")).unwrap() != VERSION_1).then_some(()));
    record.kill().unwrap();
    record.wait().unwrap();

    let report = scratch.json("report run.rec");
    assert_eq!([&report["partial"], &report["recording"]["whole"]], [true, false]);
    assert!(report["wall_ns"].as_u64() > Some(0) && report["load_checksum"].is_null());
    assert!(scratch.ok("report run.rec").trim_start().starts_with("Partial: the recording was cut off"));
    assert_eq!(fs::read(scratch.path("run.rec.old")).unwrap(), VERSION_1);
}

#[test]
fn a_finished_recording_replaces_the_old_one_and_a_failed_start_does_not() {
    let scratch = Scratch::new();
    scratch.write("run.rec", VERSION_1);
    scratch.fails(1, "record -o run.rec missing.bin");
    scratch.fails(2, "record -o run.rec ./run.rec");
    scratch.fails(2, "report run.rec --html run.rec");
    assert_eq!(fs::read(scratch.path("run.rec")).unwrap(), VERSION_1);

    scratch.ok("record -o run.rec -- sleep 0.8");
    assert_eq!(scratch.json("report run.rec")["recording"]["subject"][0], "sleep");
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 1);
    assert!(scratch.fails(1, "record -o /dev/full -- true").contains("cannot write /dev/full"));
}

#[test]
fn files_that_cannot_be_read_say_why() {
    let scratch = Scratch::new();
    let changed = |at: usize, byte: u8| [&VERSION_1[..at], &[byte], &VERSION_1[at + 1..]].concat();
    let middle = VERSION_1.len() / 2;
    for (bytes, expected) in [
        (changed(8, 7), "format version 7"),
        (b"not a recording".to_vec(), "not a faultline recording"),
        (VERSION_1[..40].to_vec(), "cut short"),
        (changed(middle, !VERSION_1[middle]), "damaged at byte"),
    ] {
        scratch.write("run.rec", bytes);
        let error = scratch.fails(1, "report run.rec");
        assert!(error.contains("cannot read run.rec") && error.contains(expected), "{error}");
    }
    assert_eq!(scratch.json("report run.rec --salvage")["recording"]["whole"], false);

    scratch.write("run.rec", VERSION_1);
    assert!(scratch.fails(1, "report run.rec --from 1h").contains("runs from 0 to 100 ms"));
    scratch.fails(2, "report run.rec --from 2 --to 1");
}
