/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * System calls and signals.
 *
 * Hooks: sys_enter, sys_exit, signal_deliver.
 * Gives: the rows mmap, munmap, madvise and kernel_other; count, bytes and time for each call; the faults that calls
 * take without events; call events; count and time of signals.
 */
#pragma once

#include "faults.h"
#include "locks.h"

/* Whether a 32-bit call can map memory or give it back. */
static __always_inline bool is_32_bit_mapping_call(__u64 number)
{
	return number == NR32_BRK || number == NR32_OLD_MMAP || number == NR32_MUNMAP || number == NR32_IPC ||
	       number == NR32_MREMAP || number == NR32_MMAP2 || number == NR32_MADVISE || number == NR32_SHMAT ||
	       number == NR32_SHMDT;
}

/* Whether the call is about a range of addresses. */
static __always_inline bool is_mapping_call(__u32 kind)
{
	return kind != FL_KIND_READ && kind <= FL_KIND_MPROTECT;
}

static __always_inline __u32 call_row(const struct fl_thread *thread, __u32 kind)
{
	if (!is_mapping_call(kind) || kind == FL_KIND_MPROTECT) {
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

/* Opens a bracket that is no system call: the rest of an exec, an exit or a worker's life. A timed one goes on. */
__noinline int fl_enter_kernel(struct fl_thread *thread, __u32 row)
{
	if (!hooked(thread) || thread->call.timing >= FL_TIMED)
		return 0;
	thread->call_kind = FL_KIND_OTHER_CALL;
	thread->call.row = row;
	thread->call.backing = FL_BACKING_UNKNOWN;
	start_clock(thread, &thread->call, read_clock(thread));
	open_bracket(thread, &thread->call, FL_TIMED);
	return 0;
}

static __always_inline void may_release(struct fl_thread *thread)
{
	thread->call.seen |= FL_SEEN_RELEASE;
	fl_count_pages(thread, false);
}

/* Whether a mapping call can give memory back, once it has been described. */
static __always_inline bool can_release(const struct fl_thread *thread, __u32 kind, __u64 first_argument)
{
	const __u64 releasing = 1 << MADV_DONTNEED | 1 << MADV_FREE | 1 << MADV_REMOVE | 1 << MADV_PAGEOUT |
				1 << MADV_DONTNEED_LOCKED;

	switch (kind) {
	case FL_KIND_MMAP:
		return thread->call_detail & MAP_FIXED;
	case FL_KIND_MADVISE:
		return thread->call_detail < 64 && releasing >> thread->call_detail & 1;
	case FL_KIND_BRK:
		return first_argument && first_argument < thread->call.address;
	default:
		return kind == FL_KIND_MUNMAP || thread->released_bytes;
	}
}

__noinline int fl_describe_call(struct fl_thread *thread, __u64 registers)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u64 first_argument = saved_register(registers, REG_ARG0);
	__u32 kind;

	if (!session)
		return 0;
	kind = thread->call_kind;
	thread->call.address = first_argument;
	thread->call.extent = saved_register(registers, REG_ARG1);
	thread->call_detail = 0;
	if (kind == FL_KIND_MMAP || kind == FL_KIND_MADVISE)
		thread->call_detail = saved_register(registers, kind == FL_KIND_MMAP ? REG_ARG3 : REG_ARG2);
	if (thread->call_number == NR_PROCESS_MADVISE) {
		/* The first of its ranges stands for all. Only its result tells their length. */
		bpf_probe_read_user(&thread->call.address, sizeof(__u64), (void *)thread->call.extent);
		thread->call.extent = 0;
		thread->call_detail = saved_register(registers, REG_ARG3);
	}
	if (kind == FL_KIND_MREMAP) {
		__u64 old_bytes = thread->call.extent;

		thread->call.extent = saved_register(registers, REG_ARG2);
		thread->released_bytes = positive(old_bytes - thread->call.extent);
	}
	if (kind == FL_KIND_BRK) {
		thread->call.address = bpf_get_current_task_btf()->mm->brk;
		thread->call.region = session->foreign ? FL_REGION_ANONYMOUS : FL_REGION_OTHER;
	} else if (kind != FL_KIND_MMAP) {
		place(thread, session, &thread->call);
	} else if (session->foreign) {
		thread->call.region = thread->call_detail & MAP_ANONYMOUS ? FL_REGION_ANONYMOUS : FL_REGION_FILE;
	} else {
		/* The loading process can list a mapping only once it exists. */
		thread->call.region = FL_REGION_UNKNOWN;
		thread->call.backing = thread->call_detail & MAP_ANONYMOUS ? FL_BACKING_PRIVATE : FL_BACKING_PRIVATE_FILE;
	}
	if (!can_release(thread, kind, first_argument))
		return 0;
	may_release(thread);
	if (kind == FL_KIND_MADVISE && thread->call_detail == MADV_FREE) {
		struct space *space = space_of(thread);

		if (space && !space->lazy)
			space->lazy = 1;
	}
	return 0;
}

SEC("raw_tp/sys_enter")
int fl_call_begin(struct raw_context *context)
{
	__u64 registers = context->args[0], number = context->args[1], timing = FL_TIMED;
	struct fl_thread *thread = entering_kernel();
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct task_struct *task;
	__u32 kind;

	if (!session) {
		COUNT_ON_CPU(calls, 1);
		return 0;
	}
	task = bpf_get_current_task_btf();
	close_tail(thread);
	if (thread->call.timing)
		__sync_fetch_and_add(&session->lost_records, 1);
	thread->call.timing = FL_CLOSED;
	thread->missed_faults += settle_faults(thread, task->min_flt, task->maj_flt, BY_NEXT_HOOK);
	end_run(thread);
	/* A 32-bit program numbers its calls differently. Those that matter are taken for shmat. */
	if (IN_32_BIT_CALL(task))
		number = is_32_bit_mapping_call(number) ? NR_SHMAT : -1;
	kind = call_kind(number);
	thread->call_kind = kind;
	thread->call_number = number;
	thread->burst_calls++;
	thread->released_bytes = 0;
	/* exit_group never returns: its bracket holds the teardown, up to the thread's last switch. */
	thread->call.row = number == NR_EXIT_GROUP ? FL_ROW_MUNMAP : call_row(thread, kind);
	thread->call.backing = FL_BACKING_UNKNOWN;
	if ((kind == FL_KIND_READ || kind > FL_KIND_FORK) && number != NR_EXIT_GROUP)
		timing = session->call_timing ?: draw_call(thread);
	thread->call_system_ns = task->stime;
	thread->call_kernel_ns = thread->kernel_ns;
	if (timing != FL_UNTIMED)
		start_clock(thread, &thread->call, read_clock(thread));
	open_bracket(thread, &thread->call, timing);
	if (is_mapping_call(kind))
		fl_describe_call(thread, registers);
	else if (number == NR_FALLOCATE || number == NR_FTRUNCATE || number == NR_SHMDT || number == NR_SHMAT)
		may_release(thread);
	return 0;
}

/* Learns a command's new mapping while that is cheap, and outdates what its threads know of any that it replaced. */
__noinline int fl_learn_mapping(struct fl_thread *thread, __u64 result)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u32 backing = FL_BACKING_PRIVATE;

	if (!session || !session->foreign)
		return 0;
	if (thread->call_kind == FL_KIND_MREMAP)
		backing = thread->call.backing;
	else if (thread->call.region == FL_REGION_FILE)
		backing = thread->call_detail & MAP_SHARED ? FL_BACKING_SHARED_FILE : FL_BACKING_PRIVATE_FILE;
	else if (thread->call_detail & (MAP_SHARED | MAP_HUGETLB))
		backing = FL_BACKING_SHARED;
	/* Private memory in place of private memory changes no row and no kind, unless rules tell mappings apart. */
	if (backing != FL_BACKING_PRIVATE || session->by_mapping)
		__sync_fetch_and_add(&session->versions[0], 1);
	__sync_fetch_and_add(&session->versions[1], 1);
	if (thread->call_kind == FL_KIND_BRK) {
		fl_search_area(thread, result - 1);
		return 0;
	}
	if (!fl_search_area(thread, result)) {
		thread->area.start = result;
		thread->area.end = result + thread->call.extent;
		thread->area.object = thread->call.region == FL_REGION_FILE ? FL_AREA_UNNAMED_FILE : FL_AREA_ANONYMOUS;
		thread->area.backing = backing;
		/* Outdated from the start, so that the first fault tries again. */
		thread->area.version = area_version(session, &thread->area) - 1;
		fl_remember_area(thread);
	}
	thread->call.region = area_region(thread);
	thread->call.backing = thread->area.backing;
	return 0;
}

