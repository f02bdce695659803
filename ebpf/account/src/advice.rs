//! What came of advising a program's memory from outside.

use serde::{Deserialize, Serialize};

use crate::Frame;
use crate::text::{count, duration};

/// Names a mapping across runs of a program, in which its address differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MappingKey {
    /// The size that was asked for.
    pub size_bytes: u64,
    /// How many mappings of this size came before it.
    pub ordinal: u32,
}

/// One anonymous mapping of a huge page or more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurveyedMapping {
    /// Its name in other runs.
    pub key: MappingKey,
    /// Whether it is a program's bss, which no call made.
    pub is_bss: bool,
    /// The innermost frame outside allocators and runtimes that asked for it.
    pub site: Option<Frame>,
    /// What of it was resident at its end.
    pub touched_bytes: u64,
    /// What would have been resident with huge pages.
    pub bytes_if_huge: u64,
    /// It lived until this many mappings had been made.
    pub lived_until: usize,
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
    /// Whether a process set a seccomp filter of its own, which may forbid `madvise`.
    pub has_sandbox: bool,
    /// Whether a process was let go so that another could trace it.
    pub has_other_tracer: bool,
    /// Whether a process was let go so that it could gain rights by exec.
    pub has_privileged_program: bool,
    /// Whether a process locked all its future memory.
    pub locks_memory: bool,
    /// Whether a program of another architecture ran, such as a 32-bit one.
    pub has_foreign_code: bool,
    /// Whether ptrace failed on a process that could no longer be let go.
    pub uses_ptrace: bool,
    /// Whether such a process ran a program without the rights that its file gives.
    pub lost_privileges: bool,
    /// Whether such a process was refused strict seccomp.
    pub lost_strict_seccomp: bool,
    /// What a survey found, in the order of the calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<SurveyedMapping>,
}

impl Report {
    /// What the mechanism cost, as the end of a sentence.
    pub fn cost(&self) -> String {
        format!("stopped the program at {} calls, for at least {}", count(self.stopped_calls), duration(self.held_ns))
    }

    /// Why the program did not run as it does alone, if it did not. A failure of it is then not its own.
    pub fn harm(&self) -> Option<&'static str> {
        let harms = [
            (self.uses_ptrace, "the program uses ptrace itself, and a process can have only one tracer"),
            (self.lost_privileges, "it runs a set-user-ID or other privileged program, which then gains no rights"),
            (self.lost_strict_seccomp, "it asks for strict seccomp, which the kernel then refuses"),
        ];
        harms.into_iter().find_map(|(applies, text)| applies.then_some(text))
    }

    /// What ran differently or went without advice, a sentence each.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let unadvised = [
            (self.has_sandbox, "set a seccomp filter of its own"),
            (self.has_other_tracer, "was traced by another, such as a debugger or LeakSanitizer"),
            (self.has_privileged_program, "ran a set-user-ID or other privileged program"),
            (self.locks_memory, "locked all its memory"),
            (self.has_foreign_code, "ran a program for another architecture, such as a 32-bit one"),
        ];
        let reasons = unadvised.into_iter().filter(|(applies, _)| *applies);
        let harm = self.harm().map(|harm| format!("faultline's advice changed what the program did: {harm}."));
        harm.into_iter()
            .chain(reasons.map(|(_, reason)| format!("A process {reason}, and got no advice from then on.")))
    }
}
