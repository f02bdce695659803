//! The adviser's loop: which threads it follows, at which calls it stops them, and when it lets them go.
//!
//! A process starts with no seccomp filter, and is stopped at every system call. That is slow, but nothing of it lasts:
//! at an [`Obstacle`] the adviser detaches, and the process runs as it does alone. A process that has made many calls
//! of no interest gets the filter, which its children inherit and nothing removes.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::Instant;

use libc::c_int;
use procfs::process::{Stat, Status};

use super::calls::{Advising, Pending};
use super::filter::Filter;
use super::heap::Heap;
use super::injection::Injection;
use super::obstacle::{Obstacle, gains_rights};
use super::tracee::{Call, CallStop, Tracee};
use super::{Advice, Report, Scope};
use crate::tasks::{self, read_of_thread};

/// The signal of a stop at a call's entry or exit.
const CALL_STOP: c_int = libc::SIGTRAP | 0x80;
/// How many calls of no interest a program is stopped at before it gets the filter: some ten milliseconds' worth.
const CALLS_BEFORE_FILTER: u32 = 1000;

pub(super) struct Tracer {
    filter: Filter,
    /// How many seccomp filters the command inherited. Unknown before Linux 5.9, where the adviser installs none.
    inherited_filters: Option<u32>,
    threads: HashMap<Tracee, Thread>,
    processes: HashMap<u32, Process>,
    /// Threads that stay stopped before a call of theirs.
    held: Vec<(Tracee, Until)>,
    advising: Advising,
}

struct Thread {
    pid: u32,
    pending: Pending,
}

struct Process {
    heap: Option<Heap>,
    filter: FilterState,
    needless_stops: u32,
    /// It gets no more advice. Unless it has the filter, each of its threads is let go at its next stop.
    is_left_alone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FilterState {
    Absent,
    Coming,
    Installed,
}

#[derive(Clone, Copy)]
enum Until {
    /// No thread of this process has a call of ours still to make, which a new sandbox might punish.
    Settled(u32),
    /// This thread has been let go.
    Released(Tracee),
}

impl Tracer {
    pub(super) fn attach(pid: u32, advice: Advice) -> io::Result<Self> {
        let follow = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let stops = libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
        let exits = if advice.scope == Scope::Survey { libc::PTRACE_O_TRACEEXIT } else { 0 };
        // Without its tracer a filtered process could map no memory, so it is better ended than left to fail.
        Tracee(pid).seize(follow | stops | exits | libc::PTRACE_O_EXITKILL)?;
        Tracee(pid).interrupt()?;
        let (threads, processes, held) = Default::default();
        let (filter, inherited_filters) = (Filter::of(&advice.scope), filter_count(Tracee(pid)));
        Ok(Self { filter, inherited_filters, threads, processes, held, advising: Advising::new(advice) })
    }

    /// What has been done so far.
    pub(super) fn report(&mut self) -> Report {
        self.advising.finish()
    }

    /// Answers one result of `wait`.
    pub(super) fn serve(&mut self, tracee: Tracee, status: c_int) {
        if libc::WIFSTOPPED(status) {
            // A request fails only if the thread has been killed, and its end comes as the next event.
            let _ = self.at_stop(tracee, libc::WSTOPSIG(status), status >> 16);
        } else {
            self.forget(tracee);
        }
        while let Some(index) = self.held.iter().position(|&(held, until)| self.has_come(held, until)) {
            let (tracee, _) = self.held.swap_remove(index);
            let _ = self.go_on(tracee, 0);
        }
    }

