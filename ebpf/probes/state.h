/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The maps, and the clock that every hook reads.
 *
 * User space maps the arrays and reads them with no system call. That is not only faster: while a map's system call
 * is preempted, the kernel skips the fault programs on that CPU.
 */
#pragma once

#include "kernel.h"

#define SHARED_ARRAY(name, record, entries)        \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__uint(max_entries, entries);      \
		__type(key, __u32);                \
		__type(value, record);             \
	} name SEC(".maps")

SHARED_ARRAY(fl_control, struct fl_control, 1);
SHARED_ARRAY(fl_sessions, struct fl_session, FL_MAX_SESSIONS);
SHARED_ARRAY(fl_threads, struct fl_thread, FL_MAX_THREADS);
SHARED_ARRAY(fl_cpus, struct fl_cpu, FL_MAX_CPUS);
SHARED_ARRAY(fl_ranges, struct fl_ranges, 2);

/* The slot of each enrolled task, by the address of its task_struct. No hook records a task that is not here. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, FL_MAX_THREADS);
	__type(key, __u64);
	__type(value, __u32);
} fl_tasks SEC(".maps");

/* In front of fl_tasks, by a hash of the address. The kernel inlines an array's look-up, and not a hash map's. */
#define HINT_BITS 14
struct hint {
	/* How many enrolled tasks have this hash, and the slot of the latest. */
	__u32 tasks;
	__u32 slot;
};
SHARED_ARRAY(fl_hints, struct hint, 1 << HINT_BITS);

#define FRESH(field) (*(volatile typeof(field) *)&(field))

