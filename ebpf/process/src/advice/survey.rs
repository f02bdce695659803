//! How densely a program uses each large mapping, and so what huge pages there would cost in memory.
//!
//! A mapping is measured when it is unmapped or its process exits, from the pages that `/proc/PID/pagemap` shows as
//! present. That needs no privilege, and tells neighbours apart where smaps joins them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use faultline_account::Frame;
use faultline_account::rules::Rules;
use faultline_host::{huge_page_size, page_size};
use faultline_symbols::{SiteNamer, StackTop};
use procfs::process::MemoryPageFlags;

use super::registers::Registers;
use super::tracee::Tracee;
use super::{MappingKey, SurveyedMapping};

/// Later mappings are left out.
const MOST_MAPPINGS: usize = 50_000;
/// Of a larger range only about this many huge pages are looked at, evenly spread, and the result is an estimate.
const MOST_LOOKS: u64 = 1 << 15;
/// How much of a stack is unwound to find a site.
const STACK_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Survey {
    mappings: Vec<SurveyedMapping>,
    live: Vec<Piece>,
    namer: Option<SiteNamer>,
}

/// What is still mapped of a mapping.
struct Piece {
    pid: u32,
    range: Range<u64>,
    /// Its place in `mappings`.
    index: usize,
}

impl Survey {
    /// Enters a new mapping. The `caller` is the thread that made it, still stopped in that call.
    pub(super) fn add(&mut self, pid: u32, key: MappingKey, start: u64, caller: Option<(Tracee, Registers)>) {
        if self.mappings.len() < MOST_MAPPINGS {
            self.live.push(Piece { pid, range: start..start + key.size_bytes, index: self.mappings.len() });
            let (is_bss, site) =
                (caller.is_none(), caller.and_then(|(thread, registers)| self.site(thread, registers)));
            let (touched_bytes, bytes_if_huge, lived_until) = (0, 0, usize::MAX);
            self.mappings.push(SurveyedMapping { key, is_bss, site, touched_bytes, bytes_if_huge, lived_until });
        }
    }

    fn site(&mut self, thread: Tracee, registers: Registers) -> Option<Frame> {
        let (top, mut stack) = (registers.stack_top(), vec![0; STACK_BYTES]);
        let length = thread.memory().and_then(|memory| memory.read_at(&mut stack, top.sp)).ok()?;
        let namer = self.namer.get_or_insert_with(|| SiteNamer::new(Rules::default()));
        namer.site(thread.0, StackTop { bytes: &stack[..length], ..top })
    }

    pub(super) fn moved(&mut self, pid: u32, old_start: u64, range: Range<u64>) {
        if let Some(piece) = self.live.iter_mut().find(|piece| piece.pid == pid && piece.range.start == old_start) {
            piece.range = range;
        }
    }

    /// Measures what is about to be unmapped. `thread` is a live thread of process `pid`.
    pub(super) fn release(&mut self, pid: u32, thread: Tracee, range: Range<u64>) {
        let overlaps =
            |piece: &mut Piece| piece.pid == pid && piece.range.start < range.end && range.start < piece.range.end;
        let pieces: Vec<Piece> = self.live.extract_if(.., overlaps).collect();
        let pagemap = pieces.first().and_then(|_| File::open(format!("/proc/{}/pagemap", thread.0)).ok());
        for piece in pieces {
            let gone = piece.range.start.max(range.start)..piece.range.end.min(range.end);
            let kept = [piece.range.start..gone.start, gone.end..piece.range.end];
            let kept = kept.into_iter().filter(|rest| rest.end - rest.start >= page_size() as u64);
            self.live.extend(kept.map(|range| Piece { range, ..piece }));
            let (touched_bytes, bytes_if_huge) = pagemap.as_ref().map_or((0, 0), |pagemap| measure(pagemap, &gone));
            let lived_until = self.mappings.len();
            let mapping = &mut self.mappings[piece.index];
            mapping.touched_bytes += touched_bytes;
            mapping.bytes_if_huge += bytes_if_huge;
            mapping.lived_until = lived_until;
        }
    }

    /// Drops the mappings of a process whose memory has gone unmeasured.
    pub(super) fn forget(&mut self, pid: u32) {
        self.live.retain(|piece| piece.pid != pid);
    }

    /// The mappings so far. Later calls start a new list.
    pub(super) fn finish(&mut self) -> Vec<SurveyedMapping> {
        self.live.clear();
        std::mem::take(&mut self.mappings)
    }
}

/// The bytes of `range` that are present, and those that would be if each huge page that fits were whole.
fn measure(pagemap: &File, range: &Range<u64>) -> (u64, u64) {
    let (page, huge) = (page_size() as u64, huge_page_size() as u64);
    let blocks = range.start / huge..range.end.div_ceil(huge);
    // An odd stride does not fall in step with a program's powers of two.
    let stride = (blocks.end - blocks.start).div_ceil(MOST_LOOKS) | 1;
    let mut entries = vec![0u64; (huge / page) as usize];
    let (mut touched, mut if_huge) = (0, 0);
    for block in blocks.step_by(stride as usize) {
        let (start, end) = (range.start.max(block * huge), range.end.min((block + 1) * huge));
        let entries = &mut entries[..(end - start).div_ceil(page) as usize];
        if pagemap.read_exact_at(bytemuck::cast_slice_mut(entries), start / page * 8).is_err() {
            break;
        }
        let present = entries.iter().filter(|&&entry| entry & MemoryPageFlags::PRESENT.bits() != 0).count() as u64;
        touched += present * page;
        if_huge += if present > 0 && end - start == huge { huge } else { present * page };
    }
    (touched * stride, if_huge * stride)
}
