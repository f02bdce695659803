/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * What the memory at an address is for.
 *
 * The loading process lists its own mappings in fl_ranges. For another program the kernel's record of the mapping
 * says whether a file is behind it.
 */
#pragma once

#include "state.h"

/* Filled only for sessions whose rules name mappings. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, struct fl_mapping_key);
	__type(value, struct fl_tally);
} fl_mappings SEC(".maps");

/* Other sessions keep the paths of files that are large enough to cost much. */
#define LEAST_NAMED_BYTES (2 << 20)
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, __u64);
	__type(value, struct fl_path);
} fl_paths SEC(".maps");

/* Too large for a program's stack. */
static const struct fl_path empty_path;

static __always_inline __u32 fault_row(__u32 region)
{
	const __u64 guest = 1 << FL_REGION_GUEST | 1 << FL_REGION_SNAPSHOT | 1 << FL_REGION_ANONYMOUS;
	const __u64 trace = 1 << FL_REGION_TRACE | 1 << FL_REGION_FILE;

	if (guest >> region & 1)
		return FL_ROW_FAULT_GUEST;
	return trace >> region & 1 ? FL_ROW_FAULT_TRACE : FL_ROW_FAULT_OTHER;
}

__noinline int fl_search_ranges(__u64 version, __u64 address)
{
	struct fl_ranges *table = element(&fl_ranges, version & 1);
	__u64 low = 0, length, found;

	if (!table)
		return FL_REGION_OTHER;
	/* Finds the first range that starts at or below the address. User addresses leave the sign bit free. */
	length = table->count;
	for (int step = 0; step < FL_RANGE_BITS && length > 1; step++) {
		__u64 half = length / 2;
		__u64 above = (__s64)(address - table->ranges[(low + half - 1) % FL_MAX_RANGES].start) >> 63;

		asm volatile("" : "+r"(above));
		low += half & above;
		length -= half;
	}
	low %= FL_MAX_RANGES;
	found = table->ranges[low].end_and_region;
	if (!length || address < table->ranges[low].start || address >= (found & ~0xffull))
		return FL_REGION_OTHER;
	return found & 0xff;
}

static __always_inline __u32 listed_region(__u64 address)
{
	struct fl_control *control = element(&fl_control, 0);
	__u64 version;
	__u32 region;

	if (!control)
		return FL_REGION_OTHER;
	version = FRESH(control->ranges_version);
	region = fl_search_ranges(version, address);
	/* After a switch of copies, the one that was searched may have been under change. */
	if (version != FRESH(control->ranges_version))
		region = fl_search_ranges(FRESH(control->ranges_version), address);
	return region;
}

/* Keeps the path of a mapped file, since a short-lived process is gone before user space could ask. */
__noinline int fl_keep_path(__u64 object, __u64 file_address)
{
	struct file *file = (struct file *)file_address;
	__u64 mount_offset = __builtin_preserve_field_info(((struct mount *)0)->mnt, BPF_FIELD_BYTE_OFFSET);
	struct dentry *dentry;
	struct mount *mount;
	struct fl_path *path;

	if (bpf_map_lookup_elem(&fl_paths, &object) || bpf_map_update_elem(&fl_paths, &object, &empty_path, BPF_NOEXIST))
		return 0;
	path = bpf_map_lookup_elem(&fl_paths, &object);
	if (!path)
		return 0;
	dentry = BPF_CORE_READ(file, f_path.dentry);
	mount = (void *)BPF_CORE_READ(file, f_path.mnt) - mount_offset;
	for (int depth = 0; depth < FL_PATH_DEPTH; depth++) {
		/* Crossing to the mount point takes one entry and leaves it empty. */
		if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
			if (mount == BPF_CORE_READ(mount, mnt_parent))
				break;
			dentry = BPF_CORE_READ(mount, mnt_mountpoint);
			mount = BPF_CORE_READ(mount, mnt_parent);
			continue;
		}
		bpf_probe_read_kernel_str(path->names[depth], FL_NAME_BYTES, BPF_CORE_READ(dentry, d_name.name));
		dentry = BPF_CORE_READ(dentry, d_parent);
	}
	return 0;
}

struct area_search {
	struct fl_area area;
	__u64 file;
	__u64 page_bits;
};

static long note_area(struct task_struct *task, struct vm_area_struct *vma, struct area_search *search)
{
	struct mm_struct *mm = vma->vm_mm;
	struct file *file = vma->vm_file;
	__u64 start = vma->vm_start, end = vma->vm_end;

	(void)task;
	search->area = (struct fl_area){ .start = start, .end = end, .object = FL_AREA_ANONYMOUS };
	/* A private mapping of /dev/zero keeps its file, but is anonymous in every other way. */
	if (file && vma->vm_ops) {
		struct inode *inode = file->f_inode;
		__u32 magic = inode->i_sb->s_magic;
		bool is_shared = vma->vm_flags & VM_MAYSHARE;

		search->area.backing = is_shared ? FL_BACKING_SHARED_FILE : FL_BACKING_PRIVATE_FILE;
		/* Shared anonymous memory and memfds are nameless files in memory. */
		if (!inode->i_nlink && magic == HUGETLBFS_MAGIC) {
			search->area.backing = FL_BACKING_HUGETLB;
			search->area.pages = inode->i_sb->s_blocksize >> search->page_bits;
			return 0;
		}
		if (!inode->i_nlink && magic == TMPFS_MAGIC) {
			search->area.backing = is_shared ? FL_BACKING_SHARED : FL_BACKING_PRIVATE_FILE;
			return 0;
		}
		search->area.pages = magic == TMPFS_MAGIC;
		search->area.object = 1ull << 63 | ((__u64)inode->i_sb->s_dev << 32 ^ inode->i_ino);
		bpf_probe_read_kernel(&search->file, sizeof(search->file), &vma->vm_file);
	} else if (start < mm->brk && end > mm->start_brk) {
		search->area.object = FL_AREA_HEAP;
	} else if (start <= mm->start_stack && end >= mm->start_stack) {
		search->area.object = FL_AREA_STACK;
	}
	return 0;
}

