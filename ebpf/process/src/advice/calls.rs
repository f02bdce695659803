//! What the adviser does at a program's mapping calls.
//!
//! To add a call, it uses the program's own. It lets `mmap` run and keeps the result. It then rewinds the thread to
//! just before that `mmap`, and when the thread stops there again, replaces the call with `madvise` and hands over
//! the kept result. Whenever the thread is outside the kernel, its registers are therefore ones that it really had. So
//! a signal or a stop can come at any point and is simply delivered, and no code of the program is changed.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::time::Instant;

use faultline_host::huge_page_size;
use libc::c_int;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};

use super::heap::Heap;
use super::injection::Injection;
use super::registers::Registers;
use super::survey::Survey;
use super::tracee::{Call, Tracee};
use super::{Advice, MappingKey, Report, Scope};
use crate::tasks::read_of_thread;

/// What is kept across all of the command's processes.
pub(super) struct Advising {
    advice: Advice,
    /// How many mappings of each size have been made.
    sizes_seen: HashMap<u64, u32>,
    survey: Survey,
    pub(super) report: Report,
}

/// What the adviser has begun in one thread, and must finish.
#[derive(Default)]
pub(super) struct Pending {
    /// The call whose exit comes next.
    in_call: Option<InCall>,
    /// Calls that have been rewound. There are several if signal handlers map memory too.
    rewound: Vec<Rewound>,
    /// What to do before the thread's next call, whichever that is. The last comes first.
    queued: Vec<Injection>,
}

struct InCall {
    /// The registers with which the program made its own call.
    registers: Registers,
    began: Instant,
    purpose: Purpose,
}

enum Purpose {
    /// The program's `brk`.
    Heap(Call),
    /// The program's call for a new mapping, which is to be filled after the advice if it `populates`.
    Mapping {
        call: Call,
        key: MappingKey,
        populates: bool,
    },
    /// In a survey, the program's `mremap` of a mapping that was large already.
    Move(Call),
    /// The program's clone, less `CLONE_UNTRACED`. `clone3` has its flags in memory: their address and true value.
    Clone(Option<(u64, u64)>),
    /// A call of ours, in place of a rewound one.
    Advice(Rewound),
    Queued(Injection),
}

struct Rewound {
    call: Call,
    result: u64,
    /// The last comes first.
    advice: Vec<Injection>,
    at: Instant,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        !self.awaits_stop() && self.rewound.is_empty()
    }

    /// Whether the thread must stop at the next entry or exit of a call, filter or not.
    pub(super) fn awaits_stop(&self) -> bool {
        self.is_in_call() || self.has_queued()
    }

    pub(super) fn is_in_call(&self) -> bool {
        self.in_call.is_some()
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queued.is_empty()
    }

    pub(super) fn queue(&mut self, injection: Injection) {
        self.queued.push(injection);
    }

    /// Drops `CLONE_UNTRACED` from a clone. With no tracer, the calls that the filter stops would fail in the child.
    pub(super) fn keep_child_traced(&mut self, tracee: Tracee, call: &Call) -> io::Result<()> {
        let (untraced, mut arguments) = (libc::CLONE_UNTRACED as u64, call.arguments);
        let mut in_memory = None;
        if call.number == libc::SYS_clone {
            arguments[0] &= !untraced;
        } else if let Ok(flags) = tracee.read_word(arguments[0])
            && flags & untraced != 0
            && tracee.write(arguments[0], &[flags & !untraced]).is_ok()
        {
            in_memory = Some((arguments[0], flags));
        } else {
            return Ok(());
        }
        self.begin(tracee, (call.number, arguments), Purpose::Clone(in_memory))
    }

    /// Makes the thread, which is about to make a call, make this one.
    fn begin(&mut self, tracee: Tracee, (number, with): (libc::c_long, [u64; 6]), purpose: Purpose) -> io::Result<()> {
        let (began, registers) = (Instant::now(), tracee.registers()?);
        self.in_call = Some(InCall { registers, began, purpose });
        tracee.replace_call(registers, number, with)
    }
}

