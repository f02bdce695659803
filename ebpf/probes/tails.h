/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Work that a system call leaves for the way back to user mode, such as freeing a memfd after its last munmap.
 *
 * It comes after sys_exit, and no hook marks its end. But the kernel's timer tick notes whether it finds a thread in
 * the kernel. So from sys_exit until the thread is next seen, such ticks are charged to the call.
 */
#pragma once

#include "state.h"

static __always_inline void open_tail(struct fl_thread *thread, const struct task_struct *task)
{
	thread->tail.raw_ns = read_clock(thread).raw_ns;
	thread->tail.user_ns = task->utime;
	thread->tail.system_ns = task->stime;
	thread->tail.is_open = true;
}

/* Only the thread itself may call this, before its next call opens. */
__noinline int fl_close_tail(struct fl_thread *thread)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct fl_control *control = element(&fl_control, 0);
	__u64 length_ns, ticks_ns, charged_ns, kind;

	if (!thread || !control)
		return 0;
	thread->tail.is_open = false;
	length_ns = positive(read_clock(thread).raw_ns - thread->tail.raw_ns);
	ticks_ns = task->stime - thread->tail.system_ns;
	if (ticks_ns && task->utime == thread->tail.user_ns && length_ns > ticks_ns)
		ticks_ns = length_ns;
	/* A tick that strikes a short tail stands for the many that no tick struck, so the next ones pay the rest. */
	thread->tail.owed_ns += ticks_ns;
	charged_ns = lesser(thread->tail.owed_ns, length_ns);
	thread->tail.owed_ns = length_ns < control->tick_ns ? thread->tail.owed_ns - charged_ns : 0;
	thread->tail.total_ns += length_ns;
	thread->tail.coarse_ns += lesser(charged_ns, control->tick_ns);
	charge(thread, thread->call.row, charged_ns);
	kind = thread->call_kind;
	if (kind < FL_KIND_FAULT)
		thread->calls[kind].ns += charged_ns;
	return 0;
}

static __always_inline void close_tail(struct fl_thread *thread)
{
	if (thread->tail.is_open)
		fl_close_tail(thread);
}