static __always_inline bool in_area(const struct fl_area *area, __u64 address)
{
	return address - area->start < area->end - area->start;
}

static __always_inline __u64 area_version(const struct fl_session *session, const struct fl_area *area)
{
	return area->backing != FL_BACKING_PRIVATE ? session->versions[1] : session->versions[0];
}

/* After a call that may have mapped anything anywhere, all that the session's threads know is outdated. */
__noinline int fl_outdate_areas(struct fl_thread *thread)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;

	if (session) {
		__sync_fetch_and_add(&session->versions[0], 1);
		__sync_fetch_and_add(&session->versions[1], 1);
	}
	return 0;
}

/* Keeps the thread's last mapping among those that it knows, in place of any that it overlaps. */
__noinline int fl_remember_area(struct fl_thread *thread)
{
	if (!thread)
		return 0;
#pragma unroll
	for (int index = 0; index < FL_KNOWN_AREAS; index++) {
		struct fl_area *known = &thread->known[index];
		/* All ones if they overlap. Branches here would multiply the verifier's work. */
		__u64 overlap = (__s64)((known->start - thread->area.end) & (thread->area.start - known->end)) >> 63;

		asm volatile("" : "+r"(overlap));
		known->start &= ~overlap;
		known->end &= ~overlap;
	}
	thread->known[thread->next_known++ % FL_KNOWN_AREAS] = thread->area;
	return 0;
}

/* Makes the known mapping that holds the address the thread's last, and says whether there is one. */
__noinline int fl_recall_area(struct fl_thread *thread, __u64 address)
{
	if (!thread)
		return 0;
	for (int index = 0; index < FL_KNOWN_AREAS; index++) {
		if (in_area(&thread->known[index], address)) {
			thread->area = thread->known[index];
			return 1;
		}
	}
	return 0;
}

/* Asks the kernel for the running thread's mapping at an address. This fails while another thread changes mappings. */
__noinline int fl_search_area(struct fl_thread *thread, __u64 address)
{
	struct fl_session *session = thread ? element(&fl_sessions, thread->session) : NULL;
	struct fl_control *control = element(&fl_control, 0);
	__u64 private_version, other_version;
	struct area_search search = {};

	if (!session || !control)
		return false;
	private_version = session->versions[0];
	other_version = session->versions[1];
	search.page_bits = control->page_bits;
	if (bpf_find_vma(bpf_get_current_task_btf(), address, note_area, &search, 0))
		return false;
	if (search.file && (session->by_mapping || search.area.end - search.area.start >= LEAST_NAMED_BYTES))
		fl_keep_path(search.area.object, search.file);
	thread->area = search.area;
	thread->area.version = search.area.backing != FL_BACKING_PRIVATE ? other_version : private_version;
	thread->searches++;
	fl_remember_area(thread);
	return true;
}

static __always_inline __u32 area_region(const struct fl_thread *thread)
{
	return thread->area.object > FL_AREA_STACK ? FL_REGION_FILE : FL_REGION_ANONYMOUS;
}

/*
 * The fault programs run with interrupts off, where the kernel ends a search by interrupting itself. That can cost
 * more than the fault, so each thread remembers mappings. If a search fails, an outdated one is the best guess.
 */
static __always_inline __u32 mapped_region(struct fl_thread *thread, const struct fl_session *session, __u64 address)
{
	bool known = in_area(&thread->area, address) || fl_recall_area(thread, address);

	if (known && thread->area.version == area_version(session, &thread->area) && !session->always_search)
		return area_region(thread);
	return fl_search_area(thread, address) || known ? area_region(thread) : FL_REGION_OTHER;
}

/* Sets a bracket's region and backing from its address. */
static __always_inline void place(struct fl_thread *thread, const struct fl_session *session, struct fl_bracket *bracket)
{
	__u32 region = session->foreign ? mapped_region(thread, session, bracket->address) : listed_region(bracket->address);

	bracket->region = region;
	if (region == FL_REGION_OTHER)
		bracket->backing = FL_BACKING_UNKNOWN;
	else if (session->foreign)
		bracket->backing = thread->area.backing;
	else if (region == FL_REGION_TRACE || region == FL_REGION_SNAPSHOT)
		bracket->backing = FL_BACKING_PRIVATE_FILE;
	else
		bracket->backing = FL_BACKING_PRIVATE;
}

/* Adds time on the thread's last mapping to fl_mappings. Sizes are cut to five bits, or a heap would fill it. */
__noinline int fl_charge_mapping(struct fl_thread *thread, __u64 count, __u64 ns)
{
	struct fl_tally none = {}, *tally;
	struct fl_mapping_key key = {};
	struct fl_session *session;
	__u64 bytes, cut;

	if (!thread)
		return 0;
	bytes = thread->area.end - thread->area.start;
	cut = positive(log2_floor(bytes) - 4);
	key = (struct fl_mapping_key){ thread->session, thread->tid, thread->area.object, bytes >> cut << cut };
	tally = bpf_map_lookup_elem(&fl_mappings, &key);
	if (!tally && !bpf_map_update_elem(&fl_mappings, &key, &none, BPF_NOEXIST))
		tally = bpf_map_lookup_elem(&fl_mappings, &key);
	if (tally) {
		tally->count += count;
		tally->ns += ns;
		return 0;
	}
	session = element(&fl_sessions, thread->session);
	if (session)
		__sync_fetch_and_add(&session->lost_records, 1);
	return 0;
}