/* Fills in what only a mapping call's result tells: its range, and its row if it shrank memory. */
__noinline int fl_describe_result(struct fl_thread *thread, __u64 result)
{
	if (!thread)
		return 0;
	if (result >= (__u64)-MAX_ERRNO) {
		thread->released_bytes = 0;
		return 0;
	}
	if (thread->call_kind == FL_KIND_BRK) {
		thread->released_bytes = positive(thread->call.address - result);
		thread->brk_released_bytes += thread->released_bytes;
		thread->call.extent = thread->released_bytes + positive(result - thread->call.address);
		thread->call.address -= thread->released_bytes;
		fl_learn_mapping(thread, result);
	} else if (thread->call_kind == FL_KIND_MMAP || thread->call_kind == FL_KIND_MREMAP) {
		thread->mremap_released_bytes += thread->released_bytes;
		thread->call.address = result;
		fl_learn_mapping(thread, result);
	} else if (thread->call_kind == FL_KIND_MADVISE) {
		if (thread->call_number == NR_PROCESS_MADVISE)
			thread->call.extent = result;
		if (thread->call.seen & FL_SEEN_RELEASE)
			thread->madvise_released_bytes += thread->call.extent;
	}
	if (thread->released_bytes)
		thread->call.row = FL_ROW_MUNMAP;
	return 0;
}

