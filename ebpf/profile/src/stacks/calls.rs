//! What the probes report with the top of the stack: the calls that change a program's anonymous memory, and culprits.

use std::collections::VecDeque;

use faultline_account::{Blame, CallEffect, EventKind, MemoryCall};
use faultline_ebpf::SiteReader;
use faultline_ebpf::records::{self as raw, fl_site_call};
use faultline_symbols::Registers;

use super::collector::Collector;
use super::culprits::Blamed;
use crate::subscription::event_kind;

/// At most this many are taken at a time, so that a program that never pauses cannot keep the sampler here.
const MOST_TAKEN: usize = 1 << 16;

pub(super) struct CallSource {
    reader: SiteReader,
    /// Each with its stack, which is empty if none was taken.
    waiting: VecDeque<(fl_site_call, Vec<u8>)>,
    lost: u64,
}

impl CallSource {
    pub(super) fn new(reader: SiteReader) -> Self {
        Self { reader, waiting: VecDeque::new(), lost: 0 }
    }

    /// Takes what the probes have written.
    pub(super) fn refill(&mut self, collector: &mut Collector) {
        self.waiting.extend(std::iter::from_fn(|| self.reader.pop()).take(MOST_TAKEN));
        let lost = self.reader.lost();
        collector.lose_calls(lost - std::mem::replace(&mut self.lost, lost));
    }

    /// Gives `collector` the calls up to `until_ns`.
    pub(super) fn deliver(&mut self, collector: &mut Collector, until_ns: u64) {
        while let Some((record, stack)) = self.waiting.pop_front_if(|(record, _)| record.end_ns <= until_ns) {
            let registers = Registers::in_call(record.ip, record.sp, record.fp, record.lr);
            let places = collector.unwind_probed(record.pid, record.end_ns, &registers, &stack);
            if let Some(blamed) = blamed(&record) {
                collector.pending.blamed.push((blamed, places));
                continue;
            }
            let call = decode(&record);
            // Another thread can map an address as soon as it is free, which is before the call that frees it ends.
            let time_ns = if call.effect == CallEffect::Unmap { record.start_ns } else { record.end_ns };
            collector.add_call(record.pid, time_ns, call, places);
        }
    }
}

const _: () = assert!(Blame::Collector as u32 == raw::FL_BLAMES);

fn blamed(record: &fl_site_call) -> Option<Blamed> {
    Some(Blamed {
        blame: *Blame::ALL.get(record.effect.checked_sub(raw::FL_EFFECT_BLAME)? as usize)?,
        call: event_kind(record.kind),
        bytes: record.bytes,
        weight_ns: record.end_ns.wrapping_sub(record.start_ns),
        time_ns: record.end_ns,
    })
}

fn decode(record: &fl_site_call) -> MemoryCall {
    let page = rustix::param::page_size() as u64;
    let pages = |start: u64, bytes: u64| {
        let [start, end] =
            [start, start.saturating_add(bytes)].map(|at| at.checked_next_multiple_of(page).unwrap_or(at));
        start..end
    };
    MemoryCall {
        call: event_kind(record.kind).unwrap_or(EventKind::Mmap),
        effect: match record.effect {
            raw::FL_EFFECT_RESERVE => CallEffect::Reserve,
            raw::FL_EFFECT_COMMIT => CallEffect::Commit,
            raw::FL_EFFECT_PURGE => CallEffect::Purge,
            raw::FL_EFFECT_UNMAP => CallEffect::Unmap,
            _ => CallEffect::Map,
        },
        range: pages(record.address, record.bytes),
        moved_from: pages(record.old_address, record.old_bytes),
        populated: record.populated,
        duration_ns: record.end_ns.saturating_sub(record.start_ns),
        weight: record.weight,
        stack: None,
    }
}