    fn at_stop(&mut self, tracee: Tracee, signal: c_int, event: c_int) -> io::Result<()> {
        if event == libc::PTRACE_EVENT_EXEC {
            self.at_exec(tracee)?;
        }
        self.enter(tracee);
        let mut delivered = 0;
        match (event, signal) {
            (0, CALL_STOP) | (libc::PTRACE_EVENT_SECCOMP, _) => self.at_call(tracee)?,
            (0, _) => delivered = signal,
            (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
                if !self.may_release(tracee) =>
            {
                return tracee.listen();
            }
            (libc::PTRACE_EVENT_EXIT, _) => self.advising.at_thread_exit(tracee),
            _ => {}
        }
        if self.held.iter().any(|(held, _)| *held == tracee) { Ok(()) } else { self.go_on(tracee, delivered) }
    }

    fn go_on(&mut self, tracee: Tracee, signal: c_int) -> io::Result<()> {
        if self.may_release(tracee) {
            self.forget(tracee);
            return tracee.detach(signal);
        }
        let needs_no_stop = |(thread, process): (&mut Thread, &mut Process)| {
            process.filter == FilterState::Installed && !thread.pending.awaits_stop()
        };
        tracee.resume(signal, !self.find(tracee).is_some_and(needs_no_stop))
    }

    fn may_release(&mut self, tracee: Tracee) -> bool {
        self.find(tracee).is_some_and(|(thread, process)| {
            process.is_left_alone && process.filter == FilterState::Absent && thread.pending.is_empty()
        })
    }

    fn has_come(&self, held: Tracee, until: Until) -> bool {
        match until {
            Until::Settled(pid) => self
                .threads
                .iter()
                .all(|(&tracee, thread)| tracee == held || thread.pid != pid || thread.pending.is_empty()),
            Until::Released(tracee) => !self.threads.contains_key(&tracee),
        }
    }

    fn at_call(&mut self, tracee: Tracee) -> io::Result<()> {
        let (began, stop) = (Instant::now(), tracee.call_stop()?);
        let Some(Thread { pid, pending }) = self.threads.get_mut(&tracee) else { return Ok(()) };
        let Some(process) = self.processes.get_mut(pid) else { return Ok(()) };
        let call = match stop {
            CallStop::Entry(_) if pending.has_queued() => return self.advising.inject_queued(tracee, pending),
            CallStop::Entry(call) if process.filter != FilterState::Installed => call,
            // Otherwise it was dealt with at its entry.
            CallStop::Filtered(call) if !pending.is_in_call() => call,
            CallStop::Exit(result) => {
                if let Some(done) = self.advising.at_exit(tracee, *pid, pending, process.heap.as_mut(), result)? {
                    process.after(done, result, pending, |page| tracee.write(page, &self.filter.image_at(page)));
                }
                return Ok(());
            }
            _ => return Ok(()),
        };
        if self.advising.continue_rewound(tracee, pending, &call)? {
            return Ok(());
        }
        self.advising.report.stopped_calls += 1;
        if !self.filter.stops(&call) && !matches!(call.number, libc::SYS_execve | libc::SYS_execveat) {
            process.needless_stops = process.needless_stops.saturating_add(1);
            if process.needless_stops == CALLS_BEFORE_FILTER
                && !process.is_left_alone
                && self.inherited_filters.is_some()
            {
                process.filter = FilterState::Coming;
                pending.queue(Injection::MapPage);
                return self.advising.inject_queued(tracee, pending);
            }
            self.advising.report.held_ns += began.elapsed().as_nanos() as u64;
        } else if let Some(obstacle) = Obstacle::of(tracee, &call) {
            self.give_way(tracee, obstacle)?;
        } else if is_clone(&call) {
            pending.keep_child_traced(tracee, &call)?;
        } else if !process.is_left_alone {
            self.advising.at_mapping_call(tracee, *pid, pending, process.heap.as_ref(), call)?;
        }
        Ok(())
    }

    /// Stops advising the process that `obstacle` concerns, and holds `caller` until its call is safe.
    fn give_way(&mut self, caller: Tracee, obstacle: Obstacle) -> io::Result<()> {
        let concerned = if let Obstacle::Debugger(target) = obstacle { target } else { caller };
        // A child is ours from its birth, but is first heard of when it has run.
        if is_traced_by_us(concerned) {
            self.enter(concerned);
        }
        let Some((&mut Thread { pid, .. }, process)) = self.find(concerned) else { return Ok(()) };
        process.is_left_alone = true;
        let has_filter = process.filter != FilterState::Absent;
        obstacle.note(has_filter, &mut self.advising.report);
        if matches!(obstacle, Obstacle::Sandbox | Obstacle::StrictSeccomp) {
            self.held.push((caller, Until::Settled(pid)));
        } else if concerned != caller && !has_filter && is_alive(concerned) {
            // If it has just been killed, its end frees the caller.
            let _ = concerned.interrupt();
            self.held.push((caller, Until::Released(concerned)));
        }
        Ok(())
    }

    /// Forgets the old program, and plans the advice for the new one's bss.
    fn at_exec(&mut self, tracee: Tracee) -> io::Result<()> {
        self.threads.remove(&tracee.former_id()?);
        self.threads.remove(&tracee);
        self.processes.remove(&tracee.0);
        self.enter(tracee);
        if gains_rights(tracee, Path::new(&format!("/proc/{}/exe", tracee.0))) {
            Obstacle::NewRights.note(true, &mut self.advising.report);
        }
        if matches!(tracee.call_stop()?, CallStop::Foreign) {
            self.give_way(tracee, Obstacle::ForeignCode)?;
        }
        let is_advised = self.processes.get(&tracee.0).is_some_and(|process| !process.is_left_alone);
        let pending = self.threads.get_mut(&tracee).map(|thread| &mut thread.pending);
        self.advising.at_exec(tracee.0, pending.filter(|_| is_advised));
        Ok(())
    }

    /// Enters a thread and its process if they are new.
    fn enter(&mut self, tracee @ Tracee(tid): Tracee) {
        if self.threads.contains_key(&tracee) {
            return;
        }
        let pid = read_of_thread::<Status>(tid, tid, "status").map_or(tid, |status| status.tgid.cast_unsigned());
        self.threads.insert(tracee, Thread { pid, pending: Pending::default() });
        self.processes.entry(pid).or_insert_with(|| {
            // A process that sets a filter before it has ours is let go. So the first is ours, and any more a sandbox.
            let filters =
                filter_count(tracee).zip(self.inherited_filters).map_or(0, |(all, old)| all.saturating_sub(old));
            let start_brk = read_of_thread::<Stat>(tid, tid, "stat").and_then(|stat| stat.start_brk);
            Process {
                heap: start_brk.filter(|&start| start > 0).map(Heap::starting_at),
                filter: if filters > 0 { FilterState::Installed } else { FilterState::Absent },
                needless_stops: 0,
                // A thread of an unknown process is the last of one that has been let go.
                is_left_alone: filters > 1 || tid != pid,
            }
        });
    }

    fn find(&mut self, tracee: Tracee) -> Option<(&mut Thread, &mut Process)> {
        let thread = self.threads.get_mut(&tracee)?;
        let process = self.processes.get_mut(&thread.pid)?;
        Some((thread, process))
    }

    fn forget(&mut self, tracee: Tracee) {
        self.held.retain(|(held, _)| *held != tracee);
        if let Some(Thread { pid, .. }) = self.threads.remove(&tracee)
            && !self.threads.values().any(|thread| thread.pid == pid)
        {
            self.processes.remove(&pid);
        }
    }
}

impl Process {
    /// Takes the next step of installing the filter, after the call `done`. `write` puts the filter in a page.
    fn after(
        &mut self,
        done: Injection,
        result: Option<u64>,
        pending: &mut Pending,
        write: impl Fn(u64) -> io::Result<()>,
    ) {
        match (done, result) {
            (Injection::MapPage, Some(page)) => {
                pending.queue(Injection::UnmapPage(page));
                match write(page) {
                    Ok(()) => pending.queue(Injection::Install { page, is_last_try: false }),
                    Err(_) => self.filter = FilterState::Absent,
                }
            }
            (Injection::Install { .. }, Some(0)) => self.filter = FilterState::Installed,
            (Injection::Install { page, is_last_try: false }, None) => {
                pending.queue(Injection::Install { page, is_last_try: true });
                pending.queue(Injection::ForgoNewRights);
            }
            (Injection::MapPage | Injection::Install { .. }, _) => self.filter = FilterState::Absent,
            _ => {}
        }
    }
}

fn is_clone(call: &Call) -> bool {
    matches!(call.number, libc::SYS_clone | libc::SYS_clone3)
}

fn is_traced_by_us(Tracee(tid): Tracee) -> bool {
    tasks::status(tid).is_ok_and(|status| status.tracerpid.cast_unsigned() == std::process::id())
}

/// A main thread that has exited before the others never stops again.
fn is_alive(Tracee(tid): Tracee) -> bool {
    read_of_thread::<Stat>(tid, tid, "stat").is_some_and(|stat| stat.state != 'Z')
}

fn filter_count(Tracee(tid): Tracee) -> Option<u32> {
    let status = std::fs::read(tasks::task_folder(tid, tid).join("status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok())
}
