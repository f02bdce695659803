//! The system calls that matter to the adviser, and the seccomp filter that lets all others run at full speed.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_int, c_long, seccomp_data};

use super::Scope;
use super::registers::ARCHITECTURE;
use super::tracee::Call;

/// A call matters if it passes every test of any rule.
pub(super) struct Filter(Vec<(c_long, Vec<Test>)>);

/// A test of one 32-bit word of a call's description.
#[derive(Clone, Copy)]
struct Test {
    offset: usize,
    jump: u32,
    operand: u32,
    expected: bool,
}

const ARGUMENTS: usize = offset_of!(seccomp_data, args);

impl Test {
    fn new(offset: usize, jump: u32, operand: u32) -> Self {
        Self { offset, jump, operand, expected: true }
    }

    /// A test of an argument's lower half.
    fn argument(index: usize, jump: u32, operand: u32) -> Self {
        Self::new(ARGUMENTS + 8 * index, jump, operand)
    }

    fn flags(index: usize, any_of: c_int) -> Self {
        Self::argument(index, BPF_JSET, any_of.cast_unsigned())
    }

    fn not(self) -> Self {
        Self { expected: !self.expected, ..self }
    }

    fn passes(&self, arguments: &[u64; 6]) -> bool {
        let word = bytemuck::cast_slice::<u64, u32>(arguments)[(self.offset - ARGUMENTS) / 4];
        let holds = match self.jump {
            BPF_JEQ => word == self.operand,
            BPF_JGE => word >= self.operand,
            _ => word & self.operand != 0,
        };
        holds == self.expected
    }
}

impl Filter {
    pub(super) fn of(scope: &Scope) -> Self {
        let huge = faultline_host::huge_page_size() as u32;
        // These would hide a child from the adviser, or show that a process must be left alone.
        let mut rules = vec![
            (libc::SYS_clone, vec![Test::flags(0, libc::CLONE_UNTRACED)]),
            (libc::SYS_clone3, vec![]),
            (libc::SYS_ptrace, vec![]),
            (libc::SYS_seccomp, vec![Test::argument(0, BPF_JGE, libc::SECCOMP_GET_ACTION_AVAIL).not()]),
            (libc::SYS_prctl, vec![Test::argument(0, BPF_JEQ, libc::PR_SET_SECCOMP.cast_unsigned())]),
            (libc::SYS_mlockall, vec![Test::flags(0, libc::MCL_FUTURE)]),
        ];
        let if_large = |call: c_long, length: usize, tests: &[Test]| {
            let lower = Test::argument(length, BPF_JGE, huge);
            [lower, Test::new(lower.offset + 4, BPF_JGE, 1)].map(|half| (call, [tests, &[half]].concat()))
        };
        let unwanted = libc::MAP_STACK | libc::MAP_GROWSDOWN | libc::MAP_HUGETLB | libc::MAP_LOCKED;
        let anonymous = [Test::flags(3, libc::MAP_ANONYMOUS), Test::flags(3, unwanted).not()];
        rules.extend(if_large(libc::SYS_mmap, 1, &anonymous));
        match scope {
            // The kernel joins private neighbours only if their advice is the same, and programs rely on that: `mremap`
            // takes one mapping, and their number is limited. So the smallest gets the advice too.
            Scope::All => rules.extend([
                (libc::SYS_mmap, [&anonymous[..], &[Test::flags(3, libc::MAP_SHARED).not()]].concat()),
                (libc::SYS_brk, vec![]),
            ]),
            // A mapping that was large already keeps its advice when it grows or moves.
            Scope::Only(_) => rules.extend(if_large(libc::SYS_mremap, 2, &[Test::argument(1, BPF_JGE, huge).not()])),
            Scope::Survey => {
                rules.extend([if_large(libc::SYS_mremap, 2, &[]), if_large(libc::SYS_munmap, 1, &[])].concat());
            }
        }
        Self(rules)
    }

    /// Whether the kernel would stop `call` under this filter.
    pub(super) fn stops(&self, call: &Call) -> bool {
        let mut rules = self.0.iter().filter(|(number, _)| *number == call.number);
        rules.any(|(_, tests)| tests.iter().all(|test| test.passes(&call.arguments)))
    }

    /// A `sock_fprog` and its instructions, as the words to put at `address`.
    pub(super) fn image_at(&self, address: u64) -> Vec<u64> {
        let instruction = |code: u32, jt: u8, jf: u8, k: u32| {
            u64::from(code) | u64::from(jt) << 16 | u64::from(jf) << 24 | u64::from(k) << 32
        };
        let mut program = Vec::new();
        for (call, tests) in &self.0 {
            let is_call = Test::new(offset_of!(seccomp_data, nr), BPF_JEQ, *call as u32);
            let is_native = Test::new(offset_of!(seccomp_data, arch), BPF_JEQ, ARCHITECTURE);
            let tests = [&[is_call, is_native], &tests[..]].concat();
            for (index, test) in tests.iter().enumerate() {
                let to_next_rule = 2 * (tests.len() - index) as u8 - 1;
                let (jt, jf) = if test.expected { (0, to_next_rule) } else { (to_next_rule, 0) };
                program.push(instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, test.offset as u32));
                program.push(instruction(BPF_JMP | test.jump, jt, jf, test.operand));
            }
            program.push(instruction(BPF_RET, 0, 0, libc::SECCOMP_RET_TRACE));
        }
        program.push(instruction(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW));
        [vec![program.len() as u64, address + size_of::<libc::sock_fprog>() as u64], program].concat()
    }
}
