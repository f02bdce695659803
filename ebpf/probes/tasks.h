/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Who is measured.
 *
 * Hooks: task_newtask; sched_process_exec, _exit and _free; and three programs that user space runs directly.
 *
 * A task is named by a perf event that the loader holds on it, never by its id. Ids differ between PID namespaces and
 * are reused, and opening the event is where the kernel checks that the loader may look at the task.
 */
#pragma once

#include "clock.h"

/* Slots that user space has read for the last time. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, FL_MAX_THREADS);
	__type(value, __u32);
} fl_free_slots SEC(".maps");

/* A task's id in the loader's PID namespace, which is its own or one above it. */
static __always_inline __u32 visible_id(struct task_struct *task, __u64 level)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u64 numbers = __builtin_preserve_field_info(pid->numbers, BPF_FIELD_BYTE_OFFSET);
	struct upid *upid = (void *)pid + numbers + level * bpf_core_type_size(struct upid);

	return BPF_CORE_READ(upid, nr);
}

static __always_inline void identify(struct fl_thread *thread, struct task_struct *task)
{
	struct fl_control *control = element(&fl_control, 0);

	if (!control)
		return;
	thread->birth_ns = BPF_CORE_READ(task, start_time);
	thread->tid = visible_id(task, control->pid_level);
	thread->pid = visible_id(BPF_CORE_READ(task, group_leader), control->pid_level);
	bpf_core_read(thread->name, sizeof(thread->name), &task->comm);
}

/* Whether the thread's task has been freed unseen, and its memory has another use. */
static __always_inline bool is_gone(const struct fl_thread *thread)
{
	struct task_struct *task = (struct task_struct *)thread->task;

	return BPF_CORE_READ(task, start_time) != thread->birth_ns;
}

/* Starts the thread's account now, or at the task's birth if `from_birth` and the session is older. */
static __always_inline void start_thread(struct fl_thread *thread, struct task_struct *task, bool from_birth)
{
	struct fl_session *session = element(&fl_sessions, thread->session);
	__u64 birth_ns = BPF_CORE_READ(task, start_time);

	thread->first_usage = thread->usage = usage_of(task);
	thread->major_base = thread->usage.major_faults;
	thread->rusage_base = thread->usage.faults;
	thread->cpu_base_ns = thread->usage.cpu_ns;
	thread->guest_base_ns = BPF_CORE_READ(task, gtime);
	thread->random = bpf_get_prandom_u32();
	thread->start_ns = bpf_ktime_get_ns();
	if (session && from_birth && birth_ns > session->start_ns) {
		thread->first_usage = (struct fl_usage){};
		thread->gaps.since_ns = thread->start_ns = birth_ns;
	} else if (session && session->is_paused) {
		thread->gaps.since_ns = thread->start_ns;
	}
	/* The workers of io_uring and vhost never run user code, and so make no system call. */
	if (BPF_CORE_READ(task, flags) & (PF_IO_WORKER | PF_USER_WORKER)) {
		fl_enter_kernel(thread, FL_ROW_KERNEL_OTHER);
		thread->call.raw_ns = 0;
	}
	FRESH(thread->state) = FL_STATE_LIVE;
}

/* Notes the kernel's CPU clock beside the probes' own. It is up to date only at a switch, or just after a reading. */
static __always_inline void compare_clocks(struct fl_thread *thread, __u64 now_ns)
{
	struct task_struct *task = bpf_get_current_task_btf();

	thread->cpu_clock_ns = task->se.sum_exec_runtime - thread->cpu_base_ns;
	thread->guest_ns = task->gtime - thread->guest_base_ns;
	thread->cpu_probed_ns = positive(now_ns - thread->start_ns - thread->off_ns);
}

/*
 * The running thread's exec or exit has just freed its page tables. If a fork copied them, that is the fork's cost, up
 * to what the copying took: the rest is for pages that it mapped itself.
 */
