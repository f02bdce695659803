/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Waits for the address-space lock.
 *
 * Hooks: mmap_lock_start_locking, _acquire_returned and _released. They see a waiter that spins, as one does while the
 * holder runs. But every mapping call pays for them, and before Linux 6.4 every fault would. So between bursts, and on
 * those kernels, there are only contention_begin and _end, which see a wait once it stops spinning.
 * Gives: the row lock_wait, and the holders as culprits.
 */
#pragma once

#include "call_kinds.h"

/* A shorter wait is not told from taking a lock that is free. */
#define LEAST_WAIT_NS 2000

static __always_inline bool faults_lock_one_mapping(void)
{
	return bpf_core_field_exists(((struct vm_area_struct *)0)->vm_lock_seq);
}

/* Run by user space, to choose the hooks. */
SEC("raw_tp")
int fl_lock_hooks(void)
{
	return faults_lock_one_mapping();
}

/* The running thread, if it is measured and the hook is about its own lock. That names the lock or its owner. */
static __always_inline struct fl_thread *locking(__u64 argument)
{
	__u64 mm = (__u64)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);

	/* Other locks are contended inside the scheduler and in interrupts, where running() would misread a switch. */
	return argument == mm || argument == mm + bpf_core_field_offset(struct mm_struct, mmap_lock) ? running() : NULL;
}

/*
 * Whether faultline holds the lock, to read /proc. A lock names only its latest reader, and the next may be the very
 * thread that then waits. So this is asked each time that a thread wants it, and remembered while readers keep it.
 * It misses a read that begins between this hook and that thread's own read, as a few in a hundred do.
 */
static __always_inline bool is_held_by_us(struct fl_control *control, struct mm_struct *mm, __u64 address)
{
	struct task_struct *owner = (void *)(mm->mmap_lock.owner.counter & ~(__u64)RWSEM_OWNER_FLAGS);
	__u64 count = mm->mmap_lock.count.counter;

	if (count && (__u64)BPF_CORE_READ(owner, group_leader) == control->loader)
		control->space_being_read = address;
	else if (control->space_being_read == address && (!count || count & RWSEM_WRITER_LOCKED))
		control->space_being_read = 0;
	return control->space_being_read == address;
}

SEC("raw_tp")
int fl_lock_wanted(struct raw_context *context)
{
	struct fl_thread *thread = locking(context->args[0]);
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct fl_control *control = element(&fl_control, 0);
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	struct space *space;
	struct moment at;
	__u64 address;
	bool is_ours;

	/* The hooks on one lock cost about as much as those on a call, and no calibration covers them. */
	COUNT_ON_CPU(calls, 1);
	if (!session || !control)
		return 0;
	address = (__u64)BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), mm);
	thread->locks.is_contended = context->args[0] != address;
	is_ours = session->foreign && is_held_by_us(control, mm, address);
	if (thread->locks.since_ns || !mm->mmap_lock.count.counter || !(thread->locks.is_contended || hooked(thread)))
		return 0;
	at = read_clock(thread);
	thread->locks.since_ns = at.now_ns;
	thread->locks.since_raw_ns = at.raw_ns;
	thread->locks.since_blocked_ns = thread->spent_ns[FL_ROW_BLOCKED];
	thread->locks.since_runqueue_ns = thread->spent_ns[FL_ROW_RUNQUEUE];
	thread->locks.is_our_doing = is_ours;
	space = space_of(thread);
	if (space)
		__sync_fetch_and_add(&space->waiters, 1);
	return 0;
}

static __always_inline void end_wait(struct fl_thread *thread, struct space *space, struct moment at)
{
	struct fl_lock_waits *locks = &thread->locks;
	__u64 ns = at.now_ns - locks->since_ns;

	locks->since_ns = 0;
	if (space)
		__sync_fetch_and_add(&space->waiters, -1);
	if (ns < LEAST_WAIT_NS || thread->activity == FL_ACTIVITY_IDLE)
		return;
	charge(thread, locks->is_our_doing ? FL_ROW_PROBE : FL_ROW_LOCK_WAIT, positive(at.raw_ns - locks->since_raw_ns));
	if (locks->is_our_doing)
		return;
	if (space)
		space->last_wait_ns = at.now_ns;
	locks->count++;
	locks->ns += ns;
	if ((int)saved_register(bpf_task_pt_regs(bpf_get_current_task_btf()), REG_CALL) < 0)
		locks->in_faults_ns += ns;
	locks->blocked_ns += thread->spent_ns[FL_ROW_BLOCKED] - locks->since_blocked_ns;
	locks->runqueue_ns += thread->spent_ns[FL_ROW_RUNQUEUE] - locks->since_runqueue_ns;
}

SEC("raw_tp")
int fl_lock_taken(struct raw_context *context)
{
	struct fl_thread *thread = locking(context->args[0]);
	struct space *space = thread ? space_of(thread) : NULL;
	struct moment at;

	if (!thread || (!thread->locks.since_ns && (!space || space->threads < 2)))
		return 0;
	at = read_clock(thread);
	if (thread->locks.since_ns)
		end_wait(thread, space, at);
	thread->locks.held_since_ns = hooked(thread) ? at.now_ns : 0;
	return 0;
}

/* Blames the running thread for what others have waited since it got the lock. One may have got it just now. */
__noinline int fl_blame_holder(struct fl_thread *thread, __u64 since_ns)
{
	struct space *space = thread ? space_of(thread) : NULL;
	__u64 waiters;

	if (!space || !since_ns)
		return 0;
	waiters = positive(space->waiters) + (space->last_wait_ns > since_ns);
	return waiters ? fl_blame_entry(thread, FL_BLAME_LOCK, (bpf_ktime_get_ns() - since_ns) * waiters) : 0;
}

SEC("raw_tp")
int fl_lock_released(struct raw_context *context)
{
	struct fl_thread *thread = locking(context->args[0]);

	if (thread) {
		fl_blame_holder(thread, thread->locks.held_since_ns);
		thread->locks.held_since_ns = 0;
	}
	return 0;
}

/* Where no hook marks the release, the end of a call that takes the lock stands in for it. */
static __always_inline void end_locking_call(struct fl_thread *thread)
{
	if (!faults_lock_one_mapping())
		fl_blame_holder(thread, thread->call.since_ns + positive(thread->locks.held_since_ns - thread->call.since_ns));
}
