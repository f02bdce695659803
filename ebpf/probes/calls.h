/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * System calls.
 *
 * Hooks: sys_enter, sys_exit, signal_deliver.
 * Gives: the rows mmap, munmap, madvise and kernel_other; count, bytes and time for each call; the faults that calls
 * take without events; call events.
 */
#pragma once

#include "faults.h"

static __always_inline __u64 saved_register(__u64 registers, int index)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)registers + index);
	return value;
}

static __always_inline __u32 call_kind(__u64 number)
{
	switch (number) {
	case NR_MMAP:
		return FL_KIND_MMAP;
	case NR_MUNMAP:
		return FL_KIND_MUNMAP;
	case NR_MADVISE:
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
	default:
		return FL_KIND_OTHER_CALL;
	}
}

static __always_inline bool is_mapping_call(__u32 kind)
{
	return kind != FL_KIND_READ && kind != FL_KIND_OTHER_CALL;
}

static __always_inline __u32 call_row(const struct fl_thread *thread, __u32 kind)
{
	if (!is_mapping_call(kind)) {
		if (thread->activity == FL_ACTIVITY_IDLE)
			return FL_ROW_IDLE;
		return thread->activity == FL_ACTIVITY_TIER ? FL_ROW_TIER : FL_ROW_KERNEL_OTHER;
	}
	if (kind == FL_KIND_MUNMAP)
		return FL_ROW_MUNMAP;
	if (thread->activity == FL_ACTIVITY_POPULATE)
		return fault_row(thread->activity_region);
	return kind == FL_KIND_MADVISE || kind == FL_KIND_MLOCK ? FL_ROW_MADVISE : FL_ROW_MMAP;
}

/* Opens a bracket that is no mapping call: the rest of an exec, or an exit. One that is open already goes on. */
static __always_inline void enter_kernel(struct fl_thread *thread, __u32 row)
{
	if (thread->call.since_ns)
		return;
	thread->call_kind = FL_KIND_OTHER_CALL;
	thread->call.row = row;
	open_bracket(thread, &thread->call, read_clock(thread));
}

__noinline int fl_describe_call(struct fl_thread *thread, __u64 registers)
{
	struct fl_session *session;
	__u32 kind;

	if (!thread)
		return 0;
	session = element(&fl_sessions, thread->session);
	if (!session)
		return 0;
	kind = thread->call_kind;
	thread->call.address = saved_register(registers, REG_ARG0);
	thread->call.extent = saved_register(registers, kind == FL_KIND_MREMAP ? REG_ARG2 : REG_ARG1);
	thread->call_detail = saved_register(registers, kind == FL_KIND_MMAP ? REG_ARG3 : REG_ARG2);
	if (kind == FL_KIND_BRK) {
		thread->call.extent = 0;
		thread->call.region = session->foreign ? FL_REGION_ANONYMOUS : FL_REGION_OTHER;
	} else if (kind != FL_KIND_MMAP) {
		thread->call.region = region_at(thread, session, thread->call.address);
	} else if (session->foreign) {
		thread->call.region = thread->call_detail & MAP_ANONYMOUS ? FL_REGION_ANONYMOUS : FL_REGION_FILE;
	} else {
		/* The loading process can list a mapping only once it exists. */
		thread->call.region = FL_REGION_UNKNOWN;
	}
	return 0;
}

SEC("raw_tp/sys_enter")
int fl_call_begin(struct raw_context *context)
{
	struct fl_thread *thread = live(bpf_get_current_task());
	__u64 registers = context->args[0], number = context->args[1];
	struct task_struct *task;
	struct moment at;
	__u32 kind;

	if (!thread)
		return 0;
	at = read_clock(thread);
	task = bpf_get_current_task_btf();
	thread->missed_faults += unseen_faults(thread, task->min_flt, task->maj_flt);
	if (thread->call.since_ns) {
		struct fl_session *session = element(&fl_sessions, thread->session);

		if (session)
			__sync_fetch_and_add(&session->lost_records, 1);
	}
	thread->call.since_ns = 0;
	thread->fault.since_ns = 0;
	kind = call_kind(number);
	/* A 32-bit program numbers its calls differently. */
	if (kind != FL_KIND_OTHER_CALL && IS_32_BIT(saved_register(registers, REG_MODE)))
		kind = FL_KIND_OTHER_CALL;
	thread->call_kind = kind;
	/* exit_group never returns: its bracket holds the teardown, up to the thread's last switch. */
	thread->call.row = number == NR_EXIT_GROUP ? FL_ROW_MUNMAP : call_row(thread, kind);
	open_bracket(thread, &thread->call, at);
	if (is_mapping_call(kind))
		fl_describe_call(thread, registers);
	return 0;
}

