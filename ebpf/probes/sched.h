/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Spells off the CPU.
 *
 * Hooks: sched_switch, sched_wakeup.
 * Gives: the rows runqueue and blocked, helpers' idle time, and the kernel's CPU clock as a witness.
 */
#pragma once

#include "tasks.h"

static __always_inline void switch_out(struct fl_thread *thread, bool preempted)
{
	__u32 state = bpf_get_current_task_btf()->__state;
	__u64 now_ns;

	if (thread->state == FL_STATE_LIVE && thread->off_since_ns && hooked(thread))
		fl_missed_switch_in(thread);
	if (state & TASK_DEAD) {
		fl_end_thread(thread);
		return;
	}
	if (thread->state != FL_STATE_LIVE || !hooked(thread))
		return;
	thread->switches++;
	now_ns = bpf_ktime_get_ns();
	compare_clocks(thread, now_ns);
	bpf_get_current_comm(thread->name, sizeof(thread->name));
	thread->runnable_since_ns = preempted || state == TASK_RUNNING ? now_ns : 0;
	FRESH(thread->off_since_ns) = now_ns;
}

static __always_inline void switch_in(struct fl_thread *thread)
{
	__u64 now_ns = bpf_ktime_get_ns();

	if (!thread->off_since_ns)
		missed_switch_out(thread, now_ns);
	end_spell(thread, now_ns);
}

SEC("raw_tp/sched_switch")
int fl_switch(struct raw_context *context)
{
	struct fl_thread *thread = enrolled(context->args[1]);

	COUNT_ON_CPU(switches, 1);
	if (thread)
		switch_out(thread, (__u8)context->args[0]);
	thread = hooked(live(context->args[2]));
	if (thread)
		switch_in(thread);
	return 0;
}

SEC("raw_tp/sched_wakeup")
int fl_wakeup(struct raw_context *context)
{
	struct fl_thread *thread = hooked(live(context->args[0]));

	if (thread && thread->off_since_ns && !thread->runnable_since_ns)
		thread->runnable_since_ns = bpf_ktime_get_ns();
	return 0;
}
