//! The trace readers. Besides not crashing, they must give only valid records, and the same ones by any route.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use faultline_trace::{Access, Format, ReadOptions, Reader, TraceError};

use crate::{MAPPER, file_of};

/// A small input can rightly stand for a great many accesses. Reading them all would show nothing new.
const ENOUGH: usize = 20_000;

fn accesses(files: Vec<File>, options: &ReadOptions) -> Result<Vec<Access>, TraceError> {
    // SAFETY: the files have no name, and are not written to again.
    let mut reader = unsafe { Reader::open_in_place(files, options, &MAPPER, Arc::default()) }?;
    let mut found = Vec::new();
    while reader.next_batch(|access| {
        assert!(access.width.is_power_of_two() && access.address.checked_add(u64::from(access.width) - 1).is_some());
        found.push(access);
        if found.len() < ENOUGH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })? {}
    drop(reader.remarks());
    Ok(found)
}

pub(crate) fn read(bytes: &[u8], format: Option<Format>) {
    read_as(bytes, ReadOptions { format, ..ReadOptions::default() });
}

/// Reads with given columns, which the length picks.
pub(crate) fn columns(bytes: &[u8]) {
    let lists = ["cycle,op,address,size,value", "cycle,op,address", "address", "value,size,address,op"];
    read_as(bytes, ReadOptions { columns: lists[bytes.len() % lists.len()].parse().ok(), ..ReadOptions::default() });
}

fn read_as(bytes: &[u8], options: ReadOptions) {
    // The length picks the options, so that seed files need no header.
    let choice = |one_in: usize| bytes.len() % one_in == 1;
    let (radix, size) = (choice(7).then_some(10), choice(11).then_some(3));
    let options = ReadOptions { strict: choice(5), skip_fetches: choice(3), radix, size, ..options };
    let in_pieces = ReadOptions { buffer: Some(97), threads: Some(1), ..options.clone() };
    let [mapped, read] =
        [options, in_pieces].map(|options| accesses(vec![file_of(bytes)], &options).map_err(|error| error.to_string()));
    // A decompressor may notice damage at different points as its input is cut differently.
    assert!(mapped == read || (mapped.is_err() && read.is_err()), "{mapped:?} but {read:?}");
}

/// A zip file is read in place and a zip pipe is copied first, so both are tried.
pub(crate) fn archive(bytes: &[u8]) {
    let options = ReadOptions { format: "lackey".parse().ok(), ..ReadOptions::default() };
    let (input, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&bytes[..bytes.len().min(4096)]).unwrap();
    drop(writer);
    for file in [file_of(bytes), OwnedFd::from(input).into()] {
        drop(accesses(vec![file], &options));
    }
}

/// Merges the input with its own first half.
pub(crate) fn folder(bytes: &[u8]) {
    drop(accesses(vec![file_of(bytes), file_of(&bytes[..bytes.len() / 24 * 12])], &ReadOptions::default()));
}

/// Merges the input with a bundle of thread files that is made of it.
pub(crate) fn bundle(bytes: &[u8]) {
    let head = [0, 0, bytes.len() as u64 / 24 * 12].map(u64::to_le_bytes);
    let bundle = [b"faultline threads 1\n", head.as_flattened(), bytes].concat();
    drop(accesses(vec![file_of(bytes), file_of(&bundle)], &ReadOptions::default()));
}

pub(crate) fn inspect(bytes: &[u8]) {
    let Ok(mut reader) = Reader::open(file_of(bytes), &ReadOptions::default(), &MAPPER) else { return };
    let options = faultline_locality::Options {
        lab_cache: "3x2x24".parse().ok(),
        page_sizes: vec![4096],
        segment: 100.try_into().ok(),
        with_sequence: true,
        is_alone: true,
        budget: MAPPER.budget().clone(),
        ..Default::default()
    };
    if let Ok(found) = faultline_locality::inspect(&mut reader, &options, &mut |_| {}) {
        assert_eq!(found.objects.iter().map(|object| object.costs.accesses).sum::<u64>(), found.accesses);
        assert_eq!(found.page_sizes[0].pages, found.pages);
    }
}
