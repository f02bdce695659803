/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The kind of a fault.
 *
 * Hook: mm_page_alloc.
 * Gives: count, pages and time for each kind.
 *
 * The kernel does not say what it did about a fault, but the page that it allocates shows it: none, a cleared one, one
 * to copy into, or a huge one.
 */
#pragma once

#include "culprits.h"
#include "files.h"
#include "spaces.h"
#include "spells.h"

SEC("raw_tp/mm_page_alloc")
int fl_allocation(struct raw_context *context)
{
	__u64 order = context->args[1] & 31, flags = context->args[2];
	struct fl_thread *thread;

	/* Only user memory and the page cache are movable. */
	if (!context->args[0] || !(flags & GFP_MOVABLE))
		return 0;
	thread = hooked(live(bpf_get_current_task()));
	if (!thread)
		return 0;
	if (!thread->fault.timing || (thread->call.timing && fault_is_over(thread, bpf_get_current_task_btf()))) {
		thread->call.pages += 1ull << order;
		thread->call.huge += order > 0;
		return 0;
	}
	/* The last one counts: a huge page that its cgroup refuses is followed by a small one. */
	thread->fault.pages = 1ull << order;
	thread->fault.huge = order > 0;
	/* Read-ahead and NUMA migration, which do not clear their pages either, can do without them. */
	if (!order && !(flags & (GFP_ZERO | GFP_NOWARN)))
		thread->fault.seen |= FL_SEEN_UNCLEARED;
	return 0;
}

/* Whether the page was mapped before the fault. Only x86 tells; elsewhere a copy is the one sign of it. */
static __always_inline bool was_present(const struct fl_bracket *fault)
{
#ifdef FL_ARCH_x86_64
	return fault->seen & FL_SEEN_PRESENT;
#else
	return fault->seen & FL_SEEN_UNCLEARED;
#endif
}

/* Whether the fault is known to be a read of a page that was not mapped. Only x86 tells. */
static __always_inline bool is_first_read(const struct fl_bracket *fault __attribute__((unused)))
{
#ifdef FL_ARCH_x86_64
	return !(fault->seen & (FL_SEEN_PRESENT | FL_SEEN_WRITE));
#else
	return false;
#endif
}

static __always_inline bool gets_numa_hints(const struct fl_thread *thread)
{
	struct task_struct *task = (struct task_struct *)thread->task;

	return bpf_core_field_exists(task->numa_faults) && BPF_CORE_READ(task, numa_faults);
}

/* The kind of the thread's completed fault, with FL_FAULT_FIRST_TOUCH for a repeat too. It corrects `pages` and `huge`. */
static __always_inline int cause(struct fl_thread *thread, __u64 is_major)
{
	struct fl_bracket *fault = &thread->fault;
	__u64 pages = fault->pages, huge = fault->huge;
	bool is_copy = fault->seen & FL_SEEN_UNCLEARED && !is_major;

	fault->pages = 0;
	fault->huge = 0;
	switch (fault->backing) {
	case FL_BACKING_SHARED_FILE:
		if (thread->area.pages && !pages && !is_major)
			fault->seen |= FL_SEEN_WARM;
		return FL_FAULT_FILE;
	case FL_BACKING_PRIVATE_FILE:
		return is_copy ? FL_FAULT_COPY : FL_FAULT_FILE;
	case FL_BACKING_UNKNOWN:
		if (is_copy)
			return FL_FAULT_COPY;
		if (is_major || (!pages && !was_present(fault)))
			return FL_FAULT_FILE;
		break;
	case FL_BACKING_HUGETLB:
		/* These pages come from a pool, with no allocation to see. */
		if (was_present(fault))
			return FL_FAULT_REMAP;
		pages = thread->area.pages;
		huge = 1;
		break;
	case FL_BACKING_SHARED:
		/* The page may exist already, through another mapping. */
		if (!pages && !was_present(fault) && !is_major) {
			fault->seen |= FL_SEEN_WARM;
			pages = 1;
		}
		break;
	default:
		if (is_copy && was_present(fault))
			return FL_FAULT_COPY;
		/* A page that the swap cache still has is mapped or copied with no wait. */
		if ((is_copy || !pages) && !was_present(fault) && fl_has_swapped_in(thread))
			return FL_FAULT_REMAP;
	}
	/* What is left with no page is a read, which maps the zero page. */
	if (is_major || (!pages && (!is_first_read(fault) || gets_numa_hints(thread))))
		return FL_FAULT_REMAP;
	fault->pages = pages;
	fault->huge = huge;
	return FL_FAULT_FIRST_TOUCH;
}

