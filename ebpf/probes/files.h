/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * Faults on files and on swap.
 *
 * Hooks: none of its own; the end of a fault calls fl_count_file().
 * Gives: for each file, its faults, their order, their time, and what they read from disk.
 */
#pragma once

#include "regions.h"

/* The key's `tid` and `bytes` are zero. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, struct fl_mapping_key);
	__type(value, struct fl_file);
} fl_files SEC(".maps");

/* How far ahead the next fault of a scan can be: one maps up to a huge page. If it waits, read-ahead did not keep up. */
enum { SCAN_STEP = 2 << 20, WAITING_SCAN_STEP = 128 << 10 };

static const struct fl_file no_faults;

static __always_inline __u64 bytes_from_disk(const struct task_struct *task)
{
	return bpf_core_field_exists(task->ioac.read_bytes) ? task->ioac.read_bytes : 0;
}

/* The thread's sleep so far, less its waits for the address-space lock. */
static __always_inline __u64 time_asleep(const struct fl_thread *thread)
{
	return thread->spent_ns[FL_ROW_BLOCKED] - thread->locks.blocked_ns;
}

/* Adds the running thread's fault, which has just ended, to `object`. */
__noinline int fl_count_file(struct fl_thread *thread, __u64 object, __u64 is_major)
{
	struct fl_mapping_key key = { .object = object };
	struct fl_file *file;
	__u64 *last;

	if (!thread)
		return 0;
	key.session = thread->session;
	file = bpf_map_lookup_elem(&fl_files, &key);
	if (!file) {
		bpf_map_update_elem(&fl_files, &key, &no_faults, BPF_NOEXIST);
		file = bpf_map_lookup_elem(&fl_files, &key);
	}
	if (!file)
		return 0;
	last = &thread->file_addresses[hash_address(object, FL_RECENT_FILE_BITS) % FL_RECENT_FILES];
	__sync_fetch_and_add(&file->faults, 1);
	__sync_fetch_and_add(&file->ns, thread->fault_ns);
	if (thread->fault.address - *last <= (is_major ? WAITING_SCAN_STEP : SCAN_STEP))
		__sync_fetch_and_add(&file->in_order, 1);
	*last = thread->fault.address;
	__sync_fetch_and_add(&file->major, is_major);
	__sync_fetch_and_add(&file->asleep_ns, positive(time_asleep(thread) - thread->fault_asleep_ns));
	__sync_fetch_and_add(&file->read_bytes, bytes_from_disk(bpf_get_current_task_btf()) - thread->fault_read_bytes);
	file->mapped_bytes += positive(thread->area.end - thread->area.start - file->mapped_bytes);
	return 0;
}
