//! The packed format: what is written comes back, and what is damaged is refused with its place.

use faultline_trace::generate::{Encoding, Shape};
use faultline_trace::packed::Repacker;
use faultline_trace::{Access, ReadOptions, Values, Writer};

use crate::common::{drain, file_of, fixture, from_file, gzip, open, read, read_with, refused, says, workload};

const OPENING: usize = 12;
const HEADER: usize = 56;

fn repack(bytes: &[u8], options: &ReadOptions, skip: u64, take: Option<u64>) -> Vec<u8> {
    let (mut reader, mut out) = (open(file_of(bytes), options).unwrap(), Vec::new());
    let mut repacker = Repacker::new(&mut reader, &mut out, skip, take).unwrap().unwrap();
    while repacker.step(&mut reader).unwrap().unwrap() {}
    repacker.writer().end().unwrap();
    drop(repacker);
    out
}

fn pack(bytes: &[u8]) -> Vec<u8> {
    repack(bytes, &ReadOptions::default(), 0, None)
}

/// Where each chunk starts.
fn chunks(packed: &[u8]) -> Vec<usize> {
    let field = |at: usize| u32::from_le_bytes(packed[at..at + 4].try_into().unwrap()) as usize;
    let next = |&at: &usize| Some(at + HEADER + field(at + 24) + field(at + 36)).filter(|&at| at < packed.len());
    std::iter::successors(Some(OPENING), next).collect()
}

/// A file of one last chunk, made from the documentation alone.
fn by_hand(accesses: u64, descriptions: &[u64], runs: &[u64]) -> Vec<u8> {
    let mut header = [0, accesses, 0].map(u64::to_le_bytes).concat();
    let mut sections = Vec::new();
    for numbers in [descriptions, runs] {
        let mut bytes = Vec::new();
        numbers.iter().for_each(|&number| prost::encoding::encode_varint(number, &mut bytes));
        let frame = zstd::bulk::compress(&bytes, 3).unwrap();
        header
            .extend([frame.len() as u32, numbers.len() as u32, crc32fast::hash(&frame)].map(u32::to_le_bytes).concat());
        sections.extend(frame);
    }
    header.extend(2u32.to_le_bytes());
    header.extend(crc32fast::hash(&header).to_le_bytes());
    [&b"\x89FLT\r\n\x1a\n\x01\0\0\0"[..], &header, &sections].concat()
}

#[test]
fn every_format_packs_to_the_same_accesses_under_every_option() {
    let options = [
        ReadOptions::default(),
        ReadOptions { skip_fetches: true, ..ReadOptions::default() },
        ReadOptions { values: Values::Zero, ..ReadOptions::default() },
    ];
    let names = ["lackey.log", "pinatrace-values.out", "spike.log", "drmemtrace.trace", "gem5.trc", "raw.bin"];
    let mut traces: Vec<_> = names.map(fixture).into();
    traces.extend([Shape::Exec, Shape::Edges].map(|shape| workload(shape, 20_000, Encoding::Raw)));
    for trace in traces {
        let packed = pack(&trace);
        for options in &options {
            let mut original = open(file_of(&trace), options).unwrap();
            let mut expected = Vec::new();
            original.for_each(|access| expected.push(access)).unwrap();
            // The options do the same whether they are given when packing, when reading or when packing again.
            let default = &ReadOptions::default();
            let (early, again) = (repack(&trace, options, 0, None), repack(&packed, options, 0, None));
            for (bytes, options) in [(&packed, options), (&early, default), (&again, default)] {
                let mut reader = open(file_of(bytes), options).unwrap();
                let mut found = Vec::new();
                reader.for_each(|access| found.push(access)).unwrap();
                assert!(found == expected, "{} with {options:?}", original.format());
                assert_eq!((reader.format().name(), reader.values_made_up()), ("packed", original.values_made_up()));
            }
        }
        assert!(read(gzip(&packed)).accesses == read(&trace).accesses);
    }
}

#[test]
fn a_range_may_start_and_end_inside_a_record() {
    let log = b"I  00001000,7\n S 00002001,23\nI  00001007,3\n L 00003000,16\nI  00001000,7\n S 00002041,23\n";
    let (whole, packed) = (read(log).accesses, pack(log));
    for skip in 0..=whole.len() {
        for take in [0, 1, 4, 100] {
            let expected: Vec<_> = whole.iter().copied().skip(skip).take(take).collect();
            for source in [&log[..], &packed] {
                let part = repack(source, &ReadOptions::default(), skip as u64, Some(take as u64));
                assert_eq!(from_file(&part, &ReadOptions::default()).unwrap().accesses, expected, "{skip} {take}");
            }
        }
    }
}

