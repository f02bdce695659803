/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Page faults.
 *
 * Hooks: at entry, page_fault_user and _kernel on x86-64, and elsewhere the per-thread software event PAGE_FAULTS; at
 * completion, the software events PAGE_FAULTS_MIN and _MAJ.
 * Gives: time and count for each fault row and each kind, the latency histogram, fault events.
 *
 * A fault whose completion is not seen is closed by the thread's next hook. The kernel's count says if it completed.
 */
#pragma once

#include "events.h"
#include "gaps.h"
#include "kinds.h"
#include "regions.h"
#include "sampling.h"
#include "spells.h"
#include "tails.h"

/* What closes a fault. */
enum closer {
	BY_MINOR,
	BY_MAJOR,
	/* These two come at once after a fault that failed. */
	BY_SIGNAL,
	BY_CALL_END,
	BY_NEXT_HOOK,
};

static __always_inline __u64 latency_bucket(__u64 ns)
{
	__u64 cut = positive(log2_floor(ns) - FL_BUCKET_BITS);

	return (cut << FL_BUCKET_BITS) + (ns >> cut);
}

/* Adds a fault to the histogram. An untimed one, with no `latency_ns`, goes where a recent timed one went. */
static __always_inline void count_latency(struct fl_thread *thread, struct fl_session *session, __u64 latency_ns)
{
	__u64 bucket;

	if (latency_ns) {
		bucket = latency_bucket(latency_ns);
		thread->recent_buckets[thread->timed_faults++ % FL_RECENT_FAULTS] = bucket;
		if (thread->timed_faults % FL_RECENT_FAULTS == 1)
			session->usual_bucket = bucket;
		thread->longest_fault_ns += positive(latency_ns - thread->longest_fault_ns);
	} else {
		bucket = thread->recent_buckets[thread->untimed_faults % FL_RECENT_FAULTS] ?: session->usual_bucket;
	}
	if (bucket >= FL_BUCKETS)
		bucket = FL_BUCKETS - 1;
	__sync_fetch_and_add(&session->latencies[bucket], 1);
}

/* Counts a completed fault in its row, and gives its kind. */
__noinline int fl_count_fault(struct fl_thread *thread, __u64 closer)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u64 row, kind;

	if (!session)
		return FL_FAULT_REMAP;
	/* A stack has grown, or the mappings were busy: by now the search may succeed. */
	if (session->foreign && thread->fault.region == FL_REGION_OTHER)
		place(thread, session, &thread->fault);
	row = thread->fault.row = fault_row(thread->fault.region);
	if (row < FL_FAULT_ROWS)
		thread->faults[row]++;
	kind = cause(thread, closer == BY_MAJOR);
	if (kind != FL_FAULT_FIRST_TOUCH)
		return kind;
	/* A huge page is a repeat if most of it is. */
	if (2 * take_credit(thread, thread->fault.backing, thread->fault.pages) > thread->fault.pages)
		return FL_FAULT_REPEAT;
	if (!(thread->fault.seen & FL_SEEN_WARM))
		return FL_FAULT_FIRST_TOUCH;
	thread->fault.pages = 0;
	return FL_FAULT_REMAP;
}

static __always_inline __u64 fault_class(const struct fl_bracket *fault, __u64 kind, __u64 flags)
{
	if (flags & FL_EVENT_FAILED)
		return FL_CLASS_FAILED;
	if (flags & (FL_EVENT_MAJOR | FL_EVENT_HUGE))
		return flags & FL_EVENT_MAJOR ? FL_CLASS_MAJOR : FL_CLASS_HUGE;
	if (kind == FL_FAULT_COPY || kind == FL_FAULT_FILE)
		return kind == FL_FAULT_COPY ? FL_CLASS_COPY : FL_CLASS_FILE;
	return fault->pages ? FL_CLASS_NEW_PAGE : FL_CLASS_NO_PAGE;
}

