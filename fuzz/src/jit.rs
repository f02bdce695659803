//! The readers of perf maps and jitdump files. Where a runtime paused in writing one must not change any name.

use std::fs::{self, File};
use std::io::Write;

use faultline_symbols::JitNames;

pub(crate) const MAP: &str = "perf-1.map";
pub(crate) const DUMP: &str = "jit-1.dump";

pub(crate) fn read(bytes: &[u8], name: &str) {
    let pause = crc32fast::hash(bytes) as usize % (bytes.len() + 1);
    assert_eq!(names(bytes, name, pause), names(bytes, name, bytes.len()));
}

/// The names around the seeds' code, from a file that is first read when it has `pause` bytes.
fn names(bytes: &[u8], name: &str, pause: usize) -> Vec<Option<String>> {
    let folder = tempfile::tempdir().unwrap();
    let dump = folder.path().join(DUMP);
    fs::write(&dump, "").unwrap();
    let mut file = File::create(folder.path().join(name)).unwrap();
    file.write_all(&bytes[..pause]).unwrap();
    let names = JitNames::follow(folder.path(), File::open(dump).unwrap()).unwrap();
    file.write_all(&bytes[pause..]).unwrap();
    names.at_end((0..0x4000).step_by(0x80).chain([u64::MAX]))
}
