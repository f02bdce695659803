//! Every fuzz target, in one binary so that it is built once. `FAULTLINE_FUZZ_TARGET` chooses.
//!
//! To add a target, give it an arm in [`choose`] and a line in `targets.txt`.

#![no_main]

mod api;
mod jit;
mod packed;
mod recordings;
mod rules;
mod snapshots;
mod traces;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use faultline_mapping::Mapper;
use rustix::fs::{MemfdFlags, memfd_create};

type Target = Box<dyn Fn(&[u8]) + Send + Sync>;

fn choose(name: &str) -> Target {
    match name.split_once(':').unwrap_or((name, "")) {
        ("format", format) => {
            let format = format.parse().unwrap();
            Box::new(move |bytes| traces::read(bytes, Some(format)))
        }
        ("detect", _) => Box::new(|bytes| traces::read(bytes, None)),
        ("archives", _) => Box::new(traces::archive),
        ("packed", _) => Box::new(packed::replay),
        ("folder", _) => Box::new(traces::folder),
        ("bundle", _) => Box::new(traces::bundle),
        ("columns", _) => Box::new(traces::columns),
        ("inspect", _) => Box::new(traces::inspect),
        // A plan that runs out of bytes is just a shorter one.
        ("snapshot", _) => Box::new(|plan| snapshots::read(plan).unwrap_or(())),
        ("recording", "edits") => Box::new(|plan| recordings::read_edited(plan).unwrap_or(())),
        ("recording", _) => Box::new(recordings::read_bytes),
        ("rules", _) => Box::new(rules::read),
        ("jit", "map") => Box::new(|bytes| jit::read(bytes, jit::MAP)),
        ("jit", _) => Box::new(|bytes| jit::read(bytes, jit::DUMP)),
        ("heap", _) => Box::new(faultline_process::footprint::check_walk),
        ("api", _) => Box::new(api::ask),
        _ => panic!("no fuzz target is called {name:?}"),
    }
}

/// Uncached, since clearing a reused buffer would take longer than reading a small input.
static MAPPER: LazyLock<Mapper> = LazyLock::new(|| Mapper::default().uncached());

/// A file in memory that holds `bytes`.
fn file_of(bytes: &[u8]) -> File {
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    file
}

static TARGET: LazyLock<Target> = LazyLock::new(|| choose(&std::env::var("FAULTLINE_FUZZ_TARGET").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
