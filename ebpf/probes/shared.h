/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The records, enums and limits that the probes and Rust share. Rust's view is generated from this file, so it
 * includes nothing. Records are made of fixed-width integers, with no hidden padding.
 */
#pragma once

typedef unsigned char __u8;
typedef unsigned int __u32;
typedef unsigned long long __u64;

/* Threads that are measured at once. */
#define FL_MAX_THREADS 4096
/* Jobs and commands that are measured at once. */
#define FL_MAX_SESSIONS 256
/* Readers of one session's events. */
#define FL_MAX_READERS 4
/* Mappings of the loading process whose use is known. */
#define FL_RANGE_BITS 15
#define FL_MAX_RANGES (1 << FL_RANGE_BITS)
/* Latencies get 2^FL_BUCKET_BITS buckets for each power of two. */
#define FL_BUCKET_BITS 3
#define FL_BUCKETS 320
/* The components of a mapped file's path that are kept, and the bytes of each. */
#define FL_PATH_DEPTH 16
#define FL_NAME_BYTES 128

/* Where a thread's time goes when it is not running its own code. */
enum fl_row {
	FL_ROW_FAULT_TRACE,
	FL_ROW_FAULT_GUEST,
	FL_ROW_FAULT_OTHER,
	FL_ROW_MMAP,
	FL_ROW_MUNMAP,
	FL_ROW_MADVISE,
	FL_ROW_KERNEL_OTHER,
	FL_ROW_TIER,
	FL_ROW_RUNQUEUE,
	FL_ROW_BLOCKED,
	FL_ROW_IDLE,
	FL_ROW_PROBE,
	FL_ROWS,
};
#define FL_FAULT_ROWS 3

/* What happened. Those below FL_KIND_FAULT are system calls. */
enum fl_kind {
	FL_KIND_MMAP,
	FL_KIND_MUNMAP,
	FL_KIND_MADVISE,
	FL_KIND_READ,
	FL_KIND_MREMAP,
	FL_KIND_BRK,
	FL_KIND_MLOCK,
	FL_KIND_OTHER_CALL,
	FL_KIND_FAULT,
	FL_KIND_COMPACTION,
	FL_KIND_RECLAIM,
};

enum fl_region {
	FL_REGION_OTHER,
	FL_REGION_GUEST,
	FL_REGION_TABLE,
	FL_REGION_BUFFER,
	FL_REGION_TRACE,
	FL_REGION_SNAPSHOT,
	FL_REGION_POOL,
	FL_REGION_ANONYMOUS,
	FL_REGION_FILE,
	FL_REGION_UNKNOWN,
};

enum fl_state {
	FL_STATE_FREE,
	/* A held command: nothing is recorded until it calls exec. */
	FL_STATE_AWAITING_EXEC,
	FL_STATE_LIVE,
	FL_STATE_ENDED,
};

/* What a thread of the loading process says that it is doing. */
enum fl_activity {
	FL_ACTIVITY_WORK,
	FL_ACTIVITY_IDLE,
	FL_ACTIVITY_TIER,
	FL_ACTIVITY_POPULATE,
};

enum fl_stall {
	FL_STALL_COMPACTION,
	FL_STALL_RECLAIM,
	FL_STALLS,
};

/* Why enrolling gave no slot. */
enum fl_refusal {
	FL_REFUSED_FULL = FL_MAX_THREADS,
	FL_REFUSED_TAKEN,
	FL_REFUSED_GONE,
};

struct fl_tally {
	__u64 count;
	__u64 bytes;
	__u64 ns;
};

/* A fault or a system call that has begun and not ended. */
struct fl_bracket {
	/* Zero while it is closed. */
	__u64 since_ns;
	/* The thread's raw virtual time then. What that has gained since is the bracket's own time. */
	__u64 raw_ns;
	__u64 stamp_ns;
	__u64 address;
	/* A call's length; a fault's instruction. */
	__u64 extent;
	__u64 stalled_ns[FL_STALLS];
	__u32 row;
	__u32 region;
};

/* One of a command's mappings. */
struct fl_area {
	__u64 start;
	__u64 end;
	/* A file's identity, or one of FL_AREA_*. */
	__u64 object;
	/* Its session's count of the changes that could have replaced it, when it was seen. */
	__u64 version;
};
#define FL_KNOWN_AREAS 8
#define FL_AREA_ANONYMOUS 0
#define FL_AREA_HEAP 1
#define FL_AREA_STACK 2
#define FL_AREA_UNNAMED_FILE 3

/*
 * One thread's account.
 *
 * Its raw virtual time is now - start_ns - off_ns - kernel_ns. The scheduler's hooks can interrupt the others, so
 * the two groups write different fields.
 */