#[test]
fn loops_are_found_where_no_fetch_is_marked() {
    let raw = workload(Shape::Exec, 1_000_000, Encoding::Raw);
    let (packed, compressed) = (pack(&raw).len(), zstd::bulk::compress(&raw, 3).unwrap().len());
    assert!(3 * packed < compressed, "{packed} bytes against {compressed}");
}

#[test]
fn seeking_passes_over_chunks_without_reading_their_runs() {
    let raw = workload(Shape::Scatter, 100_000, Encoding::Raw);
    let (whole, mut packed) = (read(&raw).accesses, pack(&raw));
    let second = chunks(&packed)[1];
    packed[second - 1] ^= 1;
    refused(&packed, &["byte offset 12:", "checksum"]);

    let mut reader = open(file_of(&packed), &ReadOptions::default()).unwrap();
    let skipped = reader.seek(90_000).unwrap() as usize;
    assert!((20_000..=90_000).contains(&skipped), "{skipped}");
    assert!(drain(reader).unwrap().accesses == whole[skipped..]);
    assert!(read(repack(&packed, &ReadOptions::default(), 90_000, None)).accesses == whole[90_000..]);
}

#[test]
fn a_cut_off_file_is_read_up_to_its_last_whole_chunk() {
    let raw = workload(Shape::Scatter, 30_000, Encoding::Raw);
    let (whole, packed) = (read(&raw).accesses, pack(&raw));
    assert!(read(&packed).remarks.is_empty());
    let third = chunks(&packed)[2];
    for end in [third, third + 1, third + HEADER, third + HEADER + 500] {
        let cut = read(&packed[..end]);
        assert!(!cut.accesses.is_empty() && cut.accesses.len() < whole.len() && whole.starts_with(&cut.accesses));
        assert!(cut.remarks[0].contains(&format!("last whole chunk, which ends at byte offset {third}")));
        let strict = ReadOptions { strict: true, ..ReadOptions::default() };
        says(read_with(&packed[..end], &strict), &[&format!("byte offset {third}"), "ends before"]);
    }
}

#[test]
fn damage_is_an_error_with_its_place() {
    let small = pack(&fixture("lackey.log"));
    for at in OPENING..small.len() {
        let mut damaged = small.clone();
        damaged[at] ^= 0x10;
        says(from_file(&damaged, &ReadOptions::default()), &["bad packed chunk at byte offset 12", "checksum"]);
    }
    refused([&small[..8], &[3, 0, 0, 0], &small[OPENING..]].concat(), &["version 3", "version 2"]);
    refused([&small[..], &small].concat(), &[&format!("byte offset {}", small.len()), "after the last"]);

    let large = pack(&workload(Shape::Scatter, 30_000, Encoding::Raw));
    let starts = chunks(&large);
    let without_second = [&large[..starts[1]], &large[starts[2]..]].concat();
    refused(without_second, &[&format!("byte offset {}", starts[1]), "does not follow"]);
}

#[test]
fn a_file_made_from_the_documentation_is_read() {
    // A load of 4 bytes at variable 1, then a store of variable 2 as 2 bytes, 8 bytes further on.
    let block = [2, 4 << 4 | 1, 1, 0, 2 << 4 | 2, 1, 16, 2, 0];
    let found = read(by_hand(4, &block, &[0, 200, 14, 0, 1, 2])).accesses;
    let expected = [Access::load(100, 4), Access::store(108, 2, 7), Access::load(99, 4), Access::store(107, 2, 8)];
    assert_eq!(found, expected);
}

#[test]
fn hostile_contents_behind_good_checksums_are_refused() {
    let load = [1, 8 << 4 | 1, 1, 0];
    let heavy = [1, 65_536 << 4 | 1, 0, 0].repeat(600);
    let cases: [(u64, &[u64], &[u64], &str); 9] = [
        (1, &load, &[1, 0], "not described"),
        (1, &load, &[0], "cut off"),
        (2, &load, &[0, 0], "as many accesses"),
        (1, &load, &[0, 1], "past the end of the address space"),
        (1, &load[..3], &[], "cut off"),
        (1, &[1, 8 << 4 | 3, 1, 0], &[], "no fetch, load or store"),
        (1, &[u64::MAX], &[], "limits"),
        (1, &[1, 65_537 << 4 | 1, 0, 0], &[], "over the limit"),
        (1, &heavy, &[], "more blocks"),
    ];
    for (accesses, descriptions, runs, problem) in cases {
        refused(by_hand(accesses, descriptions, runs), &["byte offset 12", problem]);
    }
}