/* Learns a command's new mapping while that is cheap, and outdates what its threads know of any that it replaced. */
__noinline int fl_learn_mapping(struct fl_thread *thread, __u64 result)
{
	struct fl_session *session;
	bool is_file;

	if (!thread)
		return 0;
	session = element(&fl_sessions, thread->session);
	if (!session || !session->foreign)
		return 0;
	is_file = thread->call.region == FL_REGION_FILE;
	/* Anonymous memory in place of anonymous memory changes no row, unless rules tell mappings apart. */
	if (thread->call.region != FL_REGION_ANONYMOUS || session->by_mapping)
		__sync_fetch_and_add(&session->versions[0], 1);
	__sync_fetch_and_add(&session->versions[1], 1);
	if (thread->call_kind == FL_KIND_BRK) {
		search_area(thread, session, result - 1);
		return 0;
	}
	if (!search_area(thread, session, result)) {
		thread->area.start = result;
		thread->area.end = result + thread->call.extent;
		thread->area.object = is_file ? FL_AREA_UNNAMED_FILE : FL_AREA_ANONYMOUS;
		/* Outdated from the start, so that the first fault tries again. */
		thread->area.version = area_version(session, &thread->area) - 1;
		fl_remember_area(thread);
	}
	thread->call.region = area_region(thread);
	return 0;
}

SEC("raw_tp/sys_exit")
int fl_call_end(struct raw_context *context)
{
	struct fl_thread *thread = live(bpf_get_current_task());
	__u64 result = context->args[1], populated, since_ns, charged_ns, kind;
	bool failed = result >= (__u64)-MAX_ERRNO, populating;
	struct fl_session *session;
	struct task_struct *task;
	struct moment at;

	if (!thread)
		return 0;
	/* A fault that ended in EFAULT. */
	if (thread->fault.since_ns)
		fl_close_fault(thread, FL_EVENT_FAILED);
	task = bpf_get_current_task_btf();
	populated = unseen_faults(thread, task->min_flt, task->maj_flt);
	thread->populated += populated;
	session = element(&fl_sessions, thread->session);
	since_ns = thread->call.since_ns;
	kind = thread->call_kind;
	if (!session || !since_ns || kind >= FL_KIND_FAULT)
		return 0;
	if (!failed && (kind == FL_KIND_MMAP || kind == FL_KIND_MREMAP)) {
		thread->call.address = result;
		fl_learn_mapping(thread, result);
	} else if (kind == FL_KIND_BRK) {
		fl_learn_mapping(thread, result);
	}
	populating = populated && is_mapping_call(kind) && thread->activity != FL_ACTIVITY_POPULATE;
	if (populating)
		thread->call.row = fault_row(thread->call.region);
	at = read_clock(thread);
	charged_ns = close_bracket(thread, &thread->call, at, &session->call_cost);
	thread->calls[kind].count++;
	thread->calls[kind].ns += at.now_ns - since_ns;
	if (kind == FL_KIND_READ && !failed)
		thread->calls[FL_KIND_READ].bytes += result;
	if (!is_mapping_call(kind))
		return 0;
	thread->calls[kind].bytes += thread->call.extent;
	if (populating && session->by_mapping && in_area(&thread->area, thread->call.address))
		fl_charge_mapping(thread, 0, charged_ns);
	if (wanted(session, kind))
		publish_bracket(thread, &thread->call, kind, failed ? FL_EVENT_FAILED : 0, since_ns, at.now_ns);
	return 0;
}

SEC("raw_tp/signal_deliver")
int fl_signal(struct raw_context *context)
{
	struct fl_thread *thread = live(bpf_get_current_task());

	if (!thread)
		return 0;
	/* A fault that ends in a signal never completes. */
	fl_close_fault(thread, FL_EVENT_FAILED);
	/* Every fatal signal that dumps no core arrives as this one. The teardown follows. */
	if ((int)context->args[0] == SIGKILL)
		enter_kernel(thread, FL_ROW_MUNMAP);
	return 0;
}
