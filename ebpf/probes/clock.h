/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The clock on each CPU.
 *
 * Hook: the software event CPU_CLOCK, for a session that has no events on its threads.
 * Gives: only the samples of the session's threads reach user space. For a thread in a gap, what each sample found it
 * doing, and events for the calls that were long enough to be found again and again.
 */
#pragma once

#include "calls.h"

/* A call is long once so many samples in a row have found it. */
#define LONG_CALL_SAMPLES 3
/* With no sample for so long it has ended, or is asleep. */
#define LONG_CALL_SILENCE_NS 50000000

enum { IN_USER_CODE = FL_ROWS, NO_CALL = -1 };

/* The user registers that the running thread saved when it last entered the kernel. */
static __always_inline __u64 user_register(int index)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)bpf_task_pt_regs(bpf_get_current_task_btf()) + index);
	return value;
}

#ifdef FL_ARCH_x86_64
enum { REG_CX = 11 };

/* The row of a sample that is in no call. Interrupts are off on the way out of the kernel, so some come just after. */
static __always_inline __u32 row_outside_calls(bool in_kernel)
{
	struct fl_control *control = element(&fl_control, 0);
	__u64 ip = user_register(REG_IP);
	__u8 prefix = 0;

	if (user_register(REG_CX) == ip)
		return FL_ROW_KERNEL_OTHER;
	if (!(user_register(REG_FLAGS) & RESUME_FLAG))
		return in_kernel && control && control->faults_are_unmarked ? FL_ROW_FAULT_OTHER : IN_USER_CODE;
	/* A fault sets that flag, but so does an interrupt of a repeated string instruction. */
	bpf_probe_read_user(&prefix, 1, (void *)ip);
	return !in_kernel && (prefix | 1) == 0xf3 ? IN_USER_CODE : FL_ROW_FAULT_OTHER;
}
#else
/* The registers keep no trace of the kind of exception, and a fault is by far the likeliest. */
static __always_inline __u32 row_outside_calls(bool in_kernel)
{
	return in_kernel ? FL_ROW_FAULT_OTHER : IN_USER_CODE;
}
#endif

/* Reads the running thread's call from its registers, and gives the call's row. */
__noinline int fl_read_call(struct fl_long_call *call, __u64 number)
{
	__u64 second = user_register(REG_ARG1), third = user_register(REG_ARG2), flags;

	if (!call)
		return FL_ROW_KERNEL_OTHER;
	call->kind = call_kind(number);
	call->address = user_register(SITE_FIRST_ARG);
	call->extent = second;
	switch (call->kind) {
	case FL_KIND_MMAP:
		return user_register(REG_ARG3) & (MAP_POPULATE | MAP_LOCKED) ? FL_ROW_FAULT_OTHER : FL_ROW_MMAP;
	case FL_KIND_MUNMAP:
		return FL_ROW_MUNMAP;
	case FL_KIND_MADVISE:
		call->detail = number == NR_MADVISE ? third : user_register(REG_ARG3);
		call->extent = number == NR_MADVISE ? second : 0;
		return (call->detail | 1) == MADV_POPULATE_WRITE ? FL_ROW_FAULT_OTHER : FL_ROW_MADVISE;
	case FL_KIND_MLOCK:
		return FL_ROW_FAULT_OTHER;
	case FL_KIND_MREMAP:
		call->extent = third;
		return third < second ? FL_ROW_MUNMAP : FL_ROW_MMAP;
	case FL_KIND_BRK:
		/* The kernel moves the break before it frees pages, and after it has added a range. */
		call->extent = 0;
		return call->address == bpf_get_current_task_btf()->mm->brk ? FL_ROW_MUNMAP : FL_ROW_MMAP;
	case FL_KIND_FORK:
		flags = IS_OLD_FORK(number) ? 0 : call->address;
		if (number == NR_CLONE3)
			bpf_probe_read_user(&flags, sizeof(flags), (void *)call->address);
		if (flags & CLONE_THREAD)
			call->kind = FL_KIND_OTHER_CALL;
	}
	return FL_ROW_KERNEL_OTHER;
}

/* Counts and publishes the thread's long call, if it was one. A fork is, whatever its length, once it has succeeded. */
__noinline int fl_end_long_call(struct fl_thread *thread, __u64 is_fork)
{
	struct fl_long_call *call;
	struct fl_event event;
	__u64 kind, samples;

	if (!thread)
		return 0;
	call = &thread->gaps.long_call;
	kind = call->kind;
	samples = __sync_lock_test_and_set(&call->samples, 0);
	if (kind >= FL_KIND_FAULT || (!is_fork && (kind == FL_KIND_FORK || samples < LONG_CALL_SAMPLES || !call->has_progressed)))
		return 0;
	thread->gaps.calls[kind].count++;
	thread->gaps.calls[kind].bytes += call->extent;
	event = (struct fl_event){
		.start_ns = call->first_ns - call->period_ns / 2,
		.virtual_ns = thread->last_stamp_ns,
		.duration_ns = samples * call->period_ns,
		.address = call->address,
		.extent = call->extent,
		.count = 1,
		.pid = thread->pid,
		.tid = thread->tid,
		.detail = call->detail,
		.kind = kind,
		.region = FL_REGION_UNKNOWN,
		.flags = FL_EVENT_ESTIMATED,
		.fault_kind = FL_FAULT_KINDS,
	};
	return fl_publish(&event, thread->session);
}

