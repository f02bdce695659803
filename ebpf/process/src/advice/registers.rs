//! How each architecture keeps a system call in its registers.

use libc::user_regs_struct;

use faultline_symbols::StackTop;

/// `AUDIT_ARCH_X86_64`, by which seccomp and ptrace name the calling convention.
#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_003e;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_00b7;

/// The registers of a thread that is stopped in a system call.
#[derive(Clone, Copy)]
pub(super) struct Registers(pub(super) user_regs_struct);

#[cfg(target_arch = "x86_64")]
impl Registers {
    /// These registers, set to make another call.
    pub(super) fn calling(self, number: u64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> Self {
        Self(user_regs_struct { orig_rax: number, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    /// What the thread would have if the call had just given `result`.
    pub(super) fn returning(self, result: u64) -> Self {
        Self(user_regs_struct { rax: result, ..self.0 })
    }

    /// At a call's exit, its result.
    pub(super) fn result(self) -> u64 {
        self.0.rax
    }

    /// What an unwinder starts from, less the stack's bytes.
    pub(super) fn stack_top(self) -> StackTop<'static> {
        StackTop { ip: self.0.rip, sp: self.0.rsp, fp: self.0.rbp, lr: 0, bytes: &[] }
    }

    /// What the thread had just before it made the call.
    pub(super) fn rewound(self) -> Self {
        Self(user_regs_struct { rax: self.0.orig_rax, rip: self.0.rip - 2, ..self.0 })
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    /// These registers, set to make another call. The kernel must be told the number apart.
    pub(super) fn calling(mut self, _number: u64, arguments: [u64; 6]) -> Self {
        self.0.regs[..6].copy_from_slice(&arguments);
        self
    }

    /// What the thread would have if the call had just given `result`.
    pub(super) fn returning(mut self, result: u64) -> Self {
        self.0.regs[0] = result;
        self
    }

    /// At a call's exit, its result.
    pub(super) fn result(self) -> u64 {
        self.0.regs[0]
    }

    /// What an unwinder starts from, less the stack's bytes.
    pub(super) fn stack_top(self) -> StackTop<'static> {
        StackTop { ip: self.0.pc, sp: self.0.sp, fp: self.0.regs[29], lr: self.0.regs[30], bytes: &[] }
    }

    /// What the thread had just before it made the call.
    pub(super) fn rewound(self) -> Self {
        Self(user_regs_struct { pc: self.0.pc - 4, ..self.0 })
    }
}