static __always_inline void end_fork(struct fl_thread *thread)
{
	if (thread->copying_ns && hooked(thread) && thread->call.timing >= FL_TIMED)
		thread->call_cpu_ns[FL_KIND_FORK] += lesser(own_time(&thread->call, read_clock(thread)), thread->copying_ns);
	thread->copying_ns = 0;
}

/* Stops a thread's account. What is open stays open, and user space closes it as of `end_ns`. */
__noinline int fl_end_thread(struct fl_thread *thread)
{
	struct task_struct *task;
	struct hint *hint;
	__u64 key;

	if (!thread)
		return 0;
	key = thread->task;
	task = (struct task_struct *)key;
	hint = element(&fl_hints, hash_address(key, HINT_BITS));
	if (!hint || bpf_map_delete_elem(&fl_tasks, &key))
		return 0;
	__sync_fetch_and_add(&hint->tasks, -1);
	if (!is_gone(thread))
		thread->usage = usage_of(task);
	if (thread->gaps.since_ns) {
		/* Nothing has seen its last switch, which came once its exit had run. */
		__u64 last_ns = thread->gaps.exit_ns + thread->usage.cpu_ns - thread->gaps.exit_cpu_ns, now_ns = bpf_ktime_get_ns();

		fl_end_long_call(thread, false);
		thread->end_ns = thread->gaps.exit_ns ? lesser(last_ns, now_ns) : now_ns;
	} else if (thread->state == FL_STATE_LIVE) {
		unseen_faults(thread, thread->usage.faults - thread->usage.major_faults, thread->usage.major_faults);
		end_run(thread);
		thread->end_ns = bpf_ktime_get_ns();
		if (key == bpf_get_current_task()) {
			compare_clocks(thread, thread->end_ns);
			end_fork(thread);
		}
	}
	leave_space(thread);
	FRESH(thread->state) = FL_STATE_ENDED;
	return 0;
}

/* Gives a task a slot, in the state FL_STATE_AWAITING_EXEC. The result is the slot or an fl_refusal. */
static __always_inline __u32 admit(__u64 task, __u32 session)
{
	struct fl_control *control = element(&fl_control, 0);
	struct hint *hint = element(&fl_hints, hash_address(task, HINT_BITS));
	struct fl_thread *thread;
	__u32 slot = FL_MAX_THREADS;
	/* Before Linux 6.4 a map operation gives an int that is not sign-extended. */
	int error;

	if (!control || !hint)
		return FL_REFUSED_FULL;
	if (control->fresh_slot < FL_MAX_THREADS)
		slot = __sync_fetch_and_add(&control->fresh_slot, 1);
	if (slot >= FL_MAX_THREADS && bpf_map_pop_elem(&fl_free_slots, &slot))
		return FL_REFUSED_FULL;
	thread = element(&fl_threads, slot);
	if (!thread)
		return FL_REFUSED_FULL;
	/* A read that fails leaves zeros. Clang inlines no memset this long, and a loop would be slow to verify. */
	bpf_probe_read_kernel(thread, sizeof(*thread), NULL);
	thread->session = session;
	thread->task = task;
	identify(thread, (struct task_struct *)task);
	error = bpf_map_update_elem(&fl_tasks, &task, &slot, BPF_NOEXIST);
	if (error) {
		bpf_map_push_elem(&fl_free_slots, &slot, 0);
		return error == -EEXIST ? FL_REFUSED_TAKEN : FL_REFUSED_FULL;
	}
	hint->slot = slot;
	__sync_fetch_and_add(&hint->tasks, 1);
	FRESH(thread->state) = FL_STATE_AWAITING_EXEC;
	return slot;
}