static __always_inline void count_kind(struct fl_thread *thread, __u64 kind, __u64 count, __u64 pages, __u64 ns)
{
	if (kind >= FL_FAULT_KINDS)
		return;
	thread->kinds[kind].count += count;
	thread->kinds[kind].bytes += pages;
	thread->kinds[kind].ns += ns;
}

/* What the running thread's fault, which has just been counted and charged, says about its cause. */
__noinline int fl_explain_fault(struct fl_thread *thread, __u64 kind, __u64 is_major)
{
	__u64 blame, ns;

	if (!thread)
		return 0;
	ns = thread->fault_ns;
	if (thread->fault.seen & FL_SEEN_WARM && kind != FL_FAULT_REPEAT) {
		count_kind(thread, FL_FAULT_SHARED, 1, 0, ns);
		blame = FL_BLAME_SHARED;
	} else if (kind == FL_FAULT_FILE || is_major) {
		__u64 object = thread->fault.backing == FL_BACKING_UNKNOWN || !thread->area.object ? FL_AREA_UNNAMED_FILE :
												     thread->area.object;

		fl_count_file(thread, kind == FL_FAULT_FILE ? object : FL_AREA_ANONYMOUS, is_major);
		ns += positive(time_asleep(thread) - thread->fault_asleep_ns);
		blame = FL_BLAME_FILE;
	} else if (kind == FL_FAULT_COPY) {
		blame = thread->fault.backing == FL_BACKING_PRIVATE_FILE ? FL_BLAME_FILE_COPY : FL_BLAME_COPY;
	} else if (kind == FL_FAULT_REMAP) {
		return 0;
	} else if (!thread->fault.pages) {
		count_kind(thread, FL_FAULT_ZERO_PAGE, 1, 0, ns);
		blame = FL_BLAME_ZERO_PAGE;
	} else {
		if (was_present(&thread->fault))
			count_kind(thread, FL_FAULT_AFTER_READ, 1, 0, ns);
		blame = kind == FL_FAULT_REPEAT ? FL_BLAME_REPEAT : FL_BLAME_FIRST_TOUCH;
		ns = thread->fault.pages * PAGE_NS;
	}
	return fl_blame(thread, blame, ns, FL_KIND_FAULT, 0);
}

/* Counts the faults that the running thread's call took without events, and their time. */
__noinline int fl_count_populated(struct fl_thread *thread, __u64 count, __u64 ns)
{
	__u64 pages, covered, repeats, repeat_ns, huge;
	__u32 backing;

	if (!thread || !count)
		return 0;
	backing = thread->call.backing;
	pages = thread->call.pages;
	huge = lesser(thread->call.huge, count);
	if (backing == FL_BACKING_PRIVATE_FILE || backing == FL_BACKING_SHARED_FILE) {
		count_kind(thread, FL_FAULT_FILE, count, 0, ns);
		return 0;
	}
	if (backing == FL_BACKING_HUGETLB) {
		pages = count * thread->area.pages;
		huge = count;
	} else if (backing == FL_BACKING_UNKNOWN || !pages) {
		/* Its allocations may have been for the page cache. */
		pages = count;
		huge = 0;
	}
	covered = take_credit(thread, backing, pages);
	repeats = (count * covered + pages / 2) / pages;
	repeat_ns = ns / count * repeats;
	count_kind(thread, FL_FAULT_REPEAT, repeats, covered, repeat_ns);
	count_kind(thread, FL_FAULT_FIRST_TOUCH, count - repeats, pages - covered, ns - repeat_ns);
	count_kind(thread, FL_FAULT_HUGE, huge, 0, huge ? ns : 0);
	fl_blame(thread, 2 * covered > pages ? FL_BLAME_REPEAT : FL_BLAME_FIRST_TOUCH, pages * PAGE_NS, thread->call_kind, 0);
	return 0;
}

/* Counts faults that no hook saw begin. Inside a call they were populated; elsewhere the probes have missed them. */
__noinline int fl_count_unseen(struct fl_thread *thread, __u64 count)
{
	if (!thread)
		return 0;
	if (!thread->call.timing) {
		thread->missed_faults += count;
		return 0;
	}
	thread->populated += count;
	fl_count_populated(thread, count, 0);
	thread->call.pages = 0;
	thread->call.huge = 0;
	return 0;
}
