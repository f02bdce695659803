//! DynamoRIO folders.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use faultline_mapping::Mapper;
use faultline_trace::{ReadOptions, Reader, TraceError};

use crate::common::{Read, addresses, drain, entries, gzip, lz4, open, says, zip};

/// A thread that loads from `base + time` after each of `times`.
fn thread(base: u64, times: &[u64]) -> Vec<u8> {
    let body = times.iter().flat_map(|&time| [(28, 2, time), (28, 3, 0), (0, 8, base + time)]);
    entries(&[(25, 0, 7)].into_iter().chain(body).chain([(26, 0, 0)]).collect::<Vec<_>>())
}

fn read_folder(path: &Path) -> Result<Read, String> {
    open(File::open(path).unwrap(), &ReadOptions::default()).and_then(drain)
}

#[test]
fn threads_are_merged_by_timestamp() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join("trace");
    std::fs::create_dir(&folder).unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.join(name), bytes).unwrap();
    write("app.1.trace", &thread(100, &[2, 5, 9]));
    write("app.2.trace.gz", &gzip(&thread(200, &[1, 5, 6])));
    let third = thread(300, &[3, 4, 10]);
    write("app.3.trace.zip", &zip(&[("chunk.0000", &third[..48]), ("chunk.0001", &third[48..])]));
    write("cpu_schedule.bin.zip", b"not a thread");
    for path in [top.path(), &folder] {
        let found = read_folder(path).unwrap();
        assert_eq!(addresses(&found), [201, 102, 303, 304, 105, 205, 206, 109, 310]);
        assert_eq!((found.format, found.remarks.len()), ("drmemtrace", 0));
    }

    write("app.4.trace", &thread(400, &[7])[..40]);
    says(read_folder(&folder), &["app.4.trace", "byte offset 36:", "cut off"]);
    write("app.4.trace", b"this is something else\n");
    says(read_folder(&folder), &["app.4.trace", "DynamoRIO header"]);
    write("app.4.trace", &gzip(&thread(400, &[7]))[..20]);
    says(read_folder(&folder), &["app.4.trace", "gzip", "cut off"]);
}

#[test]
fn long_threads_interleave_across_buffers() {
    let folder = tempfile::tempdir().unwrap();
    for parity in 0..2 {
        let times: Vec<u64> = (0..60_000).map(|step| 2 * step + parity).collect();
        std::fs::write(folder.path().join(format!("{parity}.trace")), thread(0, &times)).unwrap();
    }
    assert!(addresses(&read_folder(folder.path()).unwrap()).into_iter().eq(0..120_000));
}

#[test]
fn thread_files_are_known_by_content_and_found_in_every_window() {
    let top = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        let path = top.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    };
    write("raw/drmemtrace.app.1.2.raw.lz4", b"raw");
    for path in [top.path(), &top.path().join("raw")] {
        says(read_folder(path), &["post-processing", "drraw2trace"]);
    }
    write("trace/window.0000/17.4.memtrace.gz", &gzip(&thread(100, &[2])));
    write("trace/window.0000/main thread", &lz4(&thread(200, &[1])));
    write("trace/window.0000/README", b"two threads");
    write("trace/window.0000/notes.gz", &gzip(b"two threads"));
    write("trace/window.0001/a", &thread(100, &[7]));
    assert_eq!(addresses(&read_folder(top.path()).unwrap()), [201, 102, 107]);
    write("trace/window.0001/b", &gzip(&thread(100, &[7]))[..12]);
    says(read_folder(top.path()), &["thread file b", "cut off"]);
}

#[test]
fn any_other_directory_is_named_as_one() {
    let folder = tempfile::tempdir().unwrap();
    says(read_folder(folder.path()), &["is a directory"]);
}

#[test]
fn a_list_of_descriptors_never_leads_to_opening_more() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.trace"), thread(0, &[1])).unwrap();
    let files = vec![File::open(folder.path()).unwrap()];
    let opened = Reader::open_files(files, &ReadOptions::default(), &Mapper::default(), Arc::default());
    assert!(matches!(opened, Err(TraceError::Directory(_))));
}