/* Run by user space. Arguments: the descriptor of a perf event on the task, the session, an fl_start. */
SEC("raw_tp")
int fl_enrol(struct raw_context *context)
{
	struct task_struct *loader = (struct task_struct *)bpf_get_current_task(), *task;
	struct file **files = BPF_CORE_READ(loader, files, fdt, fd), *file = NULL;
	struct fl_control *control = element(&fl_control, 0);
	struct fl_thread *thread;
	struct perf_event *event;
	__u8 on_cpu = 0;
	__u32 slot, state;

	bpf_probe_read_kernel(&file, sizeof(file), files + context->args[0]);
	event = BPF_CORE_READ(file, private_data);
	task = BPF_CORE_READ(event, hw.target);
	if (!control || !task || BPF_CORE_READ(task, __state) & TASK_DEAD)
		return FL_REFUSED_GONE;
	control->loader = (__u64)BPF_CORE_READ(loader, group_leader);
	control->pid_level = BPF_CORE_READ(loader, thread_pid, level);
	slot = admit((__u64)task, context->args[1]);
	thread = element(&fl_threads, slot);
	if (!thread || context->args[2] == FL_START_AT_EXEC)
		return slot;
	fl_join_space(thread, (__u64)BPF_CORE_READ(task, mm), false);
	start_thread(thread, task, context->args[2] == FL_START_AT_BIRTH);
	bpf_core_read(&on_cpu, sizeof(on_cpu), &task->on_cpu);
	state = BPF_CORE_READ(task, __state);
	/* One that is on its way to sleep may be past sched_switch already. If it is not, its next hook finds out. */
	if ((!on_cpu || state != TASK_RUNNING) && !thread->off_since_ns) {
		thread->runnable_since_ns = state == TASK_RUNNING ? thread->start_ns : 0;
		thread->off_since_ns = thread->start_ns;
		if (state & TASK_DEAD)
			fl_end_thread(thread);
	}
	return slot;
}

/* Run by user space. Argument: the slot. */
SEC("raw_tp")
int fl_retire(struct raw_context *context)
{
	struct fl_thread *thread = element(&fl_threads, context->args[0]);

	if (thread && (thread->state == FL_STATE_LIVE || thread->state == FL_STATE_AWAITING_EXEC))
		fl_end_thread(thread);
	return 0;
}

static long sweep_slot(__u32 slot, __u32 *session_index)
{
	struct fl_session *session = element(&fl_sessions, *session_index);
	struct fl_thread *thread = element(&fl_threads, slot);
	struct task_struct *task;
	struct fl_usage usage;

	if (!session || !thread || thread->state != FL_STATE_LIVE || thread->session != *session_index)
		return 0;
	task = (struct task_struct *)thread->task;
	usage = usage_of(task);
	/* Once it has ended, the task may be another's. */
	if (FRESH(thread->state) != FL_STATE_LIVE)
		return 0;
	if (thread->gaps.exit_ns && is_gone(thread)) {
		fl_end_thread(thread);
		return 0;
	}
	thread->usage = usage;
	if (session->is_paused && !thread->gaps.since_ns)
		FRESH(thread->gaps.since_ns) = bpf_ktime_get_ns();
	if (!thread->gaps.since_ns)
		return 0;
	bpf_core_read(thread->name, sizeof(thread->name), &task->comm);
	if (thread->gaps.long_call.samples && bpf_ktime_get_ns() > thread->gaps.long_call.last_ns + LONG_CALL_SILENCE_NS)
		fl_end_long_call(thread, false);
	if (BPF_CORE_READ(task, __state) & TASK_DEAD)
		fl_end_thread(thread);
	return 0;
}

/*
 * Run by user space. Argument: the session. It brings the threads' totals up to date, starts their gaps if the session
 * is paused, and ends those that have died in one.
 */
SEC("raw_tp")
int fl_sweep(struct raw_context *context)
{
	struct fl_control *control = element(&fl_control, 0);
	__u32 session = context->args[0];

	if (control)
		bpf_loop(lesser(control->fresh_slot, FL_MAX_THREADS), sweep_slot, &session, 0);
	return 0;
}

/* About how fast page tables are copied. It weighs one fork against another, and stands in between bursts. */
#define FORKED_BYTES_PER_NS 64

