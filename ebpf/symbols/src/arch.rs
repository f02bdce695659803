//! The user registers and the instructions that naming a sample needs, on each architecture.

pub(crate) use native::{BRANCH_BYTES, call_target, is_repeated_string_instruction, jump_target};
pub use native::{PERF_REGISTER_MASK, Registers};

/// How the thread last left user mode, as far as its registers tell.
///
/// A timer that expires in the kernel with interrupts off, and any timer signal, is delivered at the next user
/// instruction. Without this, the time of faults and system calls would pass for that instruction's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// By an interrupt, or in a way that leaves no trace.
    Interrupt,
    /// By a page fault.
    Fault,
    /// By a system call.
    SystemCall,
}

#[cfg(target_arch = "x86_64")]
mod native {
    use super::Entry;

    /// CX, BP, SP, IP and FLAGS, by the kernel's `perf_event_x86_regs`.
    pub const PERF_REGISTER_MASK: u64 = 1 << 2 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9;

    /// The processor sets this in the saved flags when an instruction faults and will be run again.
    const RESUME_FLAG: u64 = 1 << 16;

    /// What unwinding needs of a thread's user registers.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Registers {
        /// The instruction pointer.
        pub ip: u64,
        /// The stack pointer.
        pub sp: u64,
        bp: u64,
        cx: u64,
        flags: u64,
    }

    impl Registers {
        /// From the words of a perf sample that asked for [`PERF_REGISTER_MASK`].
        pub fn from_perf(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
            Some(Self { cx: next()?, bp: next()?, sp: next()?, ip: next()?, flags: next()? })
        }

        /// Of a thread that is in a system call.
        pub fn in_call(ip: u64, sp: u64, fp: u64, _lr: u64) -> Self {
            Self { ip, sp, bp: fp, cx: ip, flags: 0 }
        }

        /// Of a thread that a signal interrupted.
        pub fn from_signal(context: &libc::ucontext_t) -> Self {
            let get = |register: libc::c_int| context.uc_mcontext.gregs[register as usize] as u64;
            Self {
                ip: get(libc::REG_RIP),
                sp: get(libc::REG_RSP),
                bp: get(libc::REG_RBP),
                cx: get(libc::REG_RCX),
                flags: get(libc::REG_EFL),
            }
        }

        pub(crate) fn for_unwinding(&self) -> framehop::UnwindRegsNative {
            framehop::UnwindRegsNative::new(self.ip, self.sp, self.bp)
        }

        /// How the thread left user mode.
        pub fn entry(&self) -> Entry {
            // `syscall` leaves the return address in CX; restarting the call moves IP two bytes back.
            if matches!(self.cx.wrapping_sub(self.ip), 0 | 2) {
                Entry::SystemCall
            } else if self.flags & RESUME_FLAG != 0 {
                Entry::Fault
            } else {
                Entry::Interrupt
            }
        }
    }

    /// The length of a direct call or jump to another function.
    pub(crate) const BRANCH_BYTES: usize = 5;

    pub(crate) fn call_target(code: &[u8], address: u64) -> Option<u64> {
        branch_target(code.strip_prefix(&[0xe8])?, address)
    }

    pub(crate) fn jump_target(code: &[u8], address: u64) -> Option<u64> {
        branch_target(code.strip_prefix(&[0xe9])?, address)
    }

    fn branch_target(operand: &[u8], address: u64) -> Option<u64> {
        address.checked_add_signed(i64::from(i32::from_le_bytes(*operand.first_chunk()?)) + 5)
    }

    /// Whether `code` starts with `rep movs` or its kin, which an ordinary interrupt also leaves with the resume flag.
    pub(crate) fn is_repeated_string_instruction(code: &[u8]) -> bool {
        let prefixes = code.iter().take_while(|byte| matches!(byte, 0xf2 | 0xf3 | 0x66 | 0x67 | 0x40..=0x4f)).count();
        prefixes > 0 && matches!(code.get(prefixes), Some(0xa4..=0xa7 | 0xaa..=0xaf))
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use super::Entry;

    /// X29, LR, SP and PC, by the kernel's `perf_event_arm_regs`.
    pub const PERF_REGISTER_MASK: u64 = 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;

    /// What unwinding needs of a thread's user registers.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Registers {
        /// The instruction pointer.
        pub ip: u64,
        /// The stack pointer.
        pub sp: u64,
        fp: u64,
        lr: u64,
    }

    impl Registers {
        /// From the words of a perf sample that asked for [`PERF_REGISTER_MASK`].
        pub fn from_perf(mut next: impl FnMut() -> Option<u64>) -> Option<Self> {
            Some(Self { fp: next()?, lr: next()?, sp: next()?, ip: next()? })
        }

        /// Of a thread that is in a system call.
        pub fn in_call(ip: u64, sp: u64, fp: u64, lr: u64) -> Self {
            Self { ip, sp, fp, lr }
        }

        /// Of a thread that a signal interrupted.
        pub fn from_signal(context: &libc::ucontext_t) -> Self {
            let saved = &context.uc_mcontext;
            Self { ip: saved.pc, sp: saved.sp, fp: saved.regs[29], lr: saved.regs[30] }
        }

        pub(crate) fn for_unwinding(&self) -> framehop::UnwindRegsNative {
            let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
            framehop::UnwindRegsNative::new_with_ptr_auth_mask(mask, self.lr, self.sp, self.fp)
        }

        /// The user registers keep no trace of the kind of exception.
        /// How the thread left user mode.
        pub fn entry(&self) -> Entry {
            Entry::Interrupt
        }
    }

    /// The length of a direct call or jump to another function.
    pub(crate) const BRANCH_BYTES: usize = 4;

    pub(crate) fn call_target(code: &[u8], address: u64) -> Option<u64> {
        branch_target(code, address, 0b10_0101)
    }

    pub(crate) fn jump_target(code: &[u8], address: u64) -> Option<u64> {
        branch_target(code, address, 0b00_0101)
    }

    /// Six bits of opcode, then a signed distance in instructions.
    fn branch_target(code: &[u8], address: u64, opcode: u32) -> Option<u64> {
        let word = u32::from_le_bytes(*code.first_chunk()?);
        let distance = (word << 6).cast_signed() >> 4;
        address.checked_add_signed(distance.into()).filter(|_| word >> 26 == opcode && address.is_multiple_of(4))
    }

    pub(crate) fn is_repeated_string_instruction(_code: &[u8]) -> bool {
        false
    }
}