/* Charges a fault that has been counted or has failed. `own_ns` is from hook to hook, unless it is to be estimated. */
__noinline int fl_charge_fault(struct fl_thread *thread, __u64 kind, __u64 flags, __u64 own_ns, __u64 latency_ns)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	__u64 class, search_ns, charged_ns;

	if (!session)
		return 0;
	class = fault_class(&thread->fault, kind, flags);
	search_ns = thread->searches * session->costs.search_ns;
	if (flags & FL_EVENT_ESTIMATED) {
		own_ns = expected_fault_ns(thread, session, class);
		thread->untimed_faults++;
		charged_ns = bare_time(own_ns, &session->costs.fault);
		charge(thread, FL_ROW_PROBE, session->costs.fault.untimed_ns + search_ns);
	} else {
		__u64 whole_ns = own_ns + session->costs.fault.outside_ns;

		own_ns = positive(own_ns - search_ns);
		fl_learn_fault(thread, class, own_ns);
		charged_ns = bare_time(own_ns, &session->costs.fault);
		charge(thread, FL_ROW_PROBE, positive(whole_ns - charged_ns));
	}
	charge(thread, thread->fault.row, charged_ns);
	charged_ns += thread->fault_stall_ns;
	thread->fault_ns = charged_ns;
	thread->nested_fault_ns += thread->call.timing ? charged_ns : 0;
	if (flags & FL_EVENT_FAILED) {
		thread->signal_ns += thread->fault.row == FL_ROW_KERNEL_OTHER ? charged_ns : 0;
	} else {
		count_kind(thread, kind, 1, thread->fault.pages, charged_ns);
		count_latency(thread, session, latency_ns);
		if (flags & (FL_EVENT_MAJOR | FL_EVENT_HUGE)) {
			count_kind(thread, flags & FL_EVENT_MAJOR ? FL_FAULT_MAJOR : FL_FAULT_HUGE, 1, 0, charged_ns);
			__sync_fetch_and_add(&session->slow_faults, 1);
		}
		if (session->by_mapping && thread->fault.region != FL_REGION_OTHER)
			fl_charge_mapping(thread, 1, charged_ns);
	}
	if (wanted(session, FL_KIND_FAULT) && thread->fault.since_ns)
		publish_fault(thread, flags, kind, latency_ns ?: own_ns);
	return 0;
}

/* The kernel's counts must have been copied, and `has_completed` says whether they hold a fault that is new. */
static __always_inline int close_fault(struct fl_thread *thread, __u64 closer, __u64 has_completed)
{
	__u64 kind = FL_FAULT_KINDS, flags = FL_EVENT_ESTIMATED, own_ns = 0, latency_ns = 0;

	if (thread->fault.timing >= FL_TIMED && closer <= (has_completed ? BY_MAJOR : BY_CALL_END)) {
		struct moment at = read_clock(thread);

		own_ns = own_time(&thread->fault, at);
		latency_ns = at.now_ns - thread->fault.since_ns;
		flags = 0;
	}
	FRESH(thread->fault.timing) = FL_CLOSED;
	if (has_completed) {
		kind = fl_count_fault(thread, closer);
		flags |= (closer == BY_MAJOR) * FL_EVENT_MAJOR | (thread->fault.huge & 1) * FL_EVENT_HUGE;
	} else if (closer == BY_SIGNAL || closer == BY_CALL_END) {
		flags |= FL_EVENT_FAILED;
		if (closer == BY_SIGNAL) {
			thread->fault.row = FL_ROW_KERNEL_OTHER;
			thread->fault_signals++;
		}
	} else {
		/* It never completed, and the user code since then is not its time. */
		return 0;
	}
	fl_charge_fault(thread, kind, flags, own_ns, latency_ns);
	return has_completed ? fl_explain_fault(thread, kind, closer == BY_MAJOR) : 0;
}

/* Closes the thread's fault if one is open, and gives how many other faults the kernel has counted meanwhile. */
static __always_inline __u64 settle_faults(struct fl_thread *thread, __u64 minor, __u64 major, enum closer closer)
{
	__u64 unseen = unseen_faults(thread, minor, major);

	if (!thread->fault.timing)
		return unseen;
	close_fault(thread, closer, unseen);
	return positive(unseen - 1);
}