/* Unlike sched_process_fork, this also fires for the workers that the kernel starts in a process. */
SEC("raw_tp/task_newtask")
int fl_fork(struct raw_context *context)
{
	struct task_struct *task = (struct task_struct *)context->args[0];
	struct fl_thread *parent = running(), *child;
	struct fl_session *session = parent ? element(&fl_sessions, parent->session) : NULL;
	struct fl_control *control = element(&fl_control, 0);
	struct fl_thread *stale = enrolled((__u64)task);
	__u64 flags = context->args[1];

	/* The kernel does not report every task that it frees. Whoever's this one is, it must not inherit a slot. */
	if (stale)
		fl_end_thread(stale);
	if (!session || !control)
		return 0;
	if (!(flags & CLONE_THREAD)) {
		parent->call.seen |= FL_SEEN_PROCESS;
		parent->call.extent = flags & CLONE_VM ? 0 : forked_pages(task) << control->page_bits;
		parent->call.region = FL_REGION_UNKNOWN;
		fl_blame(parent, FL_BLAME_FORK, parent->call.extent / FORKED_BYTES_PER_NS, FL_KIND_FORK, parent->call.extent);
		if (!hooked(parent))
			count_fork_in_gap(parent, parent->call.extent);
	}
	if (!session->foreign)
		return 0;
	child = element(&fl_threads, admit((__u64)task, parent->session));
	if (!child) {
		__sync_fetch_and_add(&session->lost_threads, 1);
		return 0;
	}
	if (flags & CLONE_VM)
		share_space(child, parent->space);
	else
		fl_join_space(child, (__u64)BPF_CORE_READ(task, mm), true);
	if (!(flags & CLONE_VM))
		child->copying_ns = hooked(parent) && parent->call.timing >= FL_TIMED ?
					    own_time(&parent->call, read_clock(parent)) :
					    parent->call.extent / FORKED_BYTES_PER_NS;
	start_thread(child, task, false);
	child->runnable_since_ns = child->start_ns;
	child->off_since_ns = child->start_ns;
	/* If the session has just stopped, user space may have looked for its threads before this one was there. */
	if (FRESH(parent->state) != FL_STATE_LIVE)
		fl_end_thread(child);
	return 0;
}

SEC("raw_tp/sched_process_exec")
int fl_exec(struct raw_context *context)
{
	struct task_struct *task = (struct task_struct *)context->args[0];
	struct fl_thread *thread = enrolled((__u64)task);

	if (!thread)
		return 0;
	end_fork(thread);
	identify(thread, task);
	thread->area = (struct fl_area){};
	__builtin_memset(thread->known, 0, sizeof(thread->known));
	leave_space(thread);
	fl_join_space(thread, (__u64)BPF_CORE_READ(task, mm), true);
	if (thread->state == FL_STATE_AWAITING_EXEC) {
		start_thread(thread, task, false);
		fl_enter_kernel(thread, FL_ROW_KERNEL_OTHER);
	}
	return 0;
}

SEC("raw_tp/sched_process_exit")
int fl_exit(void)
{
	struct fl_thread *thread = running();

	if (!thread)
		return 0;
	close_tail(thread);
	thread->gaps.exit_ns = bpf_ktime_get_ns();
	thread->usage = usage_of((struct task_struct *)thread->task);
	thread->gaps.exit_cpu_ns = thread->usage.cpu_ns;
	/* The name that the thread gave itself. */
	bpf_get_current_comm(thread->name, sizeof(thread->name));
	fl_enter_kernel(thread, FL_ROW_MUNMAP);
	return 0;
}

/* A thread ends at its last switch, which no hook sees between bursts. */
SEC("raw_tp/sched_process_free")
int fl_free(struct raw_context *context)
{
	struct fl_thread *thread = enrolled(context->args[0]);

	if (thread)
		fl_end_thread(thread);
	return 0;
}
