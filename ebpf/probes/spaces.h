/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * What each address space has given back, which tells a repeat from a first touch.
 *
 * Around each call that may give memory back, the kernel's own count of the resident pages is read. What it lacks of
 * its highest value is the credit: pages that the process could have kept. New pages are repeats for as long as the
 * credit lasts, at whatever address. A read of the zero page uses none of it, so those have a count of their own: one
 * for each page that was given back.
 */
#pragma once

#include "state.h"

#define SPACE_BITS 14
#define SPACE_TRIES 16
/* After MADV_FREE the kernel takes pages with no call, so the count is read again after so many first touches. */
#define LAZY_FAULTS 16

/* Private memory and shared memory cannot stand in for each other. */
enum { POOL_PRIVATE, POOL_SHARED, POOLS };

struct space {
	__u64 mm;
	__u64 threads;
	__u64 peak_pages[POOLS];
	__s64 credit_pages[POOLS];
	__s64 credit_reads;
	__u64 has_shared;
	/* Zero until MADV_FREE is called; then it counts first touches. */
	__u64 lazy;
	/* The threads that wait for its lock, and when a wait last ended. */
	__u64 waiters;
	__u64 last_wait_ns;
};
SHARED_ARRAY(fl_spaces, struct space, 1 << SPACE_BITS);

/* Only there for its addresses. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} fl_per_cpu SEC(".maps");

static __always_inline bool has_old_counters(void)
{
	return bpf_core_type_exists(struct mm_rss_stat);
}

static __always_inline bool has_per_cpu_counters(void)
{
	return bpf_core_field_exists(((struct mm_struct *)0)->rss_stat[0].counters);
}

/*
 * Run by user space, once. It finds where each CPU's own data lies, from the copies of a per-CPU map: that needs no
 * kernel symbol. The result says whether resident pages can be counted on this kernel.
 */
SEC("raw_tp")
int fl_find_cpus(void)
{
	__u64 elements = __builtin_preserve_field_info(((struct bpf_array *)0)->value, BPF_FIELD_BYTE_OFFSET);
	struct fl_control *control = element(&fl_control, 0);
	__u64 first = 0;
	__u32 key = 0;

	if (!control)
		return false;
	FRESH(control->scratch) = (__u64)&fl_per_cpu;
	bpf_probe_read_kernel(&first, sizeof(first), (void *)(FRESH(control->scratch) + elements));
	for (__u32 cpu = 0; cpu < FL_MAX_CPUS; cpu++) {
		void *copy = bpf_map_lookup_percpu_elem(&fl_per_cpu, &key, cpu);

		if (!copy)
			break;
		FRESH(control->scratch) = (__u64)copy;
		control->cpu_offsets[cpu] = FRESH(control->scratch) - first;
		control->cpus = cpu + 1;
	}
	return first && (has_old_counters() || has_per_cpu_counters());
}

struct counter_sum {
	__u64 counters;
	int sum;
};

static long add_part(__u32 cpu, struct counter_sum *counter)
{
	struct fl_control *control = element(&fl_control, 0);
	int part = 0;

	if (!control)
		return 1;
	bpf_probe_read_kernel(&part, sizeof(part), (void *)(counter->counters + control->cpu_offsets[cpu % FL_MAX_CPUS]));
	counter->sum += part;
	return 0;
}

/* The parts of a per-CPU counter that the CPUs have not added to it yet. The verifier would walk a plain loop in full. */
__noinline int fl_uncounted(__u64 counters)
{
	struct fl_control *control = element(&fl_control, 0);
	struct counter_sum counter = { counters, 0 };

	if (control)
		bpf_loop(control->cpus, add_part, &counter, 0);
	return counter.sum;
}

/*
 * One of the running process's counts of pages. A CPU may add its part meanwhile, which `errs_high` then counts twice
 * and otherwise not at all.
 */