static __always_inline void *element(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

#define GOLDEN_RATIO 0x9e3779b97f4a7c15ull

static __always_inline __u32 hash_address(__u64 address, int bits)
{
	return address * GOLDEN_RATIO >> (64 - bits);
}

static __always_inline struct fl_thread *enrolled(__u64 task)
{
	struct hint *hint = element(&fl_hints, hash_address(task, HINT_BITS));
	struct fl_thread *thread;
	__u32 *slot;

	if (!hint || !hint->tasks)
		return NULL;
	thread = element(&fl_threads, hint->slot);
	if (thread && thread->task == task && thread->state == FL_STATE_LIVE)
		return thread;
	slot = bpf_map_lookup_elem(&fl_tasks, &task);
	return slot ? bpf_map_lookup_elem(&fl_threads, slot) : NULL;
}

static __always_inline struct fl_thread *live(__u64 task)
{
	struct fl_thread *thread = enrolled(task);

	return thread && thread->state == FL_STATE_LIVE ? thread : NULL;
}

static __always_inline __u64 positive(__u64 difference)
{
	return difference & ~((__s64)difference >> 63);
}

static __always_inline __u64 lesser(__u64 one, __u64 other)
{
	return one - positive(one - other);
}

#define COUNT_ON_CPU(field, amount)                                                 \
	do {                                                                        \
		struct fl_cpu *cpu = element(&fl_cpus, bpf_get_smp_processor_id()); \
		if (cpu)                                                            \
			cpu->field += (amount);                                     \
	} while (0)

/* Stops the thread's virtual clock for `ns`, which go to a row. In a gap that clock stands still already. */
static __always_inline void charge(struct fl_thread *thread, __u64 row, __u64 ns)
{
	/* All ones in a gap. A branch here would multiply the verifier's work. */
	__u64 in_gap = (__s64)-thread->gaps.since_ns >> 63;

	asm volatile("" : "+r"(in_gap));
	if (row < FL_ROWS) {
		thread->spent_ns[row] += ns & ~in_gap;
		thread->gaps.spent_ns[row] += ns & in_gap;
	}
	thread->kernel_ns += ns & ~in_gap;
	if (__builtin_constant_p(row) && row == FL_ROW_PROBE)
		COUNT_ON_CPU(probe_ns, ns);
}

struct moment {
	__u64 now_ns;
	__u64 raw_ns;
};

/* The time, and the running thread's raw virtual time. A switch between the two readings would skew them. */
static __always_inline struct moment read_clock(struct fl_thread *thread)
{
	__u64 off_ns = FRESH(thread->off_ns);
	__u64 now_ns = bpf_ktime_get_ns();

	if (off_ns != FRESH(thread->off_ns)) {
		off_ns = FRESH(thread->off_ns);
		now_ns = bpf_ktime_get_ns();
	}
	return (struct moment){ now_ns, now_ns - thread->start_ns - off_ns - thread->kernel_ns };
}

/* The virtual time to put on an event. Calibrated costs can be too high, so it is kept from stepping back. */
static __always_inline __u64 stamp(struct fl_thread *thread, __u64 raw_ns)
{
	if (thread->fault.timing || thread->call.timing)
		return thread->last_stamp_ns;
	if (thread->activity == FL_ACTIVITY_IDLE || thread->activity == FL_ACTIVITY_TIER)
		raw_ns = thread->paused_at_ns;
	thread->last_stamp_ns += positive(raw_ns - thread->idle_ns - thread->tier_ns - thread->last_stamp_ns);
	return thread->last_stamp_ns;
}

static __always_inline void start_clock(struct fl_thread *thread, struct fl_bracket *bracket, struct moment at)
{
	bracket->stamp_ns = stamp(thread, at.raw_ns);
	bracket->raw_ns = at.raw_ns;
	bracket->since_ns = at.now_ns;
}

/* Unless `timing` is FL_UNTIMED, the bracket's clock must have been started. */
static __always_inline void open_bracket(struct fl_thread *thread, struct fl_bracket *bracket, __u64 timing)
{
	bracket->stalled_ns[FL_STALL_COMPACTION] = 0;
	bracket->stalled_ns[FL_STALL_RECLAIM] = 0;
	bracket->charged_ns = thread->off_ns + thread->kernel_ns;
	bracket->pages = 0;
	bracket->huge = 0;
	bracket->seen = 0;
	FRESH(bracket->timing) = timing;
}

/* A bracket's own time. Sleeps and inner faults have stopped the raw virtual clock, so the innermost wins. */
static __always_inline __u64 own_time(const struct fl_bracket *bracket, struct moment at)
{
	return positive(at.raw_ns - bracket->raw_ns);
}

/* What an event would have taken without the probes, if it took `own_ns` from hook to hook. */
static __always_inline __u64 bare_time(__u64 own_ns, const struct fl_cost *cost)
{
	return positive(own_ns + cost->outside_ns - cost->probe_ns);
}

/* Whether the kernel has counted the thread's open fault. An untimed one is over long before it is closed. */
static __always_inline bool fault_is_over(const struct fl_thread *thread, const struct task_struct *task)
{
	return task->min_flt + task->maj_flt - thread->rusage_base != thread->rusage_faults;
}

static __always_inline __u64 accounted_faults(const struct fl_thread *thread)
{
	return thread->faults[0] + thread->faults[1] + thread->faults[2] + thread->populated + thread->missed_faults;
}

/* Copies the kernel's own fault counts, and gives how many of those faults are not yet accounted for. */
static __always_inline __u64 unseen_faults(struct fl_thread *thread, __u64 minor, __u64 major)
{
	thread->rusage_faults = minor + major - thread->rusage_base;
	thread->major_faults = major - thread->major_base;
	return positive(thread->rusage_faults - accounted_faults(thread));
}

static __always_inline __u64 saved_register(__u64 registers, int index)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)registers + index);
	return value;
}

static __always_inline __u64 log2_floor(__u64 value)
{
	__u64 log = 0;

#pragma unroll
	for (__u64 step = 32; step; step /= 2) {
		/* `step` if any bit is set above it. A branch here would multiply the verifier's work. */
		__u64 shift = ((__s64)-(value >> step) >> 63) & step;

		asm volatile("" : "+r"(shift));
		value >>= shift;
		log |= shift;
	}
	return log;
}
