//! The raw format, and the ways that bytes reach a reader.

use std::io::{Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use faultline_mapping::Mapper;
use faultline_trace::generate::{Encoding, Shape, Workload};
use faultline_trace::{Access, Input, MAX_RECORD, ReadOptions, Reader, TraceError};

use crate::common::{as_format, drain, file_of, gzip, open, pipe, read, read_with, refused, says, workload};

fn loads(count: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    (0..count).for_each(|index| Access::load(0x1000 + 8 * index, 8).encode(&mut bytes));
    bytes
}

#[test]
fn every_width_survives_writing_and_reading() {
    let edges = Workload { accesses: Some(50_000), ..Workload::new(Shape::Edges) };
    let mut expected = Vec::new();
    edges.for_each(|access| expected.push(access)).unwrap();
    let found = read(edges.to_bytes(Encoding::Raw).unwrap());
    assert!(found.format == "raw" && found.accesses == expected && found.remarks.is_empty());
}

#[test]
fn an_empty_file_is_no_accesses() {
    assert_eq!(read(b"").accesses, []);
    assert_eq!(read(b"\r\n \n").accesses, []);
    assert_eq!(read_with(b"", &as_format("gem5")).unwrap().accesses, []);
}

#[test]
fn a_bad_record_is_named_by_its_offset_wherever_it_lies() {
    let past_the_end = [&[2, 2][..], &[0xff; 8]].concat();
    let cases: [(&[u8], &str); 5] = [
        (&[3, 8, 0, 1, 0, 0, 0, 0, 0, 0], "kind 3"),
        (&[2, 3, 0, 1, 0, 0, 0, 0, 0, 0], "width 3"),
        (&[1, 8, 0, 1, 0, 0, 0, 0, 0, 0, 9, 9], "cut off"),
        (&[2], "cut off"),
        (&past_the_end, "2^64"),
    ];
    for (record, cause) in cases {
        for before in [0, 1, 2, 7, 16, 30_000] {
            refused([&loads(before), record].concat(), &["raw", cause, &format!("byte offset {}:", 10 * before)]);
        }
    }
    refused([&[0, 8, 0, 1, 0, 0, 0, 0, 0, 0][..], &loads(100)].concat(), &["kind 0", "byte offset 0:"]);
}

#[test]
fn sixteen_valid_records_make_a_file_raw_whatever_follows() {
    refused([loads(16), b"\n L 1000,4\n".repeat(500)].concat(), &["raw record at byte offset 160:"]);
}

#[test]
fn what_is_no_trace_is_named_as_such() {
    refused("Dear reader,\nI am a letter, 2 pages long.\n", &["not a trace", "Dear reader"]);
    refused(std::fs::read("/proc/self/exe").unwrap().first_chunk::<300_000>().unwrap(), &["not a trace", "binary"]);
    refused([0; 5000], &["not a trace"]);
    refused("1\n2\n3\n4\n5\n", &["not a trace"]);
    refused("root:x:0:0:root:/root:/bin/sh\nbin:x:2:2:bin:/bin:/bin/false\n", &["not a trace"]);
    refused("name,size\na,1\nb,2\n", &["not a trace"]);
}

#[test]
fn a_file_longer_than_the_mapped_window_reads_whole() {
    let piece = workload(Shape::Edges, 99_999, Encoding::Raw);
    let copies = (80 << 20) / piece.len();
    let mut file = file_of(&[]);
    (0..copies).for_each(|_| file.write_all(&piece).unwrap());
    file.rewind().unwrap();
    let (mut reader, expected) = (open(file, &ReadOptions::default()).unwrap(), read(&piece).accesses);
    let mut count = 0;
    let compare = |access| {
        assert_eq!(access, expected[count % expected.len()]);
        count += 1;
    };
    reader.for_each(compare).unwrap();
    let length = (copies * piece.len()) as u64;
    assert_eq!((count, reader.progress()), (copies * expected.len(), (length, Some(length))));
}

#[test]
fn a_file_is_read_from_its_position_which_stays() {
    for input in [Input::Mmap, Input::Read] {
        let mut file = file_of(&loads(5));
        file.seek(SeekFrom::Start(20)).unwrap();
        let options = ReadOptions { input: Some(input), ..ReadOptions::default() };
        assert_eq!(open(file.try_clone().unwrap(), &options).and_then(drain).unwrap().accesses.len(), 3);
        assert_eq!(file.stream_position().unwrap(), 20);
    }
}

#[test]
fn a_file_cut_short_under_the_reader_is_an_error() {
    for encoding in [Encoding::Raw, Encoding::Lackey] {
        let bytes = workload(Shape::Scatter, 100_000, encoding);
        // A cut within the last page raises no signal.
        for length in [0, 1 << 19, bytes.len() as u64 - 3] {
            for (input, cause) in [(Input::Mmap, "cut short while mapped"), (Input::Read, "cut short while being read")]
            {
                let file = file_of(&bytes);
                let options = ReadOptions { input: Some(input), ..ReadOptions::default() };
                let reader = open(file.try_clone().unwrap(), &options).unwrap();
                file.set_len(length).unwrap();
                says(drain(reader), &[cause]);
            }
        }
    }
}

#[test]
fn safe_code_borrows_no_bytes_of_the_file() {
    for input in [None, Some(Input::Mmap)] {
        let (file, options) = (file_of(&loads(100)), ReadOptions { input, ..ReadOptions::default() });
        let mut reader = Reader::open(file.try_clone().unwrap(), &options, &Mapper::default()).unwrap();
        let chunk = reader.fill().unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &[0xEE; 1000], 0).unwrap();
        assert_eq!(std::hint::black_box(chunk), loads(100));
    }
}

#[test]
fn chunks_are_short_only_at_the_end() {
    let options = ReadOptions { buffer: Some(1), ..ReadOptions::default() };
    for (bytes, total) in [(loads(100), 1000), (b" L 10,1\n".repeat(100), 1000)] {
        let (mut reader, mut done) = (open(file_of(&bytes), &options).unwrap(), 0);
        while let length @ 1.. = reader.fill().unwrap().len() {
            assert!(length >= MAX_RECORD || done + length == total);
            reader.consume(10);
            done += 10;
        }
        assert_eq!(done, total);
    }
}

#[test]
fn the_stop_flag_ends_a_wait_on_a_silent_pipe() {
    for start in [vec![], loads(20), gzip(&loads(20))] {
        let ((input, mut writer), stop) = (pipe(), Arc::<AtomicBool>::default());
        writer.write_all(&start).unwrap();
        let flag = stop.clone();
        let reading = std::thread::spawn(move || {
            Reader::open_files(vec![input], &ReadOptions::default(), &Mapper::default(), flag)?.for_each(drop)
        });
        std::thread::sleep(std::time::Duration::from_millis(20));
        stop.store(true, Ordering::Relaxed);
        assert!(matches!(reading.join().unwrap(), Err(TraceError::Interrupted)));
    }
}

#[test]
fn options_outside_their_limits_are_refused() {
    let plain = ReadOptions::default;
    for (options, flag) in [
        (ReadOptions { buffer: Some(0), ..plain() }, "`buffer`"),
        (ReadOptions { buffer: Some(u64::MAX), ..plain() }, "`buffer`"),
        (ReadOptions { size: Some(0), ..plain() }, "`size`"),
        (ReadOptions { radix: Some(8), ..plain() }, "`radix`"),
        (ReadOptions { threads: Some(0), ..plain() }, "`threads`"),
    ] {
        says(open(file_of(b""), &options).and_then(drain), &[flag]);
    }
}