#[test]
fn blocks_are_forgotten_before_they_outgrow_a_reader() {
    let mut packed = Vec::new();
    let mut writer = Writer::new(&mut packed).unwrap();
    let addresses = (0..600).chain(0..3).map(|block| block << 20);
    addresses.clone().for_each(|address| writer.fetch(address, 65_536).unwrap());
    writer.finish().unwrap();
    let mut expected = addresses.flat_map(|start| (start..start + 65_536).step_by(8));
    let mut reader = open(file_of(&packed), &ReadOptions::default()).unwrap();
    reader.for_each(|access| assert_eq!(Some(access.address), expected.next())).unwrap();
    assert_eq!(expected.next(), None);
}

fn sample_guest(writer: &mut Writer<&mut Vec<u8>>) {
    for turn in 0..3u8 {
        writer.fetch(0x1000, 3).unwrap();
        writer.load(0x8000 + 8 * u64::from(turn), 8).unwrap();
        writer.fetch(0x1003, 4).unwrap();
        writer.store(0x9fff, &[turn; 11]).unwrap();
    }
}

fn sample_accesses() -> Vec<Access> {
    let turn = |turn: u64| {
        let value = turn * 0x0101_0101_0101_0101;
        let loads = [(0x1000, 2), (0x1002, 1), (0x8000 + 8 * turn, 8), (0x1003, 4)];
        let stores = [(0x9fff, 8), (0xa007, 2), (0xa009, 1)];
        let loads = loads.map(|(address, width)| Access::load(address, width));
        [&loads[..], &stores.map(|(address, width)| Access::store(address, width, value))].concat()
    };
    (0..3).flat_map(turn).collect()
}

#[test]
fn a_writer_refuses_bad_records_and_keeps_the_rest_even_when_dropped() {
    let mut packed = Vec::new();
    let mut writer = Writer::new(&mut packed).unwrap();
    for refusal in [writer.load(u64::MAX, 2), writer.fetch(0, 1 << 20), writer.access(Access::store(0, 9, 0))] {
        assert_eq!(refusal.unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    }
    sample_guest(&mut writer);
    drop(writer);
    let found = read(&packed);
    assert_eq!(found.accesses, sample_accesses());
    assert!(found.remarks[0].contains("not finished"));
}

#[test]
fn every_version_stays_readable() {
    assert_eq!(read(fixture("notes-version2.flt")).accesses[8189], Access::store(0x1000_0000, 8, 7));
    assert_eq!(read(fixture("guest-version1.flt")).accesses, sample_accesses());
    assert_eq!(read(fixture("lackey-version1.flt")).accesses, read(fixture("lackey.log")).accesses);
}

/// A loop of seven accesses that walks three arrays, beside its stack.
fn walk(turns: u64, mut record: impl FnMut(u64, Access)) {
    let mut place = 1_u64;
    for turn in 0..turns {
        place = place.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (stack, entry) = (0x7fff_0000, 0x4000_0000 + (place >> 52) * 16);
        let accesses = [
            Access::load(stack + 8, 8),
            Access::load(0x1000_0000 + 8 * turn, 8),
            Access::load(entry, 8),
            Access::load(0x2000_0000 + 24 * turn, 8),
            Access::store(0x3000_0000 + 8 * turn, 8, turn),
            Access::load(stack + 16, 8),
            Access::load(stack, 8),
        ];
        (0x1000..).step_by(4).zip(accesses).for_each(|(code, access)| record(code, access));
    }
}

#[test]
fn leaving_out_the_fetches_does_not_make_a_trace_much_larger() {
    let [with, without] = [true, false].map(|has_fetches| {
        let mut packed = Vec::new();
        let mut writer = Writer::new(&mut packed).unwrap();
        walk(400_000, |code, access| {
            has_fetches.then(|| writer.fetch(code, 4).unwrap());
            writer.access(access).unwrap();
        });
        writer.finish().unwrap();
        packed
    });
    assert!(without.len() < with.len() * 3 / 2, "{} bytes against {}", without.len(), with.len());
}

#[test]
fn linked_accesses_come_back_at_any_distance_and_across_the_ends_of_the_address_space() {
    let (mut state, mut expected) = (1_u64, Vec::new());
    walk(90_000, |_, access| expected.push(access));
    for _ in 0..700_000 {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let address = [0, 0xff80, u64::MAX - 0x107][(state >> 40) as usize % 3] + (state >> 56);
        let width = 1 << (state >> 32 & 3);
        expected.push(if state >> 36 & 1 == 0 {
            Access::load(address, width)
        } else {
            Access::store(address, width, state)
        });
    }
    let mut packed = Vec::new();
    let mut writer = Writer::new(&mut packed).unwrap();
    expected.iter().for_each(|&access| writer.access(access).unwrap());
    writer.finish().unwrap();
    assert!(read(&packed).accesses == expected);
}
