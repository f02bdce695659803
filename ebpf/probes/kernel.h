/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The few kernel types and numbers that the probes use. Fields are relocated against the running kernel's BTF at
 * load, so only their names and types matter. Compare them with
 * `bpftool btf dump file /sys/kernel/btf/vmlinux format c`.
 */
#pragma once

#include "shared.h"

/* What libbpf's headers expect to find. */
typedef int __s32;
typedef long long __s64;
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u32 __wsum;
typedef _Bool bool;
enum { false, true };

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

/* From the user-space ABI, which does not change. */
enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_HASH_OF_MAPS = 13,
	BPF_MAP_TYPE_QUEUE = 22,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_NOEXIST = 1,
	BPF_F_NO_PREALLOC = 1,
	BPF_F_MMAPABLE = 1 << 10,
	BPF_RB_NO_WAKEUP = 1,
	EEXIST = 17,
	MAX_ERRNO = 4095,
	SIGKILL = 9,
	/* A bit for each signal that dumps core: QUIT, ILL, TRAP, ABRT, BUS, FPE, SEGV, XCPU, XFSZ and SYS. */
	CORE_SIGNALS = 0x830009f8,
	SIG_DFL = 0,
	SIG_IGN = 1,
	CLONE_VM = 0x100,
	CLONE_THREAD = 0x10000,
	MAP_SHARED = 1,
	MAP_FIXED = 0x10,
	MAP_ANONYMOUS = 0x20,
	MAP_LOCKED = 0x2000,
	MAP_POPULATE = 0x8000,
	MAP_HUGETLB = 0x40000,
	MADV_DONTNEED = 4,
	MADV_FREE = 8,
	MADV_REMOVE = 9,
	MADV_PAGEOUT = 21,
	MADV_POPULATE_WRITE = 23,
	MADV_DONTNEED_LOCKED = 24,
	TMPFS_MAGIC = 0x01021994,
	HUGETLBFS_MAGIC = 0x958458f6,
};

/* The kernel's own numbers, the same from Linux 6.1 to 7.3. */
enum {
	TASK_RUNNING = 0,
	TASK_DEAD = 0x80,
	PF_EXITING = 0x4,
	PF_IO_WORKER = 0x10,
	/* From Linux 6.4, which gave vhost's threads to their process. The bit was free before. */
	PF_USER_WORKER = 0x4000,
	VM_MAYSHARE = 0x80,
	GFP_MOVABLE = 0x8,
	GFP_ZERO = 0x100,
	GFP_NOWARN = 0x2000,
	TLB_REMOTE_SHOOTDOWN = 1,
	TLB_REMOTE_SEND_IPI = 4,
	/* The low bits of a semaphore's owner are flags. */
	RWSEM_OWNER_FLAGS = 7,
	/* In its count. */
	RWSEM_WRITER_LOCKED = 1,
	MM_FILEPAGES = 0,
	MM_ANONPAGES = 1,
	MM_SWAPENTS = 2,
	MM_SHMEMPAGES = 3,
};

/* Registers are read as words of `struct pt_regs`, whose layout is ABI too. */
#if defined(FL_ARCH_x86_64)
enum { REG_ARG0 = 14, REG_ARG1 = 13, REG_ARG2 = 12, REG_ARG3 = 7, REG_CALL = 15, REG_IP = 16, REGS = 21 };
enum {
	NR_READ = 0, NR_MMAP = 9, NR_MPROTECT = 10, NR_MUNMAP = 11, NR_BRK = 12, NR_RT_SIGRETURN = 15, NR_PREAD = 17,
	NR_MREMAP = 25, NR_MADVISE = 28, NR_SHMAT = 30, NR_CLONE = 56, NR_SHMDT = 67, NR_FTRUNCATE = 77, NR_MLOCK = 149,
	NR_EXIT_GROUP = 231, NR_FALLOCATE = 285, NR_MLOCK2 = 325, NR_PKEY_MPROTECT = 329,
};
enum { NR32_MADVISE = 219, NR32_SHMAT = 397, NR32_SHMDT = 398 };
/* fork and vfork. */
#define IS_OLD_FORK(number) ((number) == 57 || (number) == 58)
/* Bits 0 and 1 of a fault's error code are FL_SEEN_PRESENT and FL_SEEN_WRITE. */
enum { X86_PF_USER = 4 };
/* TS_COMPAT, which a 64-bit program has too while it is in `int 0x80`. */
#define IN_32_BIT_CALL(task) ((task)->thread_info.status & 2)
#elif defined(FL_ARCH_aarch64)
enum { REG_ARG0 = 0, REG_ARG1 = 1, REG_ARG2 = 2, REG_ARG3 = 3, REG_CALL = 35, REG_IP = 32, REGS = 34 };
enum {
	NR_FTRUNCATE = 46, NR_FALLOCATE = 47, NR_READ = 63, NR_PREAD = 67, NR_EXIT_GROUP = 94, NR_RT_SIGRETURN = 139,
	NR_SHMAT = 196, NR_SHMDT = 197, NR_BRK = 214, NR_MUNMAP = 215, NR_MREMAP = 216, NR_CLONE = 220, NR_MMAP = 222,
	NR_MPROTECT = 226, NR_MLOCK = 228, NR_MADVISE = 233, NR_MLOCK2 = 284, NR_PKEY_MPROTECT = 288,
};
enum { NR32_MADVISE = 220, NR32_SHMAT = 305, NR32_SHMDT = 306 };
#define IS_OLD_FORK(number) false
/* TIF_32BIT. */
#define IN_32_BIT_CALL(task) ((task)->thread_info.flags & 1 << 22)
#else
#error "the probes know the registers and system calls of x86-64 and aarch64 only"
#endif
enum { NR_CLONE3 = 435, NR_PROCESS_MADVISE = 440, MOST_IOVECS = 1024 };
/* The numbers that i386 and 32-bit Arm share. */
enum { NR32_BRK = 45, NR32_OLD_MMAP = 90, NR32_MUNMAP = 91, NR32_IPC = 117, NR32_MREMAP = 163, NR32_MMAP2 = 192 };

