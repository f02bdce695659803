/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The few kernel types and numbers that the probes use. Fields are relocated against the running kernel's BTF at
 * load, so only their names and types matter. Compare them with
 * `bpftool btf dump file /sys/kernel/btf/vmlinux format c`.
 */
#pragma once

#include "shared.h"

/* What libbpf's headers expect to find. */
typedef unsigned short __u16;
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
	MAP_ANONYMOUS = 0x20,
	TMPFS_MAGIC = 0x01021994,
	HUGETLBFS_MAGIC = 0x958458f6,
};

enum {
	TASK_RUNNING = 0,
	TASK_DEAD = 0x80,
};

/* Registers are read as words of `struct pt_regs`, whose layout is ABI too. */
#if defined(FL_ARCH_x86_64)
enum { REG_ARG0 = 14, REG_ARG1 = 13, REG_ARG2 = 12, REG_ARG3 = 7, REG_IP = 16, REG_MODE = 17, REGS = 21 };
enum {
	NR_READ = 0, NR_MMAP = 9, NR_MUNMAP = 11, NR_BRK = 12, NR_PREAD = 17, NR_MREMAP = 25, NR_MADVISE = 28,
	NR_MLOCK = 149, NR_EXIT_GROUP = 231, NR_MLOCK2 = 325,
};
#define IS_32_BIT(mode) ((__u16)(mode) == 0x23)
#elif defined(FL_ARCH_aarch64)
enum { REG_ARG0 = 0, REG_ARG1 = 1, REG_ARG2 = 2, REG_ARG3 = 3, REG_IP = 32, REG_MODE = 33, REGS = 34 };
enum {
	NR_READ = 63, NR_PREAD = 67, NR_EXIT_GROUP = 94, NR_BRK = 214, NR_MUNMAP = 215, NR_MREMAP = 216,
	NR_MMAP = 222, NR_MLOCK = 228, NR_MADVISE = 233, NR_MLOCK2 = 284,
};
#define IS_32_BIT(mode) ((mode) & 0x10)
#else
#error "the probes know the registers and system calls of x86-64 and aarch64 only"
#endif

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

struct mm_struct {
	unsigned long start_brk;
	unsigned long brk;
	unsigned long start_stack;
};

struct vm_area_struct {
	unsigned long vm_start;
	unsigned long vm_end;
	struct mm_struct *vm_mm;
	struct file *vm_file;
};

struct task_struct {
	/* Called `state` before Linux 5.14, which is older than bpf_find_vma() and so not supported. */
	unsigned int __state;
	/* Its width is not the same in all kernels, so only its low byte is read. */
	int on_cpu;
	struct sched_entity se;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	unsigned long min_flt;
	unsigned long maj_flt;
	char comm[16];
	struct files_struct *files;
};

struct hw_perf_event {
	struct task_struct *target;
};

struct perf_event {
	struct hw_perf_event hw;
};

#pragma clang attribute pop
