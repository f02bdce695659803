/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The gaps between bursts, in which the hooks on faults, calls, switches and signals are detached.
 *
 * Hooks: none of its own. A sweep starts a gap for all of a session's threads, and each ends its own.
 * Gives: the kernel's totals for each thread. What the hooks did not see of them fell in the gaps.
 *
 * The rest of a thread's account is that of its bursts alone, as if each began where the one before it ended.
 */
#pragma once

#include "spaces.h"
#include "spells.h"

static __always_inline struct fl_usage usage_of(struct task_struct *task)
{
	__u64 major_faults = BPF_CORE_READ(task, maj_flt);

	return (struct fl_usage){
		.cpu_ns = BPF_CORE_READ(task, se.sum_exec_runtime),
		.runqueue_ns = bpf_core_field_exists(task->sched_info.run_delay) ? BPF_CORE_READ(task, sched_info.run_delay) : 0,
		.faults = BPF_CORE_READ(task, min_flt) + major_faults,
		.major_faults = major_faults,
	};
}

/* Ends the running thread's gap if a burst is under way, and says whether one is. */
__noinline int fl_join_burst(struct fl_thread *thread)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 now_ns, gap_ns, stolen_ns;

	if (!session || session->is_paused)
		return false;
	now_ns = bpf_ktime_get_ns();
	gap_ns = positive(now_ns - thread->gaps.since_ns);
	thread->gaps.ns += gap_ns;
	thread->off_ns += gap_ns;
	/* Each of the kernel's counts goes on from where the hooks left it. */
	thread->rusage_faults = accounted_faults(thread);
	thread->rusage_base = task->min_flt + task->maj_flt - thread->rusage_faults;
	thread->major_base = task->maj_flt - thread->major_faults;
	stolen_ns = positive(thread->cpu_probed_ns - thread->cpu_clock_ns);
	thread->cpu_probed_ns = positive(now_ns - thread->start_ns - thread->off_ns);
	thread->cpu_clock_ns = positive(thread->cpu_probed_ns - stolen_ns);
	thread->cpu_base_ns = task->se.sum_exec_runtime - thread->cpu_clock_ns;
	FRESH(thread->gaps.since_ns) = 0;
	/* Memory may have been got and given back meanwhile. */
	fl_count_pages(thread, false);
	fl_count_pages(thread, true);
	return true;
}

/*
 * The running thread, if the hooks measure it. It has just left user code: only there is it known to have no call or
 * fault under way, and so only there can it join a burst.
 */
static __always_inline struct fl_thread *entering_kernel(void)
{
	struct fl_thread *thread = running();

	return thread && (!thread->gaps.since_ns || fl_join_burst(thread)) ? thread : NULL;
}