impl Advising {
    pub(super) fn new(advice: Advice) -> Self {
        Self { advice, sizes_seen: HashMap::new(), survey: Survey::default(), report: Report::default() }
    }

    pub(super) fn finish(&mut self) -> Report {
        Report { mappings: self.survey.finish(), ..self.report.clone() }
    }

    pub(super) fn inject_queued(&mut self, tracee: Tracee, pending: &mut Pending) -> io::Result<()> {
        let Some(injection) = pending.queued.pop() else { return Ok(()) };
        pending.begin(tracee, self.counted(&injection), Purpose::Queued(injection))
    }

    /// If `call` is one that was rewound, puts the next advice in its place.
    pub(super) fn continue_rewound(&mut self, tracee: Tracee, pending: &mut Pending, call: &Call) -> io::Result<bool> {
        let Some(index) = pending.rewound.iter().rposition(|rewound| rewound.call == *call) else { return Ok(false) };
        let mut rewound = pending.rewound.remove(index);
        self.report.held_ns += rewound.at.elapsed().as_nanos() as u64;
        if let Some(advice) = rewound.advice.pop() {
            pending.begin(tracee, self.counted(&advice), Purpose::Advice(rewound))?;
        }
        Ok(true)
    }

    fn counted(&mut self, injection: &Injection) -> (libc::c_long, [u64; 6]) {
        self.report.advised_ranges +=
            u64::from(matches!(injection, Injection::Madvise(_, kind) if *kind == self.kind()));
        injection.call()
    }

    /// Decides on a call that has not run yet.
    pub(super) fn at_mapping_call(
        &mut self,
        tracee: Tracee,
        pid: u32,
        pending: &mut Pending,
        heap: Option<&Heap>,
        call: Call,
    ) -> io::Result<()> {
        let mut arguments @ [first, second, third, fourth, ..] = call.arguments;
        let purpose = match call.number {
            libc::SYS_brk => {
                let Some(heap) = heap else { return Ok(()) };
                arguments[0] = heap.request(first);
                Purpose::Heap(call)
            }
            libc::SYS_mmap => {
                if fourth as c_int & libc::MAP_FIXED != 0 {
                    self.survey.release(pid, tracee, first..first.saturating_add(second));
                }
                let Some(key) = self.choose(second) else { return Ok(()) };
                // Pages that the call itself filled would come before the advice.
                let is_writable = third as c_int & libc::PROT_WRITE != 0;
                let populates = is_writable && fourth as c_int & libc::MAP_POPULATE != 0 && !self.is_survey();
                if populates {
                    arguments[3] &= !(libc::MAP_POPULATE as u64);
                }
                Purpose::Mapping { call, key, populates }
            }
            libc::SYS_mremap if second >= huge_page_size() as u64 => Purpose::Move(call),
            libc::SYS_mremap => {
                let Some(key) = self.choose(third) else { return Ok(()) };
                Purpose::Mapping { call, key, populates: false }
            }
            libc::SYS_munmap => {
                self.survey.release(pid, tracee, first..first.saturating_add(second));
                return Ok(());
            }
            _ => return Ok(()),
        };
        pending.begin(tracee, (call.number, arguments), purpose)
    }

