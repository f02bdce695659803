/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Single events, for those who read them one by one.
 *
 * Each reader has its own filter and ring, so a slow one loses only its own events. Readers poll: waking them would
 * cost the measured thread an interrupt.
 */
#pragma once

#include "state.h"

struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	/* Only a pattern. It is a whole number of pages on every architecture. */
	__uint(max_entries, 65536);
};

/* By session * FL_MAX_READERS + reader. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, FL_MAX_SESSIONS * FL_MAX_READERS);
	__type(key, __u32);
	__array(values, struct ring);
} fl_rings SEC(".maps");

static __always_inline bool wanted(const struct fl_session *session, __u32 kind)
{
	__u64 kinds = 0;

#pragma unroll
	for (int index = 0; index < FL_MAX_READERS; index++)
		kinds |= session->readers[index].kinds;
	return kinds >> kind & 1;
}

/* A global function, so that the verifier checks it once and not on every path that leads here. */
__noinline int fl_publish(struct fl_event *event, __u32 session_index)
{
	struct fl_session *session = element(&fl_sessions, session_index);

	if (!event || !session)
		return 0;
#pragma unroll
	for (int index = 0; index < FL_MAX_READERS; index++) {
		struct fl_reader *reader = &session->readers[index];
		void *ring;

		if (!(reader->kinds >> event->kind & 1) || event->duration_ns < reader->least_ns)
			continue;
		ring = element(&fl_rings, session_index * FL_MAX_READERS + index);
		if (!ring)
			continue;
		__sync_fetch_and_add(&reader->produced, event->count);
		if (bpf_ringbuf_output(ring, event, sizeof(*event), BPF_RB_NO_WAKEUP))
			__sync_fetch_and_add(&reader->dropped, event->count);
	}
	return 0;
}

/* Untimed faults on consecutive pages go into the ring as one record, up to this many. */
#define LONGEST_RUN 32

static __always_inline bool continues_run(const struct fl_thread *thread, __u64 address)
{
	struct fl_control *control = element(&fl_control, 0);

	return control && thread->run.count - 1 < LONGEST_RUN - 1 &&
	       address >> control->page_bits == (thread->run.address >> control->page_bits) + thread->run.count;
}

static __always_inline void end_run(struct fl_thread *thread)
{
	if (!thread->run.count)
		return;
	fl_publish(&thread->run, thread->session);
	thread->run.count = 0;
	charge(thread, FL_ROW_PROBE, thread->publish_ns);
}

/* Publishes the fault or call that has just closed. Calibration does not cover this work, so it is timed if they were. */
__noinline int fl_publish_bracket(struct fl_thread *thread, __u64 kind, __u64 flags, __u64 fault_kind, __u64 duration_ns)
{
	const struct fl_bracket *bracket;
	__u64 before_ns, took_ns;

	if (!thread)
		return 0;
	end_run(thread);
	bracket = kind == FL_KIND_FAULT ? &thread->fault : &thread->call;
	thread->run = (struct fl_event){
		.start_ns = bracket->since_ns,
		.virtual_ns = bracket->stamp_ns,
		.duration_ns = duration_ns,
		.address = bracket->address,
		.extent = bracket->extent,
		.stalled_ns = { bracket->stalled_ns[0], bracket->stalled_ns[1] },
		.released_bytes = kind == FL_KIND_FAULT ? 0 : thread->released_bytes,
		.count = 1,
		.pid = thread->pid,
		.tid = thread->tid,
		.detail = kind == FL_KIND_FAULT ? bracket->pages : thread->call_detail,
		.kind = kind,
		.region = bracket->region,
		.flags = flags,
		.fault_kind = fault_kind,
	};
	if (flags & FL_EVENT_ESTIMATED)
		return 0;
	before_ns = read_clock(thread).raw_ns;
	fl_publish(&thread->run, thread->session);
	thread->run.count = 0;
	took_ns = positive(read_clock(thread).raw_ns - before_ns);
	charge(thread, FL_ROW_PROBE, took_ns);
	/* A running mean, which an interrupt hardly moves. */
	thread->publish_ns = (thread->publish_ns * 15 + lesser(took_ns, 2 * thread->publish_ns + 1000)) / 16;
	return 0;
}

static __always_inline void publish_fault(struct fl_thread *thread, __u64 flags, __u64 kind, __u64 duration_ns)
{
	struct fl_event *run = &thread->run;

	if (flags == FL_EVENT_ESTIMATED && run->flags == flags && run->fault_kind == kind && run->detail == thread->fault.pages &&
	    run->region == thread->fault.region && !(run->stalled_ns[0] | run->stalled_ns[1] | thread->fault_stall_ns) &&
	    continues_run(thread, thread->fault.address))
		run->count++;
	else
		fl_publish_bracket(thread, FL_KIND_FAULT, flags, kind, duration_ns);
}
