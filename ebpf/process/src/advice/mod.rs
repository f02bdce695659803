//! Calls `madvise(MADV_HUGEPAGE)` on behalf of an unmodified program, with no privilege.
//!
//! Only a process itself can give that advice. So a tracer stops the program at the calls that make anonymous mappings,
//! and makes the stopped thread call `madvise` before it sees its new memory.
//!
//! The tracer is a process of its own: the *adviser*. The command stays faultline's child. A process that has the
//! adviser's seccomp filter cannot map memory without it, so the adviser lives as long as any descendant of the command
//! does. It therefore takes no signal, and holds none of the descriptors that faultline inherited.

mod calls;
mod filter;
mod heap;
mod injection;
mod obstacle;
mod registers;
mod survey;
mod tracee;
mod tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

pub use faultline_account::advice::{MappingKey, Report, SurveyedMapping};
use faultline_host::lock;
use rustix::process::{DumpableBehavior, PTracer, Pid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::tracer::Tracer;
use crate::HeldCommand;
use crate::command::block_signals;

/// The subcommand of this program that must call [`serve`].
pub const SUBCOMMAND: &str = "adviser";

/// How a command is started, beyond its words.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// Variables to set.
    pub environment: BTreeMap<String, String>,
    /// Whether it is denied huge pages, by `PR_SET_THP_DISABLE`.
    pub denies_huge_pages: bool,
    /// What the adviser does to it. Without this there is no adviser.
    pub advice: Option<Advice>,
}

/// What the adviser does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    /// The memory that it advises.
    pub scope: Scope,
    /// Whether the advice is `MADV_NORMAL`, which costs the same and changes nothing.
    pub is_sham: bool,
}

/// The memory that gets advice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// The heap, the bss and all private anonymous mappings and large shared ones, but no stack.
    All,
    /// The mappings that a survey found under these keys.
    Only(BTreeSet<MappingKey>),
    /// None. The report tells how densely each mapping of a huge page or more was used.
    Survey,
}

impl Launch {
    /// Sets `command` up. Fork it, and call [`Self::attach`] before releasing it.
    pub fn prepare(&self, command: &mut Command) {
        command.envs(&self.environment);
        let denies_huge_pages = self.denies_huge_pages;
        let tracers_parent = self.advice.is_some().then(rustix::process::getpid);
        let hook = move || {
            if denies_huge_pages {
                rustix::thread::disable_transparent_huge_pages(true)?;
            }
            tracers_parent.map_or(Ok(()), allow_tracing)
        };
        // SAFETY: the hook makes only system calls, with no allocation and no lock.
        unsafe { command.pre_exec(hook) };
    }

    /// Starts the adviser, if there is to be one. An error means that the host refuses it.
    pub fn attach(&self, command: &HeldCommand) -> io::Result<Option<Adviser>> {
        self.advice.clone().map(|advice| Adviser::start(&Task { pid: command.pid(), advice })).transpose()
    }
}

/// Lets the children of `parent` trace this process. It runs between fork and exec.
fn allow_tracing(parent: Pid) -> io::Result<()> {
    // Yama allows only an ancestor to trace, unless it is told so. Without Yama this fails, and is not needed.
    let _ = rustix::process::set_ptracer(PTracer::ProcessID(parent));
    if !rustix::process::geteuid().is_root() && rustix::process::dumpable_behavior()? != DumpableBehavior::Dumpable {
        // Capabilities on faultline's file forbid tracing. The exec would drop them anyway.
        let (effective, permitted) = (CapabilitySet::empty(), CapabilitySet::empty());
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective, permitted, ..rustix::thread::capabilities(None)? },
        )?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Task {
    pid: u32,
    advice: Advice,
}

/// A running adviser. It answers with two lines: whether it could attach, and at the end of its input its report.
pub struct Adviser {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Adviser {
    fn start(task: &Task) -> io::Result<Self> {
        crate::tasks::check_ours()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultline").arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = block_signals(&mut command).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        // It may outlive the command, and faultline too.
        faultline_host::thread::spawn("adviser", move || child.wait())?;
        say(&mut input, task)?;
        let mut adviser = Self { input, output: BufReader::new(output) };
        hear::<Result<(), String>>(&mut adviser.output)?.map_err(io::Error::other)?;
        Ok(adviser)
    }

    /// What it did. Call this once the command has ended.
    pub fn report(mut self) -> io::Result<Report> {
        drop(self.input);
        hear(&mut self.output)
    }
}

/// The whole life of the adviser's process.
pub fn serve() -> io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: nothing in this process owns a descriptor yet but the standard three.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    std::env::set_current_dir("/")?;
    let Task { pid, advice } = hear(&mut io::stdin().lock())?;
    let tracer = Tracer::attach(pid, advice);
    let refusal = |error| format!("ptrace: {error}. A debugger, Yama or a container's policy may forbid it");
    say(&mut io::stdout(), &tracer.as_ref().map(drop).map_err(refusal))?;
    let tracer = Arc::new(Mutex::new(tracer?));
    let (shared, cpu_ns) = (Arc::clone(&tracer), || faultline_host::process_cpu_ns(std::process::id()).unwrap_or(0));
    let start_ns = cpu_ns();
    let reporter = faultline_host::thread::spawn("report", move || {
        io::copy(&mut io::stdin(), &mut io::sink())?;
        let report = Report { cpu_ns: cpu_ns() - start_ns, ..lock(&shared).report() };
        say(&mut io::stdout(), &report)
    })?;
    while let Some((tracee, status)) = tracee::next_event() {
        lock(&tracer).serve(tracee, status);
    }
    reporter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn say(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    pipe.flush()
}

fn hear<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<T> {
    let line = pipe.lines().next().ok_or_else(|| io::Error::other("faultline's adviser ended without a word"))??;
    Ok(serde_json::from_str(&line)?)
}
