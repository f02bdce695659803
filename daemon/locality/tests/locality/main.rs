//! `inspect`'s models, through the library.

mod generators;
mod notes;
mod plain_model;
mod statistics;

use std::io::{Seek, Write};

use faultline_locality::{Inspection, Options, inspect};
use faultline_mapping::Mapper;
use faultline_trace::generate::{Encoding, Shape, Workload};
use faultline_trace::{ReadOptions, Reader};

fn open(bytes: &[u8], options: &ReadOptions) -> Reader {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    Reader::open(file, options, &Mapper::default()).unwrap()
}

fn inspected(bytes: &[u8], options: &ReadOptions, cache: &str) -> Inspection {
    let wanted = Options { lab_cache: cache.parse().ok(), with_sequence: true, ..Options::default() };
    inspect(&mut open(bytes, options), &wanted, &mut |_| {}).unwrap()
}

fn workload(shape: Shape, accesses: u64, encoding: Encoding) -> Vec<u8> {
    Workload { accesses: Some(accesses), ..Workload::new(shape) }.to_bytes(encoding).unwrap()
}
