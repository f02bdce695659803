/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The calls that map, grow or release a program's anonymous memory, each with the top of its stack.
 *
 * Hooks: none of its own; sys_exit calls fl_note_site().
 * Gives: an fl_site_call for every such call while a session's sites are read. User space unwinds the stacks.
 */
#pragma once

#include "python.h"

SHARED_ARRAY(fl_sites, struct fl_sites, FL_MAX_SESSIONS);

/* By session, and from FL_MAX_SESSIONS up for the sessions' culprits. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, 2 * FL_MAX_SESSIONS);
	__type(key, __u32);
	__array(values, struct ring);
} fl_site_rings SEC(".maps");

enum {
	PROT_WRITE = 2,
	/* In each window of 2^27 ns, the first 2 * 64 calls of a class all have their stacks taken. */
	WINDOW_BITS = 27,
	UNSAMPLED_CALLS = 64,
	/* The first few are rare, and their stacks may use all of the ring. */
	RARE_CALLS = 4,
	STACK_PAGE = 4096,
};

/* Words of `struct pt_regs`. On aarch64 the result has replaced the first argument, which is also kept in orig_x0. */
#if defined(FL_ARCH_x86_64)
enum { SITE_FIRST_ARG = REG_ARG0, SITE_SP = 19, SITE_FP = 4, SITE_LR = REG_IP };
#else
enum { SITE_FIRST_ARG = 34, SITE_SP = 31, SITE_FP = 29, SITE_LR = 30 };
#endif

struct site_with_stack {
	struct fl_site_call call;
	__u8 stack[FL_SITE_STACK_BYTES];
};

/* Fills in what the thread's last call did, and says whether that matters to sites. */
static __always_inline bool describe_site(struct fl_site_call *call, const struct fl_thread *thread, __u64 registers)
{
	__u64 detail = thread->call_detail;

	call->kind = thread->call_kind;
	call->address = thread->call.address;
	call->bytes = thread->call.extent;
	switch (thread->call_kind) {
	case FL_KIND_MMAP:
		call->effect = saved_register(registers, REG_ARG2) ? FL_EFFECT_MAP : FL_EFFECT_RESERVE;
		return true;
	case FL_KIND_MREMAP:
		call->old_address = saved_register(registers, SITE_FIRST_ARG);
		call->old_bytes = saved_register(registers, REG_ARG1);
		call->effect = FL_EFFECT_MAP;
		return true;
	case FL_KIND_BRK:
		call->effect = thread->released_bytes ? FL_EFFECT_UNMAP : FL_EFFECT_MAP;
		return call->bytes;
	case FL_KIND_MUNMAP:
		call->effect = FL_EFFECT_UNMAP;
		return true;
	case FL_KIND_MPROTECT:
		detail = saved_register(registers, REG_ARG2);
		call->effect = detail ? FL_EFFECT_COMMIT : FL_EFFECT_RESERVE;
		return !detail || detail & PROT_WRITE;
	case FL_KIND_MADVISE:
		call->effect = FL_EFFECT_PURGE;
		return detail == MADV_DONTNEED || detail == MADV_FREE || detail == MADV_REMOVE || detail == MADV_DONTNEED_LOCKED;
	default:
		return false;
	}
}

/* Counts a call, and says how many of about its size came before it in its window. */
static __always_inline __u64 count_call(struct fl_sites *sites, const struct fl_site_call *call)
{
	__u64 is_release = call->effect == FL_EFFECT_PURGE || call->effect == FL_EFFECT_UNMAP;
	__u64 index = (log2_floor(call->bytes) * 2 + is_release) % FL_SITE_CLASSES;
	struct fl_site_class *class = &sites->classes[index];

	if (class->window != call->end_ns >> WINDOW_BITS) {
		class->window = call->end_ns >> WINDOW_BITS;
		/* A storm's calls do not become rare by going on. */
		class->calls = class->calls > RARE_CALLS ? RARE_CALLS : 0;
	}
	/* A race between threads only changes a weight, and the weight is what the estimate uses. */
	return class->calls++;
}

/*
 * How many calls this one stands for, or 0 if it is passed over.
 *
 * The more like it there have been, the smaller its chance. A rare large call is so never passed over in a storm of
 * small ones. The draw is random, since counting would fall in step with the program's loop.
 */
