//! Named memories.

use std::io::Write;

use faultline_server::{JobState, Submission};
use faultline_trace::Access;

use super::harness::{Daemon, Known, job, piped_job};
use crate::common::Scratch;

fn in_memory(name: &str, submission: Submission) -> Submission {
    Submission { memory: Some(name.to_owned()), ..submission }
}

fn memory(scratch: &Scratch, arguments: &str) -> String {
    scratch.ok(&format!("memory {arguments} --socket d.sock"))
}

fn refused(scratch: &Scratch, arguments: &str) -> String {
    scratch.fails(1, &format!("memory {arguments} --socket d.sock"))
}

#[test]
fn jobs_continue_in_a_memory_in_their_order_and_through_a_snapshot() {
    let scratch = Scratch::new();
    let (daemon, whole) = (Daemon::start(&scratch, "--jobs 4"), Known::new(&scratch, "whole.bin", "touch --size 4M"));
    let (first, second) = whole.bytes.split_at(whole.bytes.len() / 2);
    scratch.write("first.bin", first);
    scratch.write("second.bin", second);
    let digest = format!("{}\n", whole.local["memory_digest"].as_str().unwrap());

    let (slow, mut writer) = piped_job();
    daemon.client.submit(in_memory("guest", slow)).unwrap();
    let waiting = daemon.client.submit(in_memory("guest", job(&scratch, "second.bin"))).unwrap();
    assert_eq!(waiting.state, JobState::Queued);
    assert!(refused(&scratch, "drop guest").contains("in use; first: faultline wait 2"));
    assert!(memory(&scratch, "list").contains("in use by job 1"));
    writer.write_all(first).unwrap();
    drop(writer);
    daemon.client.wait(waiting.id).unwrap();
    assert_eq!(memory(&scratch, "digest guest"), digest);

    daemon.run(in_memory("half", job(&scratch, "first.bin")));
    assert!(memory(&scratch, "save half half.snap").contains("512 pages"));
    memory(&scratch, "load copy half.snap");
    assert!(refused(&scratch, "load copy half.snap").contains("already a memory copy"));
    daemon.run(in_memory("copy", job(&scratch, "second.bin")));
    memory(&scratch, "save copy half.snap");
    assert_eq!(memory(&scratch, "digest copy"), digest, "it was saved onto the file behind it");
    assert!(scratch.ok("snapshot verify half.snap").ends_with(&digest));

    assert!(daemon.client.memories().unwrap().iter().all(|memory| !memory.partial));
    for name in ["guest", "half", "copy"] {
        memory(&scratch, &format!("drop {name}"));
    }
    let status = daemon.client.status().unwrap();
    assert_eq!((status.memories, status.memory.used_bytes), (0, 0));
}

#[test]
fn what_is_written_is_what_a_job_loads_and_read_gives() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    memory(&scratch, "write m 0xffe 'de ad BE EF'");
    let mut trace = Vec::new();
    Access::load(0xffe, 4).encode(&mut trace);
    scratch.write("load.bin", trace);
    assert_eq!(daemon.run(in_memory("m", job(&scratch, "load.bin"))).outcome.unwrap().load_checksum.0, 0xefbe_adde);
    assert!(memory(&scratch, "read m 0xffd 6 --json").contains("\"00deadbeef00\""));

    let large: Vec<u8> = (0..2_500_000u32).map(|index| (index % 251) as u8).collect();
    scratch.write("large", &large);
    memory(&scratch, "write m 12345 --file large");
    assert!(scratch.run("memory read m 12345 2500000 --raw --socket d.sock").stdout == large);
    memory(&scratch, "write m 0xffffffffffffffff 01");
    assert!(refused(&scratch, "write m 0xffffffffffffffff 0102").contains("past the end"));
    assert!(scratch.fails(2, "memory write m 0 0x12 --socket d.sock").contains("without 0x"));
}

#[test]
fn a_failure_leaves_no_empty_name_and_marks_a_half_written_memory() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    scratch.write("prose", "This is no trace at all.\n");
    scratch.write("kept.snap", "precious");
    assert_eq!(daemon.run(in_memory("m", job(&scratch, "prose"))).state, JobState::Failed);
    assert!(refused(&scratch, "load m prose").contains("prose"));
    for action in ["read m 0", "digest m", "drop m", "save m kept.snap"] {
        assert!(refused(&scratch, action).contains("no memory m"));
    }
    assert_eq!(std::fs::read(scratch.path("kept.snap")).unwrap(), b"precious");
    assert_eq!(memory(&scratch, "list"), "no named memories\n");

    scratch.write("bad.bin", [&trace.bytes[..], &[9; 18]].concat());
    assert_eq!(daemon.run(in_memory("m", job(&scratch, "bad.bin"))).state, JobState::Failed);
    assert!(daemon.client.memories().unwrap()[0].partial);
}

#[test]
fn a_reset_undoes_the_jobs_since_the_checkpoint_also_one_that_failed() {
    let scratch = Scratch::new();
    let (daemon, trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    assert!(refused(&scratch, "checkpoint m").contains("no memory m"));
    memory(&scratch, "write m 0x1000 c0ffee");
    assert!(refused(&scratch, "reset m").contains("first: faultline memory checkpoint m"));
    let state = || daemon.client.memories().unwrap().remove(0);
    assert_eq!((state().dirty_pages, state().partial), (None, false));
    memory(&scratch, "checkpoint m");
    let (digest, touched_bytes) = (memory(&scratch, "digest m"), state().tiers.touched_bytes);

    scratch.write("bad.bin", [&trace.bytes[..], &[9; 18]].concat());
    for (file, is_partial) in [("small.bin", false), ("bad.bin", true)] {
        memory(&scratch, "write m 0x1000 00");
        daemon.run(in_memory("m", job(&scratch, file)));
        assert!(state().dirty_pages > Some(1) && state().partial == is_partial);
        memory(&scratch, "reset m");
        assert_eq!(
            (state().dirty_pages, state().partial, state().tiers.touched_bytes),
            (Some(0), false, touched_bytes)
        );
        assert_eq!(memory(&scratch, "digest m"), digest);
    }
}

#[test]
fn a_tiny_memory_takes_little_of_the_budget() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, "");
    let mut trace = Vec::new();
    Access::store(0, 8, 1).encode(&mut trace);
    scratch.write("word.bin", trace);
    memory(&scratch, "write written 0 01");
    daemon.run(in_memory("replayed", job(&scratch, "word.bin")));
    assert!(daemon.client.status().unwrap().memory.used_bytes < 2 * (256 << 10));
}

#[test]
fn a_later_job_is_told_which_of_its_options_came_too_late() {
    let scratch = Scratch::new();
    let (_daemon, _trace) = (Daemon::start(&scratch, ""), Known::small(&scratch));
    let remarks = |options| {
        scratch.json(&format!("replay small.bin --socket d.sock --memory m {options}"))["remarks"].to_string()
    };
    assert_eq!([remarks("--thp none"), remarks("--thp none"), remarks("")], ["[]"; 3]);
    assert!(remarks("--thp system --hasher sip").contains("--hasher, --thp had no effect"));
}
