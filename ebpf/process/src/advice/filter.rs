//! The seccomp filter, which hands a few system calls to the tracer and lets all others run at full speed.

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter};
use rustix::process::{DumpableBehavior, PTracer, Pid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::Scope;
use super::registers::ARCHITECTURE;

/// Smaller mappings seldom add up to a huge page before they are touched, and each stop costs tens of microseconds.
const LEAST_ADVISED_BYTES: u32 = 64 << 10;

impl Scope {
    /// The size from which a mapping is worth a stop.
    pub(super) fn least_bytes(&self) -> u32 {
        if *self == Self::All { LEAST_ADVISED_BYTES } else { faultline_host::huge_page_size() as u32 }
    }
}

/// A test of one 32-bit word of a call's description.
#[derive(Clone, Copy)]
struct Test {
    offset: usize,
    jump: u32,
    operand: u32,
    expected: bool,
}

impl Test {
    fn new(offset: usize, jump: u32, operand: u32) -> Self {
        Self { offset, jump, operand, expected: true }
    }

    /// A test of an argument's lower half.
    fn argument(index: usize, jump: u32, operand: u32) -> Self {
        Self::new(offset_of!(seccomp_data, args) + 8 * index, jump, operand)
    }

    fn flags(index: usize, any_of: libc::c_int) -> Self {
        Self::argument(index, BPF_JSET, any_of.cast_unsigned())
    }

    fn not(self) -> Self {
        Self { expected: !self.expected, ..self }
    }
}

/// The filter for `scope`. A call is stopped if it passes every test of any rule.
pub(super) fn program(scope: &Scope) -> Vec<sock_filter> {
    let mut rules: Vec<(c_long, Vec<Test>)> = vec![
        // These show that the program cannot be advised, or no longer.
        (libc::SYS_ptrace, vec![]),
        (libc::SYS_clone, vec![Test::flags(0, libc::CLONE_UNTRACED)]),
        (libc::SYS_seccomp, vec![Test::argument(0, BPF_JGE, libc::SECCOMP_GET_ACTION_AVAIL).not()]),
        (libc::SYS_prctl, vec![Test::argument(0, BPF_JEQ, libc::PR_SET_SECCOMP.cast_unsigned())]),
    ];
    let mut if_large = |call: c_long, length: usize, tests: &[Test]| {
        let lower = Test::argument(length, BPF_JGE, scope.least_bytes());
        let upper = Test::new(lower.offset + 4, BPF_JGE, 1);
        rules.extend([lower, upper].map(|half| (call, [tests, &[half]].concat())));
    };
    let unwanted = libc::MAP_STACK | libc::MAP_GROWSDOWN | libc::MAP_HUGETLB;
    if_large(libc::SYS_mmap, 1, &[Test::flags(3, libc::MAP_ANONYMOUS), Test::flags(3, unwanted).not()]);
    if *scope == Scope::Survey {
        if_large(libc::SYS_mremap, 2, &[]);
        if_large(libc::SYS_munmap, 1, &[]);
    } else {
        // A mapping that was large already keeps its advice when it grows or moves.
        if_large(libc::SYS_mremap, 2, &[Test::argument(1, BPF_JGE, scope.least_bytes()).not()]);
    }
    rules.extend((*scope == Scope::All).then_some((libc::SYS_brk, vec![])));
    assemble(rules)
}

fn assemble(rules: Vec<(c_long, Vec<Test>)>) -> Vec<sock_filter> {
    let statement = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let mut program = Vec::new();
    for (call, tests) in rules {
        let is_call = Test::new(offset_of!(seccomp_data, nr), BPF_JEQ, call as u32);
        let is_native = Test::new(offset_of!(seccomp_data, arch), BPF_JEQ, ARCHITECTURE);
        let tests = [vec![is_call, is_native], tests].concat();
        for (index, test) in tests.iter().enumerate() {
            let to_next_rule = 2 * (tests.len() - index) as u8 - 1;
            let (jt, jf) = if test.expected { (0, to_next_rule) } else { (to_next_rule, 0) };
            program.push(statement(BPF_LD | BPF_W | BPF_ABS, test.offset as u32));
            program.push(sock_filter { jt, jf, ..statement(BPF_JMP | test.jump, test.operand) });
        }
        program.push(statement(BPF_RET, libc::SECCOMP_RET_TRACE));
    }
    program.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
    program
}

/// Installs the filter in this process, and lets the children of `parent` trace it. It runs between fork and exec.
pub(super) fn install(program: &[sock_filter], parent: Pid) -> io::Result<()> {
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
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Without this flag, kernels before 5.16 turn on mitigations that slow the program's own code.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads `program` and the instructions that it points to, and both outlive the call.
    let load = || unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
    if load() == 0 {
        return Ok(());
    }
    // Anyone but an administrator must first give up gaining rights by exec.
    rustix::thread::set_no_new_privs(true)?;
    if load() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