/* What closing a call found. */
struct call_times {
	/* What its row gained. */
	__u64 charged_ns;
	/* From entry to return, or what that adds to the total if not every call is timed. */
	__u64 duration_ns;
};

__noinline int fl_close_call(struct fl_thread *thread, struct call_times *times)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct fl_control *control = element(&fl_control, 0);
	__u64 timing, own_ns, others_ns = 0;
	struct moment at;

	if (!session || !control || !times)
		return 0;
	timing = thread->call.timing;
	if (timing == FL_UNTIMED) {
		/* A call that two ticks have struck is too long to be left to chance. */
		own_ns = bpf_get_current_task_btf()->stime - thread->call_system_ns;
		own_ns = own_ns > control->tick_ns ? positive(own_ns - (thread->kernel_ns - thread->call_kernel_ns)) : 0;
		times->charged_ns = own_ns;
		times->duration_ns = own_ns + thread->off_ns + thread->kernel_ns - thread->call.charged_ns;
		thread->untimed_calls++;
		if (own_ns)
			thread->quick_calls[thread->call_number % FL_CALL_NUMBERS] = AFTER_SLOW_CALL;
		charge(thread, FL_ROW_PROBE, session->costs.call.untimed_ns);
	} else {
		at = read_clock(thread);
		own_ns = own_time(&thread->call, at);
		times->charged_ns = bare_time(own_ns, &session->costs.call);
		charge(thread, FL_ROW_PROBE, own_ns + session->costs.call.outside_ns - times->charged_ns);
		if (timing == FL_SAMPLED) {
			others_ns = lesser(times->charged_ns, SLOW_CALL_NS);
			thread->call_variance += variance(others_ns);
			others_ns *= FL_ONE_IN - 1;
		}
		times->charged_ns += others_ns;
		times->duration_ns = at.now_ns - thread->call.since_ns + others_ns;
		fl_learn_call(thread, own_ns, at.now_ns);
	}
	FRESH(thread->call.timing) = FL_CLOSED;
	charge(thread, thread->call.row, times->charged_ns);
	return 0;
}

/* The rest of sys_exit, for the calls that are events. */
__noinline int fl_end_event(struct fl_thread *thread, __u64 result, __u64 populated, struct call_times *times)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u64 kind;

	if (!session || !times)
		return 0;
	kind = thread->call_kind;
	if (kind >= FL_KIND_FAULT)
		return 0;
	thread->calls[kind].bytes += thread->call.extent;
	if (populated && session->by_mapping && in_area(&thread->area, thread->call.address))
		fl_charge_mapping(thread, 0, times->charged_ns);
	if (wanted(session, kind))
		fl_publish_bracket(thread, kind, (result >= (__u64)-MAX_ERRNO) * FL_EVENT_FAILED, FL_FAULT_KINDS, times->duration_ns);
	return 0;
}

