//! Calls `madvise(MADV_HUGEPAGE)` on behalf of an unmodified program, with no privilege.
//!
//! Only a process itself can give that advice. So a seccomp filter stops the program at the calls that make large
//! anonymous mappings, and a tracer makes the stopped thread call `madvise` before it sees its new memory.
//!
//! The tracer is a process of its own, in a session of its own: the *adviser*. The command stays faultline's child, and
//! stopping faultline does not stop the adviser. A filter cannot be removed and fails its calls without a tracer, so
//! the adviser lives as long as any descendant of the command does.

mod filter;
mod heap;
mod registers;
mod survey;
mod tracee;
mod tracer;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};

use faultline_account::text::{count, duration};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::survey::SurveyedMapping;
use self::tracer::Tracer;
use crate::HeldCommand;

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
    /// The heap, the bss and each anonymous mapping of 64 KiB or more, but no stack.
    All,
    /// The mappings that a survey found under these keys.
    Only(BTreeSet<MappingKey>),
    /// None. The report tells how densely each mapping of a huge page or more was used.
    Survey,
}

/// Names a mapping across runs of a program, in which its address differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MappingKey {
    /// The size that was asked for.
    pub size_bytes: u64,
    /// How many mappings of this size came before it.
    pub ordinal: u32,
}

/// What the adviser did until the command ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The calls at which it stopped the program.
    pub stopped_calls: u64,
    /// The ranges that it advised, with real advice or a sham.
    pub advised_ranges: u64,
    /// The time for which it held those calls. The kernel's time to wake each side comes on top.
    pub held_ns: u64,
    /// Its own CPU time.
    pub cpu_ns: u64,
    /// Whether the program tried to use ptrace, which cannot work under another tracer.
    pub uses_ptrace: bool,
    /// Whether a process set a seccomp filter of its own. That may forbid `madvise`, so it got no more advice.
    pub has_sandbox: bool,
    /// Whether a set-user-ID or set-group-ID program ran, and so did not gain its rights.
    pub lost_privileges: bool,
    /// Whether a program of another architecture ran, such as a 32-bit one. It got no advice.
    pub has_foreign_code: bool,
    /// What a survey found, in the order of the calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<SurveyedMapping>,
}

impl Report {
    /// What the mechanism cost, as the end of a sentence.
    pub fn cost(&self) -> String {
        format!("stopped the program at {} calls, for at least {}", count(self.stopped_calls), duration(self.held_ns))
    }

    /// What ran differently or went without advice, a sentence each.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        [
            (self.uses_ptrace, "The program uses ptrace itself, which fails while faultline advises it."),
            (self.has_sandbox, "A process set a seccomp filter of its own, and got no advice from then on."),
            (self.lost_privileges, "A set-user-ID or set-group-ID program ran without its extra rights."),
            (self.has_foreign_code, "A program for another architecture, such as a 32-bit one, got no advice."),
        ]
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| text.to_owned())
    }
}

impl Launch {
    /// Sets `command` up. Fork it, and call [`Self::attach`] before releasing it.
    pub fn prepare(&self, command: &mut Command) {
        command.envs(&self.environment);
        let denies_huge_pages = self.denies_huge_pages;
        let filter = self.advice.as_ref().map(|advice| filter::program(&advice.scope));
        let parent = rustix::process::getpid();
        let hook = move || {
            if denies_huge_pages {
                rustix::thread::disable_transparent_huge_pages(true)?;
            }
            filter.as_ref().map_or(Ok(()), |filter| filter::install(filter, parent))
        };
        // SAFETY: the hook makes only system calls, with no allocation and no lock.
        unsafe { command.pre_exec(hook) };
    }

    /// Starts the adviser, if there is to be one. An error means that the host refuses it.
    pub fn attach(&self, command: &HeldCommand) -> io::Result<Option<Adviser>> {
        self.advice.clone().map(|advice| Adviser::start(&Task { pid: command.pid(), advice })).transpose()
    }
}

#[derive(Serialize, Deserialize)]
struct Task {
    pid: u32,
    advice: Advice,
}

/// A running adviser. It answers with two lines: whether it could attach, and its report.
pub struct Adviser(BufReader<ChildStdout>);

impl Adviser {
    fn start(task: &Task) -> io::Result<Self> {
        crate::tasks::check_ours()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("faultline").arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        // It may outlive the command, and faultline too.
        faultline_host::thread::spawn("adviser", move || child.wait())?;
        say(&mut input, task)?;
        let mut adviser = Self(BufReader::new(output));
        hear::<Result<(), String>>(&mut adviser.0)?.map_err(io::Error::other)?;
        Ok(adviser)
    }

    /// What it did. Call this once the command has ended.
    pub fn report(mut self) -> io::Result<Report> {
        hear(&mut self.0)
    }
}

/// The whole life of the adviser's process.
pub fn serve() -> io::Result<()> {
    rustix::process::setsid()?;
    let Task { pid, advice } = hear(&mut io::stdin().lock())?;
    let tracer = Tracer::attach(pid, advice);
    let refusal = |error| format!("ptrace: {error}. A debugger, Yama or a container's policy may forbid it");
    say(&mut io::stdout(), &tracer.as_ref().map(drop).map_err(refusal))?;
    // If faultline has gone, the program still needs its tracer.
    tracer?.run(|report| drop(say(&mut io::stdout(), &report)));
    Ok(())
}

fn say(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
    pipe.flush()
}

fn hear<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<T> {
    let line = pipe.lines().next().ok_or_else(|| io::Error::other("faultline's adviser ended without a word"))??;
    Ok(serde_json::from_str(&line)?)
}
