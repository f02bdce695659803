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
		__sync_fetch_and_add(&reader->produced, 1);
		if (bpf_ringbuf_output(ring, event, sizeof(*event), BPF_RB_NO_WAKEUP))
			__sync_fetch_and_add(&reader->dropped, 1);
	}
	return 0;
}

/* Publishes the fault or call that has just closed. Calibration does not cover this work, so it is timed if they were. */
__noinline int fl_publish_bracket(struct fl_thread *thread, __u64 kind, __u64 flags, __u64 fault_kind, __u64 duration_ns)
{
	const struct fl_bracket *bracket;
	struct fl_event event;
	__u64 before_ns = 0;

	if (!thread)
		return 0;
	if (!(flags & FL_EVENT_ESTIMATED))
		before_ns = read_clock(thread).raw_ns;
	bracket = kind == FL_KIND_FAULT ? &thread->fault : &thread->call;
	event = (struct fl_event){
		.start_ns = bracket->since_ns,
		.virtual_ns = bracket->stamp_ns,
		.duration_ns = duration_ns,
		.address = bracket->address,
		.extent = bracket->extent,
		.stalled_ns = { bracket->stalled_ns[0], bracket->stalled_ns[1] },
		.released_bytes = kind == FL_KIND_FAULT ? 0 : thread->released_bytes,
		.pid = thread->pid,
		.tid = thread->tid,
		.detail = thread->call_detail,
		.kind = kind,
		.region = bracket->region,
		.flags = flags,
		.fault_kind = fault_kind,
	};
	fl_publish(&event, thread->session);
	if (!(flags & FL_EVENT_ESTIMATED)) {
		__u64 took_ns = positive(read_clock(thread).raw_ns - before_ns);

		charge(thread, FL_ROW_PROBE, took_ns);
		/* A running mean, which an interrupt hardly moves. */
		thread->publish_ns = (thread->publish_ns * 15 + lesser(took_ns, 2 * thread->publish_ns + 1000)) / 16;
	} else {
		charge(thread, FL_ROW_PROBE, thread->publish_ns);
	}
	return 0;
}
