//! What lies behind a packed trace's checksums. Whatever it is, the packed loop must do just what a backend does that
//! takes it as records, up to the same error.

use faultline_memory::{Budget, Memory, Options};
use faultline_replay::{Backend, Replay, ReplayError, Totals};
use faultline_trace::{ReadOptions, Reader, Values};

use crate::{MAPPER, file_of};

/// A small input can rightly stand for a great many accesses.
const ENOUGH: u64 = 100_000;

/// The input is a byte of options, the length of the descriptions as a byte, and both sections before compression.
pub(crate) fn replay(input: &[u8]) {
    let [choices, length, sections @ ..] = input else { return };
    let (descriptions, runs) = sections.split_at(sections.len().min(usize::from(*length)));
    let file = file_with(u64::from(choices >> 2), descriptions, runs);
    let values = if choices & 1 == 1 { Values::Zero } else { Values::Mix };
    let options = ReadOptions { values, skip_fetches: choices & 2 != 0, threads: Some(1), ..ReadOptions::default() };
    if let [Some(direct), Some(plain)] = [Backend::Fast, Backend::Map].map(|backend| outcome(&file, &options, backend))
    {
        assert_eq!(direct, plain);
    }
}

fn file_with(accesses: u64, descriptions: &[u8], runs: &[u8]) -> Vec<u8> {
    const LAST: u32 = 2;
    let (mut header, mut frames) = ([0, accesses, 0].map(u64::to_le_bytes).concat(), Vec::new());
    for section in [descriptions, runs] {
        let frame = zstd::bulk::compress(section, 1).unwrap();
        let numbers = section.iter().filter(|&&byte| byte < 0x80).count();
        header.extend([frame.len() as u32, numbers as u32, crc32fast::hash(&frame)].map(u32::to_le_bytes).concat());
        frames.extend(frame);
    }
    header.extend(LAST.to_le_bytes());
    header.extend(crc32fast::hash(&header).to_le_bytes());
    [&b"\x89FLT\r\n\x1a\n\x01\0\0\0"[..], &header, &frames].concat()
}

/// The totals, the memory's digest and the error, or `None` if the trace is too long or too wide.
fn outcome(file: &[u8], options: &ReadOptions, backend: Backend) -> Option<(Totals, u64, Option<String>)> {
    let mut reader = Reader::open(file_of(file), options, &MAPPER).unwrap();
    let mut memory_options = Options::default();
    memory_options.mapper = MAPPER.clone().with_budget(Budget::new("the fuzzer's limit", 64 << 20));
    memory_options.thp = faultline_memory::Thp::None;
    let (mut memory, mut replay) = (Memory::with_options(memory_options).unwrap(), Replay::new(backend));
    while replay.totals().accesses < ENOUGH {
        match replay.step(&mut reader, &mut memory) {
            Ok(true) => {}
            // How much memory is in use depends on the backend.
            Err(ReplayError::Memory { .. }) => return None,
            ended => return Some((replay.totals(), memory.digest().ok()?, ended.err().map(|error| error.to_string()))),
        }
    }
    None
}
