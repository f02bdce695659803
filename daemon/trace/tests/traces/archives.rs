//! Compressed and zipped traces.

use std::io::Write;

use faultline_trace::ReadOptions;
use faultline_trace::generate::{Encoding, Shape};

use crate::common::{
    drain, file_of, fixture, from_file, from_pipe, gzip, lz4, open, pipe, read, refused, says, workload, zip,
};

type Compress = fn(&[u8]) -> Vec<u8>;

const COMPRESSORS: [(&str, Compress); 5] = [
    ("gzip", gzip),
    ("zstd", |bytes| zstd::encode_all(bytes, 1).unwrap()),
    ("xz", |bytes| liblzma::encode_all(bytes, 0).unwrap()),
    ("lz4", lz4),
    ("zip", |bytes| zip(&[("trace", bytes)])),
];

#[test]
fn every_format_reads_alike_in_every_wrapping() {
    let table = String::from_utf8(fixture("EXPECTED.tsv")).unwrap();
    for name in table.lines().skip(1).filter_map(|row| row.split('\t').next()) {
        let plain = read(fixture(name));
        for (container, compress) in COMPRESSORS {
            assert_eq!(read(compress(&fixture(name))), plain, "{name} in {container}");
        }
    }
}

#[test]
fn records_carry_over_from_one_buffer_to_the_next() {
    for encoding in [Encoding::Raw, Encoding::Lackey] {
        let bytes = workload(Shape::Exec, 600_000, encoding);
        let (plain, packed) = (from_file(&bytes, &ReadOptions::default()), zstd::encode_all(&bytes[..], 1).unwrap());
        let mut reader = open(file_of(&packed), &ReadOptions::default()).unwrap();
        let mut accesses = Vec::new();
        reader.for_each(|access| accesses.push(access)).unwrap();
        assert!(accesses == plain.unwrap().accesses);
        assert_eq!(reader.progress(), (packed.len() as u64, Some(packed.len() as u64)));
    }
}

#[test]
fn joined_streams_are_all_read() {
    for (container, compress) in &COMPRESSORS[..4] {
        assert_eq!(read([compress(b" L 10,1\n L 2"), compress(b"0,1\n")].concat()).accesses.len(), 2, "{container}");
    }
}

#[test]
fn an_archive_cut_anywhere_is_called_cut_off() {
    for name in ["lackey.log.gz", "lackey.log.zst", "lackey.log.xz", "lackey.log.zip", "drmemtrace.trace.zip"] {
        let bytes = fixture(name);
        for length in (6..bytes.len()).rev().step_by(3) {
            says(from_file(&bytes[..length], &ReadOptions::default()), &["cut off"]);
            says(from_pipe(&bytes[..length], &ReadOptions::default()), &["cut off"]);
        }
    }
}

#[test]
fn a_changed_byte_is_caught() {
    for (name, container) in [("gz", "gzip"), ("zst", "zstd"), ("xz", "xz"), ("zip", "zip")] {
        let mut bytes = fixture(&format!("lackey.log.{name}"));
        bytes[120] ^= 4;
        says(from_file(&bytes, &ReadOptions::default()), &[container, "damaged"]);
        says(from_pipe(&bytes, &ReadOptions::default()), &[container, "damaged"]);
    }
}

#[test]
fn zip_members_are_chosen_and_ordered() {
    let (first, second): (&[u8], &[u8]) = (b" L 10,1\n", b" L 20,1\n");
    let both = read([first, second].concat());
    assert_eq!(read(zip(&[("run/", b""), ("run/t", first), ("__MACOSX/run/._t", b"x")])), read(first));
    assert_eq!(read(zip(&[("chunk.9999", first), ("chunk.10000", second)])), both);
    let reversed = zip(&[("chunk.0001", second), ("chunk.0000", first)]);
    assert_eq!(read(&reversed), both);
    refused(zip(&[("chunk.0000", first), ("chunk.0002", second)]), &["missing"]);
    refused(zip(&[("a", first), ("b", second)]), &["several files (a, b)"]);
    refused(zip(&[]), &["no file"]);
}

#[test]
fn joined_zips_are_not_read_as_one_of_them() {
    let first = zip(&[("t", b" L 10,1\n")]);
    for second in [first.clone(), zip(&[("t", b" L 20,1\n L 30,1\n")]), first[..40].to_vec()] {
        refused([first.clone(), second].concat(), &["several archives joined"]);
    }
}

#[test]
fn lz4_cut_anywhere_is_called_cut_off() {
    let bytes = lz4(&fixture("lackey.log"));
    (4..bytes.len()).rev().take(12).chain(4..12).for_each(|length| refused(&bytes[..length], &["lz4", "cut off"]));
}

#[test]
fn other_wrappings_and_limits_are_named() {
    refused(b"BZh91AY&SY....", &["bzip2 -dc"]);
    refused(gzip(&[&[0; 257][..], b"ustar", &[0; 250], &b" L 10,1\n".repeat(99)].concat()), &["tar archive"]);
    refused(gzip(&gzip(&gzip(&gzip(b" L 10,1\n")))), &["more than 3"]);
    // A frame whose header asks for a window of 2 GiB.
    refused([0x28, 0xb5, 0x2f, 0xfd, 0, 0xa8, 1, 0, 0], &["zstd", "limit of 256 MiB"]);
}

#[test]
fn dropping_a_reader_ends_its_helper_even_on_a_silent_pipe() {
    let (input, mut writer) = pipe();
    writer.write_all(&zstd::encode_all(&workload(Shape::Fib, 150_000, Encoding::Raw)[..], 1).unwrap()).unwrap();
    drop(open(input, &ReadOptions::default()).unwrap());
    assert_eq!(writer.write(b"x").unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
    assert_eq!(open(file_of(&gzip(b"")), &ReadOptions::default()).and_then(drain).unwrap().accesses, []);
}