static __always_inline int begin_fault(struct fl_thread *thread, __u64 address, __u64 registers, __u32 seen)
{
	struct fl_session *session = element(&fl_sessions, thread->session);
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 timing, unseen;
	bool is_wanted;

	/* The kernel handles no fault while it has them disabled, as when the sampler copies a stack. */
	if (!session || task->pagefault_disabled)
		return 0;
	close_tail(thread);
	unseen = settle_faults(thread, task->min_flt, task->maj_flt, BY_NEXT_HOOK);
	if (unseen)
		fl_count_unseen(thread, unseen);
	timing = session->fault_timing;
	is_wanted = wanted(session, FL_KIND_FAULT);
	thread->fault.since_ns = 0;
	if (timing == FL_UNTIMED && is_wanted && continues_run(thread, address)) {
		/* It keeps the stamp and the instruction of the fault before. */
		thread->fault.since_ns = thread->run.start_ns + thread->run.count * thread->run.duration_ns;
	} else if (timing != FL_UNTIMED || is_wanted) {
		start_clock(thread, &thread->fault, read_clock(thread));
		thread->fault.extent = is_wanted && registers ? saved_register(registers, REG_IP) : 0;
	}
	open_bracket(thread, &thread->fault, timing);
	thread->fault.seen = seen;
	thread->fault.address = address;
	thread->fault_stall_ns = 0;
	thread->fault_asleep_ns = time_asleep(thread);
	thread->fault_read_bytes = bytes_from_disk(task);
	thread->swap_mark = swap_mark();
	thread->searches = 0;
	place(thread, session, &thread->fault);
	thread->fault.row = fault_row(thread->fault.region);
	return 1;
}

#ifdef FL_ARCH_x86_64
enum { REG_FLAGS = 18, RESUME_FLAG = 1 << 16 };

/* The tracepoints cost less than the software event, and their error code says more. */
SEC("raw_tp")
int fl_fault_begin(struct raw_context *context)
{
	__u64 address = context->args[0], code = context->args[2];
	struct fl_thread *thread = code & X86_PF_USER ? entering_kernel() : (__s64)address < 0 ? NULL : hooked(running());
	struct fl_control *control = element(&fl_control, 0);

	if (thread && control && !thread->timed_faults && code & X86_PF_USER)
		control->faults_are_unmarked = !(saved_register(context->args[1], REG_FLAGS) & RESUME_FLAG);
	if (thread)
		begin_fault(thread, address, code & X86_PF_USER ? context->args[1] : 0, code & (FL_SEEN_PRESENT | FL_SEEN_WRITE));
	else
		COUNT_ON_CPU(faults, 1);
	return 0;
}
#else
SEC("perf_event")
int fl_fault_begin(struct perf_context *context)
{
	__u64 ip = context->regs[REG_IP];
	struct fl_thread *thread = (__s64)ip < 0 ? hooked(running()) : entering_kernel();

	if (!thread)
		COUNT_ON_CPU(faults, 1);
	else if (begin_fault(thread, context->address, 0, 0))
		thread->fault.extent = (__s64)ip < 0 ? 0 : ip;
	return 0;
}
#endif

SEC("perf_event")
int fl_fault_end(void)
{
	struct fl_thread *thread = hooked(running());
	struct task_struct *task = bpf_get_current_task_btf();
	enum closer closer;

	if (!thread)
		return 0;
	closer = task->maj_flt - thread->major_base > thread->major_faults ? BY_MAJOR : BY_MINOR;
	/* Several sessions can each have an event here. The second finds no news. */
	if (!unseen_faults(thread, task->min_flt, task->maj_flt))
		return 0;
	/* It began before the thread was enrolled. */
	if (!thread->fault.timing) {
		open_bracket(thread, &thread->fault, FL_UNTIMED);
		thread->fault.since_ns = 0;
		thread->fault.region = FL_REGION_OTHER;
		thread->fault.backing = FL_BACKING_UNKNOWN;
	}
	close_fault(thread, closer, true);
	return 0;
}
