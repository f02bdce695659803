/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Page faults.
 *
 * Hooks: the per-thread software events PAGE_FAULTS (entry), PAGE_FAULTS_MIN and _MAJ (completion); signal_deliver.
 * Gives: time and count for each fault row, the latency histogram, fault events.
 */
#pragma once

#include "events.h"
#include "regions.h"

static __always_inline __u64 latency_bucket(__u64 ns)
{
	__u64 cut = positive(log2_floor(ns) - FL_BUCKET_BITS);

	return (cut << FL_BUCKET_BITS) + (ns >> cut);
}

__noinline int fl_close_fault(struct fl_thread *thread, __u32 flags)
{
	struct fl_session *session;
	__u64 since_ns, charged_ns;
	struct fl_cost cost;
	struct moment at;

	if (!thread || !thread->fault.since_ns)
		return 0;
	at = read_clock(thread);
	session = element(&fl_sessions, thread->session);
	if (!session)
		return 0;
	since_ns = thread->fault.since_ns;
	cost = session->fault_cost;
	cost.probe_ns += thread->searches * session->search_ns;
	charged_ns = close_bracket(thread, &thread->fault, at, &cost);
	if (!(flags & FL_EVENT_FAILED)) {
		__u64 latency_ns = at.now_ns - since_ns;
		__u64 bucket = latency_bucket(latency_ns);

		if (bucket >= FL_BUCKETS)
			bucket = FL_BUCKETS - 1;
		__sync_fetch_and_add(&session->latencies[bucket], 1);
		thread->longest_fault_ns += positive(latency_ns - thread->longest_fault_ns);
	}
	if (session->by_mapping && thread->fault.region != FL_REGION_OTHER)
		fl_charge_mapping(thread, !(flags & FL_EVENT_FAILED), charged_ns);
	if (wanted(session, FL_KIND_FAULT))
		publish_bracket(thread, &thread->fault, FL_KIND_FAULT, flags, since_ns, at.now_ns);
	return 0;
}

SEC("perf_event")
int fl_fault_begin(struct perf_context *context)
{
	struct fl_thread *thread = live(bpf_get_current_task());
	__u64 address = context->address, ip = context->regs[REG_IP];
	struct fl_session *session;

	if (!thread)
		return 0;
	session = element(&fl_sessions, thread->session);
	if (!session)
		return 0;
	/* A fault that is still open never completed; the user code since then is not its time. */
	thread->fault.since_ns = 0;
	thread->searches = 0;
	thread->fault.address = address;
	thread->fault.extent = (__s64)ip < 0 ? 0 : ip;
	open_bracket(thread, &thread->fault, read_clock(thread));
	thread->fault.region = region_at(thread, session, address);
	thread->fault.row = fault_row(thread->fault.region);
	return 0;
}

static __always_inline int complete_fault(__u32 flags)
{
	struct fl_thread *thread = live(bpf_get_current_task());
	struct task_struct *task = bpf_get_current_task_btf();
	struct fl_session *session;
	__u64 row;

	/* A thread born while its process was being attached can have two sets of events. The second finds no news. */
	if (!thread || !unseen_faults(thread, task->min_flt, task->maj_flt))
		return 0;
	session = element(&fl_sessions, thread->session);
	/* A stack has grown, or the mappings were busy: by now the search may succeed. */
	if (session && session->foreign && thread->fault.since_ns && thread->fault.region == FL_REGION_OTHER) {
		thread->fault.region = mapped_region(thread, session, thread->fault.address);
		thread->fault.row = fault_row(thread->fault.region);
	}
	row = thread->fault.since_ns ? thread->fault.row : FL_ROW_FAULT_OTHER;
	if (row < FL_FAULT_ROWS)
		thread->faults[row]++;
	fl_close_fault(thread, flags);
	return 0;
}

SEC("perf_event")
int fl_fault_minor(void)
{
	return complete_fault(0);
}

SEC("perf_event")
int fl_fault_major(void)
{
	return complete_fault(FL_EVENT_MAJOR);
}