static __always_inline __u64 pages_of(int member, bool errs_high)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_struct___before_6_2 *old_task = (void *)task;
	struct mm_struct *mm = task->mm;
	__s64 pages = 0;

	if (has_old_counters()) {
		struct mm_struct___before_6_2 *old_mm = (void *)mm;
		int kept_back = 0;

		bpf_probe_read_kernel(&pages, sizeof(pages), (__s64 *)&old_mm->rss_stat.count + member);
		if (bpf_core_field_exists(old_task->rss_stat))
			bpf_probe_read_kernel(&kept_back, sizeof(kept_back), (int *)&old_task->rss_stat.count + member);
		pages += kept_back;
	} else if (has_per_cpu_counters()) {
		struct percpu_counter *counter = (void *)&mm->rss_stat + member * bpf_core_type_size(struct percpu_counter);
		__s64 before = counter->count;

		pages = fl_uncounted((__u64)BPF_CORE_READ(counter, counters));
		pages += errs_high ? FRESH(counter->count) : before;
	}
	return positive(pages);
}

/* The anonymous pages that a fork has just given `child`. MADV_DONTFORK keeps others from it. */
static __always_inline __u64 forked_pages(struct task_struct *child)
{
	struct mm_struct *mm = BPF_CORE_READ(child, mm);
	struct percpu_counter *counter;
	__s64 pages = 0;

	if (has_old_counters()) {
		struct mm_struct___before_6_2 *old_mm = (void *)mm;

		bpf_probe_read_kernel(&pages, sizeof(pages), (__s64 *)&old_mm->rss_stat.count + MM_ANONPAGES);
	} else if (has_per_cpu_counters()) {
		counter = (void *)&mm->rss_stat + MM_ANONPAGES * bpf_core_type_size(struct percpu_counter);
		pages = BPF_CORE_READ(counter, count) + fl_uncounted((__u64)BPF_CORE_READ(counter, counters));
	}
	return positive(pages);
}

/* A page that is swapped out has not been given back. */
static __always_inline __u64 private_pages(bool errs_high)
{
	return pages_of(MM_ANONPAGES, errs_high) + pages_of(MM_SWAPENTS, errs_high);
}

static __always_inline __u64 shared_pages(bool errs_high)
{
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	__u64 hugetlb = bpf_core_field_exists(mm->hugetlb_usage) ? BPF_CORE_READ(mm, hugetlb_usage.counter) : 0;

	return hugetlb + pages_of(MM_SHMEMPAGES, errs_high);
}

/*
 * The running process's swapped pages as this CPU alone sees them, above the CPU's number. That is cheap to read, and
 * still falls when this thread takes a page back from swap.
 */
static __always_inline __u64 swap_mark(void)
{
	struct fl_control *control = element(&fl_control, 0);
	struct percpu_counter *counter;
	__u32 cpu = bpf_get_smp_processor_id() % FL_MAX_CPUS;
	int part = 0;

	if (!control || !has_per_cpu_counters())
		return pages_of(MM_SWAPENTS, false) * FL_MAX_CPUS;
	counter = (void *)&bpf_get_current_task_btf()->mm->rss_stat + MM_SWAPENTS * bpf_core_type_size(struct percpu_counter);
	bpf_probe_read_kernel(&part, sizeof(part), (void *)BPF_CORE_READ(counter, counters) + control->cpu_offsets[cpu]);
	return (counter->count + part) * FL_MAX_CPUS + cpu;
}

/* Whether the running thread's fault has taken a page back from swap. */
__noinline int fl_has_swapped_in(struct fl_thread *thread)
{
	__s64 fall = thread ? thread->swap_mark - swap_mark() : 0;

	return fall > 0 && (__u64)fall % FL_MAX_CPUS == 0;
}

static __always_inline struct space *space_of(const struct fl_thread *thread)
{
	return element(&fl_spaces, thread->space - 1);
}