/* What a call that has just been closed says about the causes of faults, and about its own cost. */
__noinline int fl_explain_call(struct fl_thread *thread, __u64 own_ns)
{
	struct fl_control *control = element(&fl_control, 0);
	__u64 kind, credit, freed = 0;

	if (!thread || !control)
		return 0;
	credit = credit_of(thread);
	if (thread->call.seen & FL_SEEN_RELEASE) {
		fl_count_pages(thread, true);
		freed = positive(credit_of(thread) - credit);
	}
	kind = thread->call_kind;
	if (kind >= FL_KIND_FAULT)
		return 0;
	thread->freed_pages[kind] += freed;
	thread->call_cpu_ns[kind] += own_ns;
	if (kind == FL_KIND_READ || kind > FL_KIND_FORK)
		return 0;
	end_locking_call(thread);
	if (kind == FL_KIND_FORK)
		return 0;
	fl_blame(thread, FL_BLAME_CALL, own_ns, kind, thread->call.extent);
	if (freed)
		return fl_blame(thread, FL_BLAME_RELEASE, freed * PAGE_NS, kind, thread->call.extent);
	if ((kind == FL_KIND_MMAP || kind == FL_KIND_BRK) && thread->call.region == FL_REGION_ANONYMOUS)
		fl_blame(thread, FL_BLAME_REGAIN, lesser(credit, thread->call.extent >> control->page_bits) * PAGE_NS, kind,
			 thread->call.extent);
	return 0;
}

SEC("raw_tp/sys_exit")
int fl_call_end(struct raw_context *context)
{
	__u64 result = context->args[1], populated, kind;
	struct fl_thread *thread = hooked(running());
	struct call_times times = {};
	struct task_struct *task;

	if (!thread)
		return 0;
	task = bpf_get_current_task_btf();
	/* A fault that is open and not counted has ended in EFAULT. */
	populated = settle_faults(thread, task->min_flt, task->maj_flt, BY_CALL_END);
	thread->populated += populated;
	if (!thread->call.timing) {
		fl_count_populated(thread, populated, 0);
		return 0;
	}
	if (thread->call_kind == FL_KIND_FORK && !(thread->call.seen & FL_SEEN_PROCESS))
		thread->call_kind = FL_KIND_OTHER_CALL;
	if (is_mapping_call(thread->call_kind)) {
		fl_describe_result(thread, result);
		if (populated && thread->activity != FL_ACTIVITY_POPULATE)
			thread->call.row = fault_row(thread->call.region);
	}
	if (thread->call_number == NR_SHMAT)
		fl_outdate_areas(thread);
	fl_close_call(thread, &times);
	if (populated)
		fl_count_populated(thread, populated, thread->call.row < FL_FAULT_ROWS ? times.charged_ns : 0);
	fl_explain_call(thread, thread->call.row < FL_FAULT_ROWS ? 0 : times.charged_ns);
	kind = thread->call_kind;
	if (kind >= FL_KIND_FAULT)
		return 0;
	thread->calls[kind].count++;
	thread->calls[kind].ns += times.duration_ns;
	if (kind == FL_KIND_READ)
		thread->calls[FL_KIND_READ].bytes += positive(result);
	else if (kind == FL_KIND_SIGRETURN)
		thread->signal_ns += times.charged_ns;
	else if (kind != FL_KIND_OTHER_CALL)
		fl_end_event(thread, result, populated, &times);
	if (is_mapping_call(kind) && result < (__u64)-MAX_ERRNO) {
		if (thread->call_number == NR_PROCESS_MADVISE)
			fl_note_advised_ranges(thread, context->args[0]);
		else
			fl_note_site(thread, context->args[0], thread->call.since_ns, populated);
	}
	if (task->task_works)
		open_tail(thread, task);
	return 0;
}

SEC("raw_tp/signal_deliver")
int fl_signal(struct raw_context *context)
{
	struct fl_thread *thread = hooked(running());
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 signal = (__u32)context->args[0], handler = SIG_DFL;

	if (!session)
		return 0;
	close_tail(thread);
	/* A fault that ends in a signal never completes. */
	if (thread->fault.timing)
		close_fault(thread, BY_SIGNAL, unseen_faults(thread, task->min_flt, task->maj_flt));
	/* The handler is the first word of a `struct k_sigaction`. */
	bpf_probe_read_kernel(&handler, sizeof(handler), (void *)context->args[2]);
	if (handler > SIG_IGN) {
		thread->signals++;
		thread->signal_ns += session->costs.signal_ns;
		charge(thread, FL_ROW_KERNEL_OTHER, session->costs.signal_ns);
		fl_blame(thread, FL_BLAME_SIGNAL, PAGE_NS, FL_KIND_OTHER_CALL, 0);
	} else if (signal == SIGKILL) {
		/* Every fatal signal that dumps no core arrives as this one. The teardown follows. */
		fl_enter_kernel(thread, FL_ROW_MUNMAP);
	} else if (handler == SIG_DFL && signal < 32 && CORE_SIGNALS >> signal & 1) {
		fl_enter_kernel(thread, FL_ROW_KERNEL_OTHER);
	}
	return 0;
}
