//! The adviser's loop: what it does at each stop of each thread.
//!
//! To add a call, it uses the program's own. It lets `mmap` run and keeps the result. It then rewinds the thread to
//! just before that `mmap`, and when the filter stops it there again, replaces the call with `madvise` and hands over
//! the kept result. Whenever the thread is outside the kernel, its registers are therefore ones that it really had. So
//! a signal or a stop can come at any point and is simply delivered, and no code or memory of the program is changed.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use faultline_host::{Rusage, huge_page_size};
use libc::c_int;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps, Stat, Status};

use super::heap::Heap;
use super::registers::Registers;
use super::survey::Survey;
use super::tracee::{Call, CallStop, Tracee, next_event};
use super::{Advice, MappingKey, Report, Scope};
use crate::tasks::read_of_thread;

/// The signal of a stop at a call's entry or exit.
const CALL_STOP: c_int = libc::SIGTRAP | 0x80;

pub(super) struct Tracer {
    root: Tracee,
    advice: Advice,
    threads: HashMap<Tracee, Thread>,
    processes: HashMap<u32, Process>,
    /// How many mappings of each size have been made.
    sizes_seen: HashMap<u64, u32>,
    survey: Survey,
    report: Report,
}

#[derive(Default)]
struct Thread {
    /// Its process, once that has been looked up.
    pid: Option<u32>,
    /// The call whose exit comes next.
    in_call: Option<InCall>,
    /// Calls that have been rewound. There are several if signal handlers map memory too.
    rewound: Vec<Rewound>,
    /// After an exec, the advice to give before the program's first call.
    before_start: Vec<Madvise>,
}

struct Process {
    heap: Option<Heap>,
    has_sandbox: bool,
}

/// The arguments of one `madvise`.
type Madvise = (Range<u64>, c_int);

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
    Mapping { call: Call, key: MappingKey, populates: bool },
    /// In a survey, the program's `mremap` of a mapping that was large already.
    Move(Call),
    /// A `madvise` of ours, in place of a rewound call or before the program's first.
    Advice(Option<Rewound>),
}

struct Rewound {
    call: Call,
    result: u64,
    /// The last comes first.
    advice: Vec<Madvise>,
    at: Instant,
}

impl Tracer {
    pub(super) fn attach(pid: u32, advice: Advice) -> io::Result<Self> {
        let follow = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let stops = libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
        let exits = if advice.scope == Scope::Survey { libc::PTRACE_O_TRACEEXIT } else { 0 };
        // Without its tracer the program could map no memory, so it is better ended than left to fail.
        Tracee(pid).seize(follow | stops | exits | libc::PTRACE_O_EXITKILL)?;
        let (threads, processes, sizes_seen, survey, report) = Default::default();
        Ok(Self { root: Tracee(pid), advice, threads, processes, sizes_seen, survey, report })
    }

    /// Serves the command and its descendants until all have ended. `tell` gets the report when the command has.
    pub(super) fn run(mut self, tell: impl Fn(Report)) {
        let cpu_ns = |usage: Rusage| usage.user_ns + usage.system_ns;
        let start = Rusage::of_thread();
        while let Some((tracee, status)) = next_event() {
            let mut thread = self.threads.remove(&tracee).unwrap_or_default();
            if libc::WIFSTOPPED(status) {
                // A request fails only if the thread has been killed, and its end comes as the next event.
                let _ = self.at_stop(tracee, &mut thread, libc::WSTOPSIG(status), status >> 16);
                self.threads.insert(tracee, thread);
                continue;
            }
            self.processes.remove(&tracee.0);
            if tracee == self.root {
                let cpu_ns = cpu_ns(Rusage::of_thread()).saturating_sub(cpu_ns(start));
                tell(Report { cpu_ns, mappings: self.survey.finish(), ..self.report.clone() });
            }
        }
    }

    fn at_stop(&mut self, tracee: Tracee, thread: &mut Thread, signal: c_int, event: c_int) -> io::Result<()> {
        let mut delivered = 0;
        match (event, signal) {
            (0, CALL_STOP) | (libc::PTRACE_EVENT_SECCOMP, _) => self.at_call(tracee, thread)?,
            (0, _) => delivered = signal,
            (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
                return tracee.listen();
            }
            (libc::PTRACE_EVENT_EXEC, _) => *thread = self.at_exec(tracee)?,
            (libc::PTRACE_EVENT_EXIT, _) => self.survey.release(tracee.0, tracee, 0..u64::MAX),
            _ => {}
        }
        tracee.resume(delivered, thread.in_call.is_some() || !thread.before_start.is_empty())
    }

