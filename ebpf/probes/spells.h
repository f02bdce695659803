/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The end of a spell off the CPU.
 *
 * The probes can miss a switch: one that is under way as the thread is enrolled, or one that the kernel does not
 * report. A whole sleep would then pass for time on the CPU, so the kernel's CPU clock says where the switch was.
 */
#pragma once

#include "spaces.h"

static __always_inline void end_spell(struct fl_thread *thread, __u64 now_ns)
{
	__u64 since_ns = thread->off_since_ns, runnable_ns = thread->runnable_since_ns;

	if (runnable_ns < since_ns || runnable_ns > now_ns)
		runnable_ns = now_ns;
	FRESH(thread->off_since_ns) = 0;
	if (thread->activity == FL_ACTIVITY_IDLE)
		thread->slept_idle_ns += runnable_ns - since_ns;
	else
		thread->spent_ns[FL_ROW_BLOCKED] += runnable_ns - since_ns;
	thread->spent_ns[FL_ROW_RUNQUEUE] += now_ns - runnable_ns;
	thread->off_ns += now_ns - since_ns;
}

/* What the kernel's CPU clock has gained since the thread was last seen to leave a CPU. */
static __always_inline __u64 ran_since_switch(const struct fl_thread *thread)
{
	struct task_struct *task = (struct task_struct *)thread->task;

	return positive(BPF_CORE_READ(task, se.sum_exec_runtime) - thread->cpu_base_ns - thread->cpu_clock_ns);
}

/* For a thread that is running while its spell is open. */
__noinline int fl_missed_switch_in(struct fl_thread *thread)
{
	if (!thread)
		return 0;
	end_spell(thread, thread->off_since_ns + positive(bpf_ktime_get_ns() - ran_since_switch(thread) - thread->off_since_ns));
	return 0;
}

/* For a thread that is off the CPU while no spell is open. */
static __always_inline void missed_switch_out(struct fl_thread *thread, __u64 now_ns)
{
	__u64 resumed_ns = thread->start_ns + thread->off_ns + thread->cpu_probed_ns;

	thread->runnable_since_ns = 0;
	thread->off_since_ns = lesser(resumed_ns + ran_since_switch(thread), now_ns);
}

/* Ends the open spell and brackets, innermost first, as of the start of the thread's gap. Only the thread itself may. */
__noinline int fl_close_burst(struct fl_thread *thread)
{
	__u64 end_ns, raw_ns, kind;

	if (!thread)
		return 0;
	/* A burst stands for the calls that began in it. Counting only those that also ended would leave out long ones. */
	kind = thread->call_kind;
	if (thread->call.timing && kind < FL_KIND_FORK) {
		thread->calls[kind].count++;
		thread->calls[kind].bytes += kind == FL_KIND_READ || kind == FL_KIND_BRK ? 0 : thread->call.extent;
	}
	end_ns = thread->gaps.since_ns;
	if (thread->off_since_ns)
		end_spell(thread, thread->off_since_ns + positive(end_ns - thread->off_since_ns));
	raw_ns = end_ns - thread->start_ns - thread->off_ns - thread->kernel_ns;
#pragma unroll
	for (int outer = 0; outer < 2; outer++) {
		struct fl_bracket *bracket = outer ? &thread->call : &thread->fault;
		__u64 row = bracket->row, own_ns = positive(raw_ns - bracket->raw_ns);

		if (bracket->timing && row < FL_ROWS) {
			thread->spent_ns[row] += own_ns;
			thread->kernel_ns += own_ns;
			raw_ns -= own_ns;
		}
		bracket->timing = FL_CLOSED;
	}
	thread->tail.is_open = false;
	thread->locks.held_since_ns = 0;
	if (thread->locks.since_ns && !thread->locks.is_contended) {
		struct space *space = space_of(thread);

		thread->locks.since_ns = 0;
		if (space)
			__sync_fetch_and_add(&space->waiters, -1);
	}
	return 0;
}

/* The running thread, if it is measured. It may be in a gap, and then has nothing open. */
static __always_inline struct fl_thread *running(void)
{
	struct fl_thread *thread = live(bpf_get_current_task());

	if (thread && thread->gaps.since_ns)
		fl_close_burst(thread);
	else if (thread && thread->off_since_ns)
		fl_missed_switch_in(thread);
	return thread;
}

/* The thread, unless it is in a gap. */
static __always_inline struct fl_thread *hooked(struct fl_thread *thread)
{
	return thread && !thread->gaps.since_ns ? thread : NULL;
}
