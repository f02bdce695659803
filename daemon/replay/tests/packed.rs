//! The packed loop leaves out fetches from unwritten pages. It must still agree with a backend that does every access.

use std::os::unix::fs::FileExt;

use faultline_memory::{Budget, Mapper, Memory, Options};
use faultline_replay::{Backend, Replay, Totals};
use faultline_trace::generate::{Shape, Workload};
use faultline_trace::{ReadOptions, Reader, Writer};

const CODE: u64 = 0x40_0000;

fn packed(record: impl FnOnce(&mut Writer<&mut Vec<u8>>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    record(&mut writer);
    writer.finish().unwrap();
    bytes
}

/// The totals and then the digest or the error, which must be the same with the packed loop as without.
fn replay(trace: &[u8], skip_fetches: bool, new_memory: impl Fn() -> Memory) -> (Totals, Result<u64, String>) {
    let [direct, plain] = [Backend::Fast, Backend::Map].map(|backend| {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(trace, 0).unwrap();
        let options = ReadOptions { skip_fetches, ..ReadOptions::default() };
        let mut reader = Reader::open(file, &options, &Mapper::default()).unwrap();
        let (mut replay, mut memory) = (Replay::new(backend).with_bins(1), new_memory());
        let ended = loop {
            match replay.step(&mut reader, &mut memory) {
                Ok(true) => {}
                Ok(false) => break Ok(memory.digest().unwrap()),
                // The rest tells how much memory is in use, which depends on the backend.
                Err(error) => break Err(error.to_string().split(", with").next().unwrap().to_owned()),
            }
        };
        (replay.totals(), ended)
    });
    assert_eq!(direct, plain);
    direct
}

fn empty() -> Memory {
    Memory::new().unwrap()
}

#[test]
fn generated_workloads_agree() {
    for shape in [Shape::Fib, Shape::Exec, Shape::Edges, Shape::Scatter] {
        let size = matches!(shape, Shape::Exec | Shape::Scatter).then_some(32 << 20);
        let workload = Workload { accesses: Some(200_000), size, ..Workload::new(shape) };
        let trace = packed(|writer| workload.for_each(|access| writer.access(access).unwrap()).unwrap());
        let (totals, digest) = replay(&trace, false, empty);
        assert!(totals.accesses == 200_000 && totals.load_checksum != 0 && digest.is_ok(), "{shape:?}");
    }
}

#[test]
fn code_that_is_written_is_fetched_from_then_on() {
    // The loop lies across two pages. Its store goes elsewhere, then zeros each page, then changes its next instruction.
    let targets = [(0x9000, 1u8), (CODE - 1, 0), (CODE + 2, 0), (0x9000, 2), (CODE + 2, 3), (CODE - 3, 4), (0x9000, 5)];
    let trace = packed(|writer| {
        for (target, value) in targets {
            writer.fetch(CODE - 6, 4).unwrap();
            writer.store(target, &[value]).unwrap();
            writer.fetch(CODE - 2, 7).unwrap();
            writer.store(0x9008, &[value; 3]).unwrap();
            writer.load(0x9007, 4).unwrap();
        }
    });
    let [with, without] = [false, true].map(|skip_fetches| replay(&trace, skip_fetches, empty).0);
    assert_eq!((with.accesses, without.accesses, with.stores), (56, 28, 21));
}

#[test]
fn code_that_was_there_before_is_fetched() {
    let trace = packed(|writer| (0..3).for_each(|_| writer.fetch(CODE, 4).unwrap()));
    let loaded = || {
        let mut memory = empty();
        memory.store(CODE, 10_u32).unwrap();
        memory
    };
    assert_eq!(replay(&trace, false, loaded).0.load_checksum, 10 * (1 + 2 + 3));
}

#[test]
fn code_that_is_written_while_another_loop_has_taken_over_is_fetched() {
    let trace = packed(|writer| {
        let spin = |writer: &mut Writer<_>| (0..100_000).for_each(|_| writer.fetch(CODE, 4).unwrap());
        spin(writer);
        // These pages share a line of the TLB, so every store misses.
        for turn in 0..60_000 {
            writer.store((1 + turn % 7) << 32, &[1]).unwrap();
            if turn == 50_000 {
                writer.store(CODE, &[1]).unwrap();
            }
        }
        spin(writer);
    });
    assert_eq!(replay(&trace, false, empty).0.load_checksum, (160_002..=260_001).sum());
}

#[test]
fn a_failure_is_at_the_same_access() {
    let trace = packed(|writer| {
        for page in 0..10_000 {
            writer.fetch(CODE, 3).unwrap();
            writer.store(0, &[1]).unwrap();
            writer.store((1 << 32) + page * 4096, &[1]).unwrap();
            writer.fetch(CODE + 3, 2).unwrap();
        }
    });
    let small = || {
        let mut options = Options::default();
        options.mapper = options.mapper.with_budget(Budget::new("the test's limit", 8 << 20));
        Memory::with_options(options).unwrap()
    };
    let (totals, ended) = replay(&trace, false, small);
    assert_eq!(totals.accesses % 5, 3);
    assert!(ended.unwrap_err().starts_with(&format!("access {}:", totals.accesses + 1)));
}