struct perf_context {
	__u64 regs[REGS];
	__u64 sample_period;
	__u64 address;
};

struct raw_context {
	__u64 args[3];
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
	int nr;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct sched_info {
	__u64 run_delay;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct super_block {
	__u32 s_dev;
	unsigned long s_blocksize;
	unsigned long s_magic;
};

struct inode {
	struct super_block *i_sb;
	unsigned long i_ino;
	unsigned int i_nlink;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	void *private_data;
};

struct fdtable {
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

typedef struct {
	__s64 counter;
} atomic_long_t;

struct percpu_counter {
	__s64 count;
	__s32 *counters;
};

/* Until Linux 6.2 ("mm: convert mm's rss stats into percpu_counter"), with a part kept back in each thread. */
struct mm_rss_stat {
	atomic_long_t count[4];
};

struct task_rss_stat {
	int count[4];
};

struct mm_struct___before_6_2 {
	struct mm_rss_stat rss_stat;
};

struct task_struct___before_6_2 {
	struct task_rss_stat rss_stat;
};

struct bpf_array {
	/* For a per-CPU array, the per-CPU addresses of its elements. */
	char value[1];
};

struct rw_semaphore {
	atomic_long_t count;
	atomic_long_t owner;
};

struct mm_struct {
	struct rw_semaphore mmap_lock;
	struct percpu_counter rss_stat[4];
	/* Only with CONFIG_HUGETLB_PAGE. */
	atomic_long_t hugetlb_usage;
	unsigned long start_brk;
	unsigned long brk;
	unsigned long start_stack;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	struct mm_struct *vm_mm;
	unsigned long vm_flags;
	const void *vm_ops;
	struct file *vm_file;
	/* From Linux 6.4, where most faults lock only their own mapping. */
	int vm_lock_seq;
};

typedef struct {
	__u32 val;
} kuid_t;

typedef struct {
	__u32 val;
} kgid_t;

struct cred {
	kuid_t uid;
	kuid_t suid;
	kuid_t euid;
	kgid_t gid;
	kgid_t egid;
};

struct thread_info {
	unsigned long flags;
	/* Only on x86. */
	__u32 status;
};

struct task_io_accounting {
	/* Only with CONFIG_TASK_IO_ACCOUNTING. */
	__u64 read_bytes;
};

struct task_struct {
	struct thread_info thread_info;
	/* Called `state` before Linux 5.14, which is older than bpf_find_vma() and so not supported. */
	unsigned int __state;
	/* Its width is not the same in all kernels, so only its low byte is read. */
	int on_cpu;
	unsigned int flags;
	struct sched_entity se;
	/* Only with CONFIG_SCHED_INFO. */
	struct sched_info sched_info;
	__u64 start_time;
	struct mm_struct *mm;
	__u64 utime;
	__u64 stime;
	__u64 gtime;
	void *task_works;
	int pagefault_disabled;
	/* Only with CONFIG_NUMA_BALANCING. */
	unsigned long *numa_faults;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	unsigned long min_flt;
	unsigned long maj_flt;
	const struct cred *real_cred;
	char comm[16];
	struct task_io_accounting ioac;
	struct files_struct *files;
};

struct hw_perf_event {
	struct task_struct *target;
};

struct perf_event {
	struct hw_perf_event hw;
};

#pragma clang attribute pop
