/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The times that a thread must make memory free before it can have any.
 *
 * Hooks: mm_compaction_begin and _end; mm_vmscan_direct_reclaim_ and mm_vmscan_memcg_reclaim_begin and _end.
 * Gives: count and time of each kind, their share of the fault or call around them, stall events.
 *
 * A stall has no row: its time goes to the row of that fault or call. Reclaim above a cgroup's memory.high comes on
 * the way back to user mode, outside both, and goes to kernel_other.
 */
#pragma once

#include "call_kinds.h"
#include "spells.h"

SEC("raw_tp")
int fl_stall_begin(void)
{
	struct fl_thread *thread = running();
	struct moment at;

	if (!thread)
		return 0;
	at = read_clock(thread);
	thread->stall_since_ns = at.now_ns;
	thread->stall_raw_ns = at.raw_ns;
	thread->stall_stamp_ns = stamp(thread, at.raw_ns);
	return 0;
}

static __always_inline int end_stall(enum fl_stall stall, __u8 kind)
{
	struct fl_thread *thread = running();
	struct fl_event event = { .count = 1, .kind = kind, .region = FL_REGION_UNKNOWN, .fault_kind = FL_FAULT_KINDS };
	struct moment at;
	__u64 own_ns;

	if (!thread || !thread->stall_since_ns)
		return 0;
	at = read_clock(thread);
	own_ns = positive(at.raw_ns - thread->stall_raw_ns);
	event.start_ns = thread->stall_since_ns;
	event.virtual_ns = thread->stall_stamp_ns;
	event.duration_ns = at.now_ns - event.start_ns;
	event.pid = thread->pid;
	event.tid = thread->tid;
	thread->stall_since_ns = 0;
	thread->stalls[stall].count++;
	thread->stalls[stall].ns += event.duration_ns;
	/* A bracket clears these when it opens, so adding to a closed one does no harm. */
	thread->call.stalled_ns[stall] += event.duration_ns;
	if (thread->fault.timing && !fault_is_over(thread, bpf_get_current_task_btf())) {
		thread->fault.stalled_ns[stall] += event.duration_ns;
		thread->fault_stall_ns += own_ns;
		event.address = thread->fault.address;
		event.region = thread->fault.region;
		charge(thread, thread->fault.row, own_ns);
	} else if (thread->call.timing < FL_TIMED) {
		/* A timed call has this time already, and may yet change its row. */
		charge(thread, thread->call.timing ? thread->call.row : FL_ROW_KERNEL_OTHER, own_ns);
	}
	fl_publish(&event, thread->session);
	return fl_blame_entry(thread, FL_BLAME_STALL, event.duration_ns);
}

SEC("raw_tp")
int fl_compact_end(void)
{
	return end_stall(FL_STALL_COMPACTION, FL_KIND_COMPACTION);
}

SEC("raw_tp")
int fl_reclaim_end(void)
{
	return end_stall(FL_STALL_RECLAIM, FL_KIND_RECLAIM);
}
