//! Names for code: binaries, debug info, generated code and unwinding. It needs no probe.
//!
//! [`Spaces`] knows what code each process has mapped, and unwinds a stack into [`Place`]s, which is cheap. A
//! [`Namer`] later turns those into frames, which reads debug info.

mod arch;
mod binaries;
mod binary;
mod debug_files;
mod demangle;
mod dwarf;
mod elf_file;
mod gaps;
mod image;
mod jit;
pub mod kernel;
mod namer;
mod proc;
mod python;
mod site_namer;
mod space;
mod symbols;
mod tail_calls;

pub use arch::{Entry, PERF_REGISTER_MASK, Registers};
pub use binary::Place;
pub use elf_file::{ElfFile, Part, PartKind};
pub use gaps::{Gaps, NOTABLE};
#[cfg(feature = "fuzz")]
pub use jit::fuzz::JitNames;
pub use jit::{Announcements, Jit, generated_frame};
pub use namer::{Awaited, NamedStack, Namer};
pub use proc::{Identity, MapEntry};
pub use python::{PythonCode, PythonStack, Scripts};
pub use site_namer::{SiteNamer, StackTop};
pub use space::{Space, Spaces, UnwindCache, own_space};

/// Whether this program has the debug info that tells its inlined phases apart.
pub fn own_debug_info() -> bool {
    let own = own_space().binaries().find(|binary| binary.is_this_program());
    own.and_then(binary::Binary::symbols).is_some_and(|symbols| symbols.detail == symbols::Detail::DebugInfo)
}