/* The pages that the thread's process could have kept. */
static __always_inline __u64 credit_of(const struct fl_thread *thread)
{
	struct space *space = space_of(thread);

	return space ? positive(space->credit_pages[POOL_PRIVATE]) + positive(space->credit_pages[POOL_SHARED]) : 0;
}

static __always_inline void note_pages(struct space *space, int pool, __u64 pages, bool is_after, bool sees_all)
{
	if (is_after)
		space->credit_pages[pool] = positive(space->peak_pages[pool] - pages);
	else if (sees_all)
		space->peak_pages[pool] += positive(pages - space->peak_pages[pool]);
	else /* What threads that are not measured have given back meanwhile is no credit. */
		space->peak_pages[pool] = pages + positive(space->credit_pages[pool]);
}

/* For the running thread, before and after it may have given memory back. Neither reading errs towards a credit. */
__noinline int fl_count_pages(struct fl_thread *thread, __u64 is_after)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct space *space = thread ? space_of(thread) : NULL;
	__u64 credit;

	if (!session || !space)
		return 0;
	credit = positive(space->credit_pages[POOL_PRIVATE]);
	note_pages(space, POOL_PRIVATE, private_pages(is_after), is_after, session->foreign);
	space->credit_reads = lesser(positive(space->credit_reads), credit) + positive(space->credit_pages[POOL_PRIVATE] - credit);
	if (space->has_shared)
		note_pages(space, POOL_SHARED, shared_pages(is_after), is_after, session->foreign);
	return 0;
}

/* Takes new pages from the credit, and gives how many of them it covered. For the zero page it gives 0 or 1. */
static __always_inline __u64 take_credit(struct fl_thread *thread, __u32 backing, __u64 pages)
{
	struct space *space = space_of(thread);
	__s64 *credit;
	__u64 covered;

	if (!space)
		return 0;
	credit = &space->credit_pages[POOL_PRIVATE];
	if (backing == FL_BACKING_SHARED || backing == FL_BACKING_HUGETLB) {
		credit = &space->credit_pages[POOL_SHARED];
		if (!space->has_shared)
			space->has_shared = true;
	}
	if (*credit <= 0) {
		if (!space->lazy || ++space->lazy % LAZY_FAULTS)
			return 0;
		fl_count_pages(thread, true);
		return *credit > 0 ? pages : 0;
	}
	if (!pages) {
		credit = &space->credit_reads;
		pages = 1;
	}
	covered = lesser(pages, positive(*credit));
	__sync_fetch_and_add(credit, -covered);
	return covered;
}

static __always_inline void leave_space(struct fl_thread *thread)
{
	struct space *space = space_of(thread);

	thread->space = 0;
	if (space)
		__sync_fetch_and_add(&space->threads, -1);
}

static __always_inline void share_space(struct fl_thread *thread, __u64 number)
{
	struct space *space;

	thread->space = number;
	space = space_of(thread);
	if (space)
		__sync_fetch_and_add(&space->threads, 1);
}

/* Gives the thread the record of `mm`. One that `is_new` has none yet, though an ended one may have had its address. */
__noinline int fl_join_space(struct fl_thread *thread, __u64 mm, __u64 is_new)
{
	__u32 first = hash_address(mm, SPACE_BITS);

	if (!thread)
		return 0;
	for (__u32 tried = 0; !is_new && tried < SPACE_TRIES; tried++) {
		__u32 index = (first + tried) % (1 << SPACE_BITS);
		struct space *space = element(&fl_spaces, index);

		if (space && space->threads && space->mm == mm) {
			share_space(thread, index + 1);
			return 0;
		}
	}
	for (__u32 tried = 0; tried < SPACE_TRIES; tried++) {
		__u32 index = (first + tried) % (1 << SPACE_BITS);
		struct space *space = element(&fl_spaces, index);

		if (space && !__sync_val_compare_and_swap(&space->threads, 0, 1)) {
			*space = (struct space){ .mm = mm, .threads = 1 };
			thread->space = index + 1;
			return 0;
		}
	}
	return 0;
}