    fn at_call(&mut self, tracee: Tracee, thread: &mut Thread) -> io::Result<()> {
        match tracee.call_stop()? {
            CallStop::Entry => {
                if let Some(advice) = thread.before_start.pop() {
                    thread.in_call = Some(self.advise(tracee, advice, None)?);
                }
            }
            CallStop::Filtered(call) => {
                let rewound = thread.rewound.iter().rposition(|rewound| rewound.call == call);
                thread.in_call = match rewound.map(|index| thread.rewound.remove(index)) {
                    Some(mut rewound) => {
                        self.report.held_ns += rewound.at.elapsed().as_nanos() as u64;
                        rewound.advice.pop().map(|advice| self.advise(tracee, advice, Some(rewound))).transpose()?
                    }
                    None => self.at_new_call(tracee, thread, call)?,
                };
            }
            CallStop::Exit(result) => {
                if let Some(InCall { registers, began, purpose }) = thread.in_call.take() {
                    tracee.set_registers(self.at_exit(tracee, thread, registers, purpose, result)?)?;
                    self.report.held_ns += began.elapsed().as_nanos() as u64;
                }
            }
            CallStop::Foreign => thread.before_start.clear(),
        }
        Ok(())
    }

    /// Decides on a call that the filter has stopped. Gives nothing if it can run unwatched.
    fn at_new_call(&mut self, tracee: Tracee, thread: &mut Thread, call: Call) -> io::Result<Option<InCall>> {
        let began = Instant::now();
        self.report.stopped_calls += 1;
        let Some(pid) = self.find_process(tracee, thread) else { return Ok(None) };
        let Some(process) = self.processes.get_mut(&pid).filter(|process| !process.has_sandbox) else {
            return Ok(None);
        };
        let [first, second, third, fourth, ..] = call.arguments;
        let mut arguments = [first, second, third, fourth];
        let purpose = match call.number {
            libc::SYS_brk => {
                let Some(heap) = &process.heap else { return Ok(None) };
                arguments[0] = heap.request(first);
                Purpose::Heap(call)
            }
            libc::SYS_mmap => {
                if fourth as c_int & libc::MAP_FIXED != 0 {
                    self.survey.release(pid, tracee, first..first.saturating_add(second));
                }
                let Some(key) = self.choose(second) else { return Ok(None) };
                // Pages that the call itself filled would come before the advice.
                let is_writable = third as c_int & libc::PROT_WRITE != 0;
                let populates = is_writable && fourth as c_int & libc::MAP_POPULATE != 0 && !self.is_survey();
                if populates {
                    arguments[3] &= !(libc::MAP_POPULATE as u64);
                }
                Purpose::Mapping { call, key, populates }
            }
            libc::SYS_mremap if second >= self.advice.scope.least_bytes().into() => Purpose::Move(call),
            libc::SYS_mremap => {
                let Some(key) = self.choose(third) else { return Ok(None) };
                Purpose::Mapping { call, key, populates: false }
            }
            libc::SYS_munmap => {
                self.survey.release(pid, tracee, first..first.saturating_add(second));
                return Ok(None);
            }
            libc::SYS_seccomp | libc::SYS_prctl => {
                // A filter with no program only asks whether filters work.
                let strict = if call.number == libc::SYS_prctl { second == 1 } else { first == 0 };
                process.has_sandbox = strict || third != 0;
                self.report.has_sandbox |= process.has_sandbox;
                return Ok(None);
            }
            libc::SYS_ptrace | libc::SYS_clone => {
                self.report.uses_ptrace = true;
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let registers = tracee.registers()?;
        if arguments != call.arguments[..4] {
            tracee.replace_call(registers, call.number, arguments)?;
        }
        Ok(Some(InCall { registers, began, purpose }))
    }

    /// Gives the registers with which the thread is to leave the kernel.
    fn at_exit(
        &mut self,
        tracee: Tracee,
        thread: &mut Thread,
        registers: Registers,
        purpose: Purpose,
        result: Option<u64>,
    ) -> io::Result<Registers> {
        let pid = thread.pid.unwrap_or(tracee.0);
        let (call, result, advice) = match (purpose, result) {
            (Purpose::Advice(None), _) => return Ok(registers.rewound()),
            (Purpose::Advice(Some(Rewound { call, result, advice, .. })), _) => (call, result, advice),
            (_, None) => return Ok(registers.returning(tracee.registers()?.result())),
            (Purpose::Heap(call), Some(real)) => {
                let heap = self.processes.get_mut(&pid).and_then(|process| process.heap.as_mut());
                let (told, grown) = heap.map_or((real, None), |heap| heap.answer(call.arguments[0], real));
                (call, told, grown.map(|range| (range, self.kind_of_advice())).into_iter().collect())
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
                let kinds = populates.then_some(libc::MADV_POPULATE_WRITE).into_iter().chain([self.kind_of_advice()]);
                (call, start, kinds.map(|kind| (start..start + key.size_bytes, kind)).collect())
            }
        };
        if advice.is_empty() {
            return Ok(registers.returning(result));
        }
        thread.rewound.push(Rewound { call, result, advice, at: Instant::now() });
        Ok(registers.rewound())
    }

    /// Replaces the call that the thread is about to make.
    fn advise(&mut self, tracee: Tracee, (range, kind): Madvise, rewound: Option<Rewound>) -> io::Result<InCall> {
        let (began, registers) = (Instant::now(), tracee.registers()?);
        tracee.replace_call(registers, libc::SYS_madvise, [range.start, range.end - range.start, kind as u64, 0])?;
        self.report.advised_ranges += u64::from(kind != libc::MADV_POPULATE_WRITE);
        Ok(InCall { registers, began, purpose: Purpose::Advice(rewound) })
    }

    /// Forgets the old program, and plans the advice for the new one's bss, which the kernel has mapped.
    fn at_exec(&mut self, tracee: Tracee) -> io::Result<Thread> {
        let pid = tracee.0;
        self.threads.remove(&tracee.former_id()?);
        self.survey.forget(pid);
        self.report.has_foreign_code |= matches!(tracee.call_stop()?, CallStop::Foreign);
        let sets_ids = std::fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(|file| file.mode() & 0o6000 != 0);
        self.report.lost_privileges |= sets_ids && !rustix::process::geteuid().is_root();
        let mut thread = Thread::default();
        // A filter outlasts the exec.
        self.processes.retain(|&other, process| other != pid || process.has_sandbox);
        self.find_process(tracee, &mut thread);
        if self.processes.get(&pid).is_none_or(|process| process.has_sandbox) {
            return Ok(thread);
        }
        for area in read_of_thread::<MemoryMaps>(pid, pid, "maps").into_iter().flatten() {
            let (start, end) = area.address;
            let is_bss = area.pathname == MMapPath::Anonymous || area.pathname == MMapPath::Heap;
            if !is_bss || !area.perms.contains(MMPermissions::WRITE) || end - start < huge_page_size() as u64 {
                continue;
            }
            match self.choose(end - start) {
                Some(key) if self.is_survey() => self.survey.add(pid, key, start, None),
                Some(_) => thread.before_start.push((start..end, self.kind_of_advice())),
                None => {}
            }
        }
        Ok(thread)
    }

    /// The id of the thread's process, which is entered if it is new.
    fn find_process(&mut self, Tracee(tid): Tracee, thread: &mut Thread) -> Option<u32> {
        if thread.pid.is_none() {
            let status = read_of_thread::<Status>(tid, tid, "status")?;
            let has_sandbox = self.processes.get(&status.ppid.cast_unsigned()).is_some_and(|parent| parent.has_sandbox);
            let heap = || {
                read_of_thread::<Stat>(tid, tid, "stat")?.start_brk.filter(|&start| start > 0).map(Heap::starting_at)
            };
            self.processes.entry(status.tgid.cast_unsigned()).or_insert_with(|| Process { heap: heap(), has_sandbox });
            thread.pid = Some(status.tgid.cast_unsigned());
        }
        thread.pid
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

    fn kind_of_advice(&self) -> c_int {
        if self.advice.is_sham { libc::MADV_NORMAL } else { libc::MADV_HUGEPAGE }
    }
}
