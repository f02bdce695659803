//! The site of a thread that is stopped in a system call, as a recording would name it.

use faultline_account::Frame;
use faultline_account::rules::Rules;

use crate::arch::Registers;
use crate::namer::Namer;
use crate::space::{Spaces, UnwindCache};

/// A stopped thread's registers, and the bytes from its stack pointer up. 16 KiB of them are enough as a rule.
#[derive(Clone, Copy, Debug)]
pub struct StackTop<'a> {
    /// The instruction pointer.
    pub ip: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, on aarch64.
    pub lr: u64,
    /// The stack.
    pub bytes: &'a [u8],
}

/// Names sites. It keeps the symbols that it has read.
pub struct SiteNamer {
    spaces: Spaces,
    namer: Namer,
    cache: UnwindCache,
}

impl SiteNamer {
    /// A namer that skips the frames that `rules` say to.
    pub fn new(rules: Rules) -> Self {
        Self { spaces: Spaces::default(), namer: Namer::new(rules), cache: UnwindCache::new() }
    }

    /// The innermost frame of thread `tid` outside allocators, standard libraries and language runtimes.
    pub fn site(&mut self, tid: u32, top: StackTop<'_>) -> Option<Frame> {
        self.spaces.adopt(tid, &[tid]).ok()?;
        let registers = Registers::in_call(top.ip, top.sp, top.fp, top.lr);
        let unwound =
            self.spaces.get(tid).map(|space| space.unwind(&registers, top.bytes, &[], u64::MAX, &mut self.cache));
        self.spaces.end(tid);
        self.namer.name_call(&unwound?.0).site_frame().cloned()
    }
}
