//! Long texts, which are parsed in chunks on several threads and by the quick readers.

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::mpsc::channel;
use std::time::Duration;

use faultline_trace::ReadOptions;
use faultline_trace::generate::{Encoding, Shape};

use crate::common::{file_of, from_file, open, pipe, read, refused, workload};

#[test]
fn made_up_values_and_line_numbers_do_not_depend_on_the_chunks() {
    const LINES: u64 = 400_000;
    let text = workload(Shape::Exec, LINES, Encoding::Lackey);
    let raw = from_file(&workload(Shape::Exec, LINES, Encoding::Raw), &ReadOptions::default()).unwrap();
    let found = read([&text[..], b"hello\n"].concat());
    assert!(found.accesses == raw.accesses);
    assert!(found.remarks[0].contains("line 400001:"), "{:?}", found.remarks);

    // What comes before the first broken line is delivered, and nothing after it.
    let broken = [&text[..], b" L 1000,x\n", &text, b" L zz,1\n"].concat();
    let (mut reader, mut count) = (open(file_of(&broken), &ReadOptions::default()).unwrap(), 0);
    let error = reader.for_each(|_| count += 1).unwrap_err().to_string();
    assert!(count == LINES && error.starts_with("line 400001:"), "{count}, {error}");
}

#[test]
fn a_chunk_of_huge_accesses_is_handed_on_in_bounded_parts() {
    let text = " S 0,65536\n".repeat(200) + "hello\n";
    let mut reader = open(file_of(text.as_bytes()), &ReadOptions::default()).unwrap();
    assert!(reader.fill().unwrap().len() < 4 << 20);
    let mut count = 0;
    reader.for_each(|_| count += 1).unwrap();
    assert!(count == 200 * 8192 && reader.remarks()[0].contains("line 201:"), "{count}, {:?}", reader.remarks());
}

#[test]
fn lines_that_have_come_are_delivered_while_the_pipe_is_silent() {
    const LINES: usize = 200_000;
    let (input, mut writer) = pipe();
    let (done, waited) = channel();
    let writing = std::thread::spawn(move || {
        writer.write_all(" S 7ff0005c8,8\n".repeat(LINES).as_bytes()).unwrap();
        waited.recv_timeout(Duration::from_secs(60))
    });
    let (mut reader, mut count) = (open(input, &ReadOptions::default()).unwrap(), 0);
    let mut visit = |_| {
        count += 1;
        if count < LINES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    while reader.next_batch(&mut visit).unwrap() {}
    let _ = done.send(());
    assert_eq!(writing.join().unwrap(), Ok(()), "the last lines came only when the pipe closed");
}

#[test]
fn a_spike_vector_line_may_be_longer_than_a_chunk() {
    let elements = " mem 0x0000000080002000".repeat(16_384);
    let line =
        format!("core   0: 3 0x0000000080000000 (0x02050087) e8 m8 l16384 v8  0x{}{elements}\n", "0".repeat(512));
    assert_eq!(read(line.repeat(2)).accesses.len(), 2 * 16_385);
    refused(format!("{line}{}\n", line.trim_end().repeat(12)), &["line 2:", "4 MiB"]);
}
