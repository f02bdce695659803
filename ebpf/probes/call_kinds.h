/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/* Which system call is which. */
#pragma once

#include "culprits.h"

static __always_inline __u32 call_kind(__u64 number)
{
	switch (number) {
	case NR_MMAP:
		return FL_KIND_MMAP;
	case NR_MUNMAP:
		return FL_KIND_MUNMAP;
	case NR_MADVISE:
	case NR_PROCESS_MADVISE:
		return FL_KIND_MADVISE;
	case NR_READ:
	case NR_PREAD:
		return FL_KIND_READ;
	case NR_MREMAP:
		return FL_KIND_MREMAP;
	case NR_BRK:
		return FL_KIND_BRK;
	case NR_MLOCK:
	case NR_MLOCK2:
		return FL_KIND_MLOCK;
	case NR_MPROTECT:
	case NR_PKEY_MPROTECT:
		return FL_KIND_MPROTECT;
	case NR_RT_SIGRETURN:
		return FL_KIND_SIGRETURN;
	case NR_CLONE:
	case NR_CLONE3:
		return FL_KIND_FORK;
	default:
		return IS_OLD_FORK(number) ? FL_KIND_FORK : FL_KIND_OTHER_CALL;
	}
}

/* Blames the call or the fault that the running thread is in, by its saved registers: no other hook need be on. */
__noinline int fl_blame_entry(struct fl_thread *thread, __u64 blame, __u64 ns)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 registers = bpf_task_pt_regs(task);
	int number = saved_register(registers, REG_CALL);
	__u32 kind = number < 0 ? FL_KIND_FAULT : IN_32_BIT_CALL(task) ? FL_KIND_OTHER_CALL : call_kind(number);
	bool has_length = kind == FL_KIND_MMAP || kind == FL_KIND_MUNMAP || kind == FL_KIND_MPROTECT ||
			  kind == FL_KIND_MREMAP || kind == FL_KIND_MLOCK || number == NR_MADVISE;

	return fl_blame(thread, blame, ns, kind, has_length ? saved_register(registers, REG_ARG1) : 0);
}