/* For a thread in a gap that has just started a process, which shares `bytes` with it. */
static __always_inline void count_fork_in_gap(struct fl_thread *thread, __u64 bytes)
{
	struct fl_long_call *call = &thread->gaps.long_call;

	if (call->kind != FL_KIND_FORK || !call->samples) {
		fl_end_long_call(thread, false);
		*call = (struct fl_long_call){ .kind = FL_KIND_FORK, .first_ns = bpf_ktime_get_ns() };
	}
	call->extent = bytes;
	fl_end_long_call(thread, true);
}

/*
 * Adds a sample to the thread's long call, or starts another. A loop of short calls can have the same registers each
 * time, but then it either takes faults between them or changes no memory.
 */
__noinline int fl_follow_call(struct fl_thread *thread, struct fl_long_call *found, __u64 populates)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct fl_long_call *call;

	if (!thread || !found)
		return 0;
	call = &thread->gaps.long_call;
#pragma nounroll
	for (int index = 0; index <= REG_IP; index++)
		found->registers = (found->registers + user_register(index)) * 0x9e3779b97f4a7c15ull;
	found->faults = populates ? 0 : task->min_flt;
	found->pages = pages_of(MM_ANONPAGES, false) + pages_of(MM_SHMEMPAGES, false) + pages_of(MM_FILEPAGES, false);
	found->first_ns = bpf_ktime_get_ns();
	if (!call->samples || call->registers != found->registers || call->faults != found->faults) {
		fl_end_long_call(thread, false);
		*call = *found;
	}
	call->samples++;
	call->last_ns = found->first_ns;
	if (call->pages != found->pages || call->kind == FL_KIND_MPROTECT)
		call->has_progressed = true;
	return 0;
}

__noinline int fl_count_sample(struct fl_thread *thread, __u64 in_kernel, __u64 period_ns)
{
	struct fl_long_call call = { .kind = FL_KIND_OTHER_CALL, .period_ns = period_ns };
	struct task_struct *task = bpf_get_current_task_btf();
	__s64 number = in_kernel ? (__s32)user_register(REG_CALL) : NO_CALL;
	__u64 row = FL_ROW_KERNEL_OTHER, kind;

	if (!thread)
		return 0;
	if (task->flags & PF_EXITING)
		row = FL_ROW_MUNMAP;
	else if (task->flags & (PF_IO_WORKER | PF_USER_WORKER))
		row = FL_ROW_KERNEL_OTHER;
	else if (number < 0)
		row = row_outside_calls(in_kernel);
	else if (!IN_32_BIT_CALL(task))
		row = (__u32)fl_read_call(&call, number);
	/* A new child is still in its parent's fork. */
	kind = call.kind == FL_KIND_FORK && !task->min_flt ? FL_KIND_OTHER_CALL : call.kind;
	/* As two branches of one `if`, clang would work out the address before the check that Linux 6.1 wants first. */
	thread->gaps.user_samples += row == IN_USER_CODE;
	asm volatile("" : "+r"(row), "+r"(kind));
	if (row < FL_ROWS)
		thread->gaps.samples[row]++;
	if (kind < FL_KIND_FAULT) {
		thread->gaps.calls[kind].ns += period_ns;
		thread->call_cpu_ns[kind] += row == FL_ROW_FAULT_OTHER ? 0 : period_ns;
	}
	if (thread->copying_ns && task->flags & PF_EXITING)
		thread->call_cpu_ns[FL_KIND_FORK] += period_ns;
	/* No hook marks the release of the address-space lock. Whoever is at work in such a call most likely has it. */
	if ((is_mapping_call(kind) || kind == FL_KIND_FORK) && !thread->locks.since_ns)
		fl_blame_holder(thread, bpf_ktime_get_ns() - period_ns);
	if (is_mapping_call(kind) || kind == FL_KIND_FORK)
		fl_follow_call(thread, &call, row == FL_ROW_FAULT_OTHER);
	else if (thread->gaps.long_call.samples)
		fl_end_long_call(thread, false);
	/* The peak of resident memory, below which new pages are repeats, may fall in a gap. */
	if (row == FL_ROW_FAULT_OTHER || is_mapping_call(kind))
		fl_count_pages(thread, false);
	return 0;
}

/* The kernel takes its events away from a thread that gains privilege, but those on a CPU would still copy its stack. */
static __always_inline bool may_be_read_by(__u32 user)
{
	const struct cred *cred = bpf_get_current_task_btf()->real_cred;

	return !user || (cred->uid.val == user && cred->euid.val == user && cred->suid.val == user && cred->gid.val == cred->egid.val);
}

/* The kernel drops the sample if this gives 0. An event's period ends in the index of its session. */
SEC("perf_event")
int fl_sample(struct perf_context *context)
{
	struct fl_thread *thread = live(bpf_get_current_task());
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u64 period_ns = context->sample_period;

	if (!session || thread->session != period_ns % FL_MAX_SESSIONS)
		return 0;
	COUNT_ON_CPU(samples, 1);
	if (thread->gaps.since_ns) {
		thread->gaps.early_samples += !session->is_paused;
		fl_count_sample(thread, context->regs[REG_IP] >> 63, period_ns);
	}
	if (!may_be_read_by(session->user))
		return 0;
	fl_note_python(thread, bpf_ktime_get_ns(), true);
	return 1;
}