struct fl_thread {
	__u32 state;
	__u32 session;
	__u32 pid;
	__u32 tid;
	__u8 name[16];
	__u64 task;
	__u64 start_ns;
	__u64 end_ns;

	/* Written by the scheduler's hooks. */
	__u64 off_ns;
	__u64 off_since_ns;
	__u64 runnable_since_ns;
	__u64 slept_idle_ns;
	/* The kernel's CPU clock at the start, what it had gained at the last switch, and the probes' figure then. */
	__u64 cpu_base_ns;
	__u64 cpu_clock_ns;
	__u64 cpu_probed_ns;

	/* Written by the thread itself, in user space. */
	__u64 activity;
	__u64 activity_region;
	/* Raw virtual time spent in finished idle and tier spans, and its value when the present one began. */
	__u64 idle_ns;
	__u64 tier_ns;
	__u64 paused_at_ns;
	__u64 tier_spans;

	/* Written by the other hooks. */
	__u64 kernel_ns;
	__u64 last_stamp_ns;
	__u64 spent_ns[FL_ROWS];
	struct fl_bracket fault;
	struct fl_bracket call;
	__u32 call_kind;
	/* The advice of madvise; the flags of mmap. */
	__u32 call_detail;
	__u64 faults[FL_FAULT_ROWS];
	__u64 longest_fault_ns;
	__u64 populated;
	/* The kernel's own counts at the start, and what they have gained. */
	__u64 rusage_base;
	__u64 major_base;
	__u64 rusage_faults;
	__u64 major_faults;
	/* Faults that the kernel counted outside any call and the probes did not see. */
	__u64 missed_faults;
	struct fl_tally calls[FL_KIND_FAULT];
	struct fl_tally stalls[FL_STALLS];
	__u64 stall_since_ns;
	__u64 stall_stamp_ns;
	/* For a command: the mapping that the thread touched last, and the searches made for the open fault. */
	struct fl_area area;
	__u64 searches;
	__u64 next_known;
	struct fl_area known[FL_KNOWN_AREAS];
};

/* What one probed event costs beyond its bracket, and how much of its whole cost is the probes' doing. */
struct fl_cost {
	__u64 outside_ns;
	__u64 probe_ns;
};

struct fl_reader {
	/* A bit for each fl_kind that it wants; zero while nobody reads. */
	__u64 kinds;
	__u64 least_ns;
	__u64 produced;
	__u64 dropped;
};

/* What the threads of one job or command share. */
struct fl_session {
	/* Whether the threads are another program's: then children are followed and mappings looked up. */
	__u64 foreign;
	/* Whether faults are also added up for each mapping. */
	__u64 by_mapping;
	struct fl_cost fault_cost;
	struct fl_cost call_cost;
	/* What searching the mappings adds to a fault. Calibration finds it by searching every time. */
	__u64 search_ns;
	__u64 always_search;
	/* Counts of the changes that could have replaced an anonymous mapping, and a file's. */
	__u64 versions[2];
	__u64 lost_threads;
	__u64 lost_records;
	struct fl_reader readers[FL_MAX_READERS];
	__u64 latencies[FL_BUCKETS];
};

struct fl_range {
	__u64 start;
	/* The end is page-aligned, which leaves its low byte for the fl_region. */
	__u64 end_and_region;
};

/* Ranges by falling address. There are two copies: user space writes one while the probes read the other. */
struct fl_ranges {
	__u64 count;
	struct fl_range ranges[FL_MAX_RANGES];
};

struct fl_control {
	/* Its low bit says which copy of the ranges is current. */
	__u64 ranges_version;
	/* Slots from here up have never been used. */
	__u64 fresh_slot;
	/* The depth of the loader's PID namespace. */
	__u64 pid_level;
};

#define FL_EVENT_MAJOR 1
#define FL_EVENT_FAILED 2

struct fl_event {
	__u64 start_ns;
	__u64 virtual_ns;
	__u64 duration_ns;
	__u64 address;
	__u64 extent;
	__u64 stalled_ns[FL_STALLS];
	__u32 pid;
	__u32 tid;
	__u32 detail;
	__u8 kind;
	__u8 region;
	__u8 flags;
	__u8 filler;
};

/* One thread's faults on mappings of one object and about one size. */
struct fl_mapping_key {
	__u32 session;
	__u32 tid;
	__u64 object;
	__u64 bytes;
};

/* A file's path, from its name up to the root. */
struct fl_path {
	__u8 names[FL_PATH_DEPTH][FL_NAME_BYTES];
};
