//! Reading bytes as a trace, by every route.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::OwnedFd;

use faultline_mapping::Mapper;
use faultline_trace::generate::{Encoding, Shape, Workload};
use faultline_trace::{Access, Input, ReadOptions, Reader};

#[derive(Debug, PartialEq)]
pub(crate) struct Read {
    pub(crate) format: &'static str,
    pub(crate) accesses: Vec<Access>,
    pub(crate) remarks: Vec<String>,
}

pub(crate) fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(crate) fn workload(shape: Shape, accesses: u64, encoding: Encoding) -> Vec<u8> {
    Workload { accesses: Some(accesses), ..Workload::new(shape) }.to_bytes(encoding).unwrap()
}

pub(crate) fn file_of(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file
}

pub(crate) fn pipe() -> (File, File) {
    let (reader, writer) = std::io::pipe().unwrap();
    (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
}

pub(crate) fn open(file: File, options: &ReadOptions) -> Result<Reader, String> {
    let is_folder = file.metadata().unwrap().is_dir();
    match is_folder {
        true => Reader::open(file, options, &Mapper::default()),
        // SAFETY: the file is the test's own. One test cuts it short, while no chunk is borrowed.
        false => unsafe { Reader::open_in_place(vec![file], options, &Mapper::default(), Default::default()) },
    }
    .map_err(|error| error.to_string())
}

pub(crate) fn drain(mut reader: Reader) -> Result<Read, String> {
    let mut accesses = Vec::new();
    reader.for_each(|access| accesses.push(access)).map_err(|error| error.to_string())?;
    Ok(Read { format: reader.format().name(), accesses, remarks: reader.remarks() })
}

pub(crate) fn from_file(bytes: &[u8], options: &ReadOptions) -> Result<Read, String> {
    open(file_of(bytes), options).and_then(drain)
}

pub(crate) fn from_pipe(bytes: &[u8], options: &ReadOptions) -> Result<Read, String> {
    let (reader, mut writer) = pipe();
    std::thread::scope(|scope| {
        // The reader hangs up at an error.
        scope.spawn(move || writer.write_all(bytes).ok());
        open(reader, options).and_then(drain)
    })
}

/// Reads `bytes` mapped, through an awkward buffer without helper threads, and from a pipe, which must all agree.
#[track_caller]
pub(crate) fn read_with(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Read, String> {
    let bytes = bytes.as_ref();
    let mapped = from_file(bytes, &ReadOptions { input: Some(Input::Mmap), ..options.clone() });
    let buffer = Some(if bytes.len() < 10_000 { 7 } else { 4099 });
    for other in
        [from_file(bytes, &ReadOptions { buffer, threads: Some(1), ..options.clone() }), from_pipe(bytes, options)]
    {
        assert!(other == mapped, "routes differ: {:?} and {:?}", other.err(), mapped.as_ref().err());
    }
    mapped
}

#[track_caller]
pub(crate) fn read(bytes: impl AsRef<[u8]>) -> Read {
    read_with(bytes, &ReadOptions::default()).unwrap()
}

#[track_caller]
pub(crate) fn refused(bytes: impl AsRef<[u8]>, parts: &[&str]) {
    says(read_with(bytes, &ReadOptions::default()), parts);
}

#[track_caller]
pub(crate) fn says(result: Result<Read, String>, parts: &[&str]) {
    let message = result.map(|read| (read.format, read.remarks)).expect_err(parts[0]);
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} not in: {message}");
}

pub(crate) fn as_format(name: &str) -> ReadOptions {
    ReadOptions { format: Some(name.parse().unwrap()), ..ReadOptions::default() }
}

pub(crate) fn addresses(read: &Read) -> Vec<u64> {
    read.accesses.iter().map(|access| access.address).collect()
}

/// DynamoRIO entries: type, size, address.
pub(crate) fn entries(entries: &[(u16, u16, u64)]) -> Vec<u8> {
    let entry = |&(kind, size, address): &(u16, u16, u64)| {
        [&kind.to_le_bytes()[..], &size.to_le_bytes(), &address.to_le_bytes()].concat()
    };
    entries.iter().flat_map(entry).collect()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}
