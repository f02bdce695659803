/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The code that is to blame for a cost.
 *
 * Hooks: none of its own; whichever finds a cost calls fl_blame().
 * Gives: a sample of stacks for each fl_blame, drawn in proportion to the cost. Its rate grows only with the logarithm
 * of the load, so it is always on.
 */
#pragma once

#include "sites.h"
#include "spells.h"

enum {
	/* In each window, one stack stands for this much at first, and for twice as much after every few. */
	LEAST_CULPRIT_NS = 250000,
	CULPRITS_TO_DOUBLE = 4,
	/* What stands in for a cost that is not timed. */
	PAGE_NS = 2000,
};

/* Blames the running thread's present user stack. `call` is an fl_kind, and `bytes` the size of what it does. */
__noinline int fl_blame(struct fl_thread *thread, __u64 blame, __u64 ns, __u64 call, __u64 bytes)
{
	struct fl_sites *sites = thread ? element(&fl_sites, thread->session) : NULL;
	struct site_with_stack *record;
	struct fl_site_class *class;
	__u64 registers, draw, least_ns;
	struct moment at;
	void *ring;

	if (!sites || !sites->are_culprits_read || blame >= FL_BLAMES)
		return 0;
	draw = bpf_get_prandom_u32() & 0xffff;
	/* Most end here, with no clock read. */
	if (ns <= LEAST_CULPRIT_NS * draw >> 16)
		return 0;
	at = read_clock(thread);
	class = &sites->culprits[blame];
	if (class->window != at.now_ns >> WINDOW_BITS) {
		class->window = at.now_ns >> WINDOW_BITS;
		class->calls = 0;
	}
	least_ns = (__u64)LEAST_CULPRIT_NS << lesser(class->calls / CULPRITS_TO_DOUBLE, 24);
	if (ns <= least_ns * draw >> 16)
		return 0;
	class->calls++;
	ring = element(&fl_site_rings, FL_MAX_SESSIONS + thread->session);
	record = ring ? bpf_ringbuf_reserve(ring, sizeof(*record), 0) : NULL;
	if (!record)
		return 0;
	registers = bpf_task_pt_regs(bpf_get_current_task_btf());
	record->call = (struct fl_site_call){
		.start_ns = at.now_ns - ns - positive(least_ns - ns),
		.end_ns = at.now_ns,
		.bytes = bytes,
		.pid = thread->pid,
		.kind = call,
		.effect = FL_EFFECT_BLAME + blame,
	};
	take_stack(thread, record, registers);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	charge(thread, FL_ROW_PROBE, positive(read_clock(thread).raw_ns - at.raw_ns));
	return 0;
}