static __always_inline __u32 draw_weight(__u64 earlier_calls)
{
	__u32 weight = earlier_calls / UNSAMPLED_CALLS;

	if (weight <= 1)
		return 1;
	return bpf_get_prandom_u32() % weight ? 0 : weight;
}

/* Copies the stack page by page, since it may end soon or have pages that were never touched. Those read as zeros. */
static __always_inline void copy_stack(struct site_with_stack *record, __u64 sp)
{
	__u64 main_top = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm, start_stack);
	__u64 page = sp & ~(STACK_PAGE - 1ull), copied = 0;

#pragma unroll
	for (__u64 offset = 0; offset < FL_SITE_STACK_BYTES; offset += STACK_PAGE) {
		if (sp <= main_top && page + offset > main_top)
			break;
		if (!bpf_probe_read_user(record->stack + offset, STACK_PAGE, (void *)(page + offset)))
			copied = offset + STACK_PAGE;
	}
	record->call.stack_start = sp - page;
	record->call.stack_end = copied;
}

static __always_inline void take_stack(struct fl_thread *thread, struct site_with_stack *record, __u64 registers)
{
	record->call.ip = saved_register(registers, REG_IP);
	record->call.sp = saved_register(registers, SITE_SP);
	record->call.fp = saved_register(registers, SITE_FP);
	record->call.lr = saved_register(registers, SITE_LR);
	copy_stack(record, record->call.sp);
	fl_note_python(thread, record->call.end_ns, false);
}

/* For a mapping call that has succeeded and been closed. Calibration does not cover a stack's copy, so it is timed. */
__noinline int fl_note_site(struct fl_thread *thread, __u64 registers, __u64 since_ns, __u64 populated)
{
	struct fl_site_call call = { .start_ns = since_ns, .populated = populated };
	struct site_with_stack *record = NULL;
	struct fl_sites *sites;
	__u64 earlier_calls;
	struct moment at;
	void *ring;

	if (!thread || thread->call.region == FL_REGION_FILE)
		return 0;
	sites = element(&fl_sites, thread->session);
	if (!sites || !sites->is_read)
		return 0;
	at = read_clock(thread);
	ring = element(&fl_site_rings, thread->session);
	if (!ring || !describe_site(&call, thread, registers))
		return 0;
	call.end_ns = at.now_ns;
	call.pid = thread->pid;
	earlier_calls = count_call(sites, &call);
	call.weight = draw_weight(earlier_calls);
	/* The last quarter of the ring is for rare calls, and for others without their stacks, which keep the ranges right. */
	if (earlier_calls < RARE_CALLS || (call.weight && bpf_ringbuf_query(ring, 0) < FL_SITE_RING_BYTES / 4 * 3))
		record = bpf_ringbuf_reserve(ring, sizeof(*record), 0);
	if (record) {
		record->call = call;
		take_stack(thread, record, registers);
		bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	} else if (bpf_ringbuf_output(ring, &call, sizeof(call), BPF_RB_NO_WAKEUP)) {
		__sync_fetch_and_add(&sites->lost, 1);
	}
	charge(thread, FL_ROW_PROBE, positive(read_clock(thread).raw_ns - at.raw_ns));
	return 0;
}

struct advised_ranges {
	struct fl_thread *thread;
	__u64 registers;
	__u64 left_bytes;
};

static long note_advised_range(__u32 index, struct advised_ranges *ranges)
{
	struct fl_thread *thread = ranges->thread;
	__u64 range[2];

	if (!ranges->left_bytes ||
	    bpf_probe_read_user(range, sizeof(range), (void *)saved_register(ranges->registers, REG_ARG1) + index * sizeof(range)))
		return 1;
	thread->call.address = range[0];
	thread->call.extent = lesser(range[1], ranges->left_bytes);
	ranges->left_bytes -= thread->call.extent;
	fl_note_site(thread, ranges->registers, thread->call.since_ns, 0);
	return 0;
}

/* For sites, each range of a process_madvise that has been closed is a call of its own. */
__noinline int fl_note_advised_ranges(struct fl_thread *thread, __u64 registers)
{
	struct fl_sites *sites = thread ? element(&fl_sites, thread->session) : NULL;

	if (sites && sites->is_read)
		bpf_loop(MOST_IOVECS, note_advised_range, &(struct advised_ranges){ thread, registers, thread->call.extent }, 0);
	return 0;
}