    /// Sets the registers with which the thread leaves the kernel. If the call was a queued one, it is given back.
    pub(super) fn at_exit(
        &mut self,
        tracee: Tracee,
        pid: u32,
        pending: &mut Pending,
        heap: Option<&mut Heap>,
        result: Option<u64>,
    ) -> io::Result<Option<Injection>> {
        let Some(InCall { registers, began, purpose }) = pending.in_call.take() else { return Ok(None) };
        self.report.held_ns += began.elapsed().as_nanos() as u64;
        let unchanged = || tracee.set_registers(registers.returning(tracee.registers()?.result())).map(|()| None);
        let (call, result, advice) = match (purpose, result) {
            (Purpose::Queued(done), _) => return tracee.set_registers(registers.rewound()).map(|()| Some(done)),
            (Purpose::Advice(Rewound { call, result, advice, .. }), _) => (call, result, advice),
            (Purpose::Clone(in_memory), _) => {
                in_memory.map(|(address, flags)| tracee.write(address, &[flags]));
                return unchanged();
            }
            (_, None) => return unchanged(),
            (Purpose::Heap(call), Some(real)) => {
                let Some((told, grown)) = heap.map_or(Some((real, None)), |heap| heap.answer(call.arguments[0], real))
                else {
                    return tracee.set_registers(registers.rewound()).map(|()| None);
                };
                (call, told, grown.map(|range| self.advice_for(range)).into_iter().collect())
            }
            (Purpose::Move(call), Some(start)) => {
                self.survey.moved(pid, call.arguments[0], start..start + call.arguments[2]);
                (call, start, Vec::new())
            }
            (Purpose::Mapping { call, key, .. }, Some(start)) if self.is_survey() => {
                self.survey.add(pid, key, start, Some((tracee, registers)));
                (call, start, Vec::new())
            }
            (Purpose::Mapping { call, key, populates }, Some(start)) => {
                let range = start..start + key.size_bytes;
                let fill = populates.then(|| Injection::Madvise(range.clone(), libc::MADV_POPULATE_WRITE));
                (call, start, fill.into_iter().chain([self.advice_for(range)]).collect())
            }
        };
        if advice.is_empty() {
            return tracee.set_registers(registers.returning(result)).map(|()| None);
        }
        pending.rewound.push(Rewound { call, result, advice, at: Instant::now() });
        tracee.set_registers(registers.rewound()).map(|()| None)
    }

    /// Plans the advice for a new program's bss, which the kernel has mapped. Without `pending` it gets none.
    pub(super) fn at_exec(&mut self, pid: u32, pending: Option<&mut Pending>) {
        self.survey.forget(pid);
        let Some(pending) = pending else { return };
        let least_bytes = if self.advice.scope == Scope::All { 0 } else { huge_page_size() as u64 };
        for area in read_of_thread::<MemoryMaps>(pid, pid, "maps").into_iter().flatten() {
            let (start, end) = area.address;
            let is_bss = area.pathname == MMapPath::Anonymous || area.pathname == MMapPath::Heap;
            if !is_bss || !area.perms.contains(MMPermissions::WRITE) || end - start < least_bytes {
                continue;
            }
            match self.choose(end - start) {
                Some(key) if self.is_survey() => self.survey.add(pid, key, start, None),
                Some(_) => pending.queue(self.advice_for(start..end)),
                None => {}
            }
        }
    }

    pub(super) fn at_thread_exit(&mut self, tracee: Tracee) {
        self.survey.release(tracee.0, tracee, 0..u64::MAX);
    }

    /// Counts a new mapping, and gives its key if it is in the scope.
    fn choose(&mut self, size_bytes: u64) -> Option<MappingKey> {
        if self.advice.scope == Scope::All {
            return Some(MappingKey { size_bytes, ordinal: 0 });
        }
        let seen = self.sizes_seen.entry(size_bytes).or_default();
        let key = MappingKey { size_bytes, ordinal: std::mem::replace(seen, seen.saturating_add(1)) };
        (!matches!(&self.advice.scope, Scope::Only(keys) if !keys.contains(&key))).then_some(key)
    }

    fn is_survey(&self) -> bool {
        self.advice.scope == Scope::Survey
    }

    fn kind(&self) -> c_int {
        if self.advice.is_sham { libc::MADV_NORMAL } else { libc::MADV_HUGEPAGE }
    }

    fn advice_for(&self, range: Range<u64>) -> Injection {
        Injection::Madvise(range, self.kind())
    }
}
