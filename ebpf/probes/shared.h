/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The records, enums and limits that the probes and Rust share. Rust's view is generated from this file, so it
 * includes nothing. Records are made of fixed-width integers, with no hidden padding.
 */
#pragma once

typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16;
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

/* CPUs whose part of a process's memory counters is read. */
#define FL_MAX_CPUS 1024
/* Of dense events, one in so many is timed. */
#define FL_ONE_IN 8
/* A variance is kept in units of 2^FL_VARIANCE_BITS ns, squared. */
#define FL_VARIANCE_BITS 6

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
	FL_ROW_LOCK_WAIT,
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
	FL_KIND_MPROTECT,
	FL_KIND_FORK,
	FL_KIND_SIGRETURN,
	FL_KIND_OTHER_CALL,
	FL_KIND_FAULT,
	FL_KIND_COMPACTION,
	FL_KIND_RECLAIM,
};

/* Each fault has one of the kinds below FL_FAULT_HUGE, and may have later ones besides. */
enum fl_fault_kind {
	FL_FAULT_FIRST_TOUCH,
	FL_FAULT_REPEAT,
	FL_FAULT_COPY,
	FL_FAULT_FILE,
	FL_FAULT_REMAP,
	FL_FAULT_HUGE,
	FL_FAULT_MAJOR,
	FL_FAULT_SHARED,
	FL_FAULT_ZERO_PAGE,
	FL_FAULT_AFTER_READ,
	FL_FAULT_KINDS,
};

/* Faults that take about as long as each other. */
enum fl_fault_class {
	FL_CLASS_NEW_PAGE,
	FL_CLASS_COPY,
	FL_CLASS_FILE,
	FL_CLASS_NO_PAGE,
	FL_CLASS_HUGE,
	FL_CLASS_MAJOR,
	FL_CLASS_FAILED,
	FL_CLASSES,
};

/* Where a mapping's pages come from. */
enum fl_backing {
	FL_BACKING_PRIVATE,
	FL_BACKING_SHARED,
	FL_BACKING_HUGETLB,
	FL_BACKING_PRIVATE_FILE,
	FL_BACKING_SHARED_FILE,
	FL_BACKING_UNKNOWN,
};

/* Whether a bracket is open, and whether the clock was read then. */
enum fl_timing {
	FL_CLOSED,
	FL_UNTIMED,
	FL_TIMED,
	/* Timed, and it stands for FL_ONE_IN. */
	FL_SAMPLED,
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

/* When an enrolled thread's account begins. */
enum fl_start {
	FL_START_NOW,
	FL_START_AT_EXEC,
	/* At its birth, if that was after the session's start. The time since then is a gap. */
	FL_START_AT_BIRTH,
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
	/* An fl_timing. */
	__u64 timing;
	__u64 since_ns;
	/* The thread's raw virtual time then. What that has gained since is the bracket's own time. */
	__u64 raw_ns;
	__u64 stamp_ns;
	__u64 address;
	/* A call's length; a fault's instruction. */
	__u64 extent;
	__u64 stalled_ns[FL_STALLS];
	/* The thread's off_ns and kernel_ns together when it opened. */
	__u64 charged_ns;
	/* The pages that the kernel allocated for user memory inside it, and how many allocations were huge. */
	__u64 pages;
	__u64 huge;
	__u32 row;
	__u32 region;
	__u32 backing;
	/* FL_SEEN_* */
	__u32 seen;
};
/* The page was mapped already; the access was a write; the new page was not cleared, so it was for a copy. */
#define FL_SEEN_PRESENT 1
#define FL_SEEN_WRITE 2
#define FL_SEEN_UNCLEARED 4
/* The call may give memory back; it started a process. */
#define FL_SEEN_RELEASE 8
#define FL_SEEN_PROCESS 16
/* The page was in shared memory already. */
#define FL_SEEN_WARM 32

/* The latest timed faults of one class. */
struct fl_mean {
	__u64 count;
	__u64 sum_ns;
	__u64 ns;
};

/* From the end of a system call that left work for the way back to user mode, until the thread is next seen. */
struct fl_tail {
	__u64 is_open;
	__u64 raw_ns;
	/* The kernel's tick counts for the thread then. */
	__u64 user_ns;
	__u64 system_ns;
	/* Ticks that earlier tails were too short to be charged. */
	__u64 owed_ns;
	/* All tails together, and what was charged of them, up to a tick for each. These bound the error. */
	__u64 total_ns;
	__u64 coarse_ns;
};

/* The kernel's own totals for a thread. */
struct fl_usage {
	__u64 cpu_ns;
	__u64 runqueue_ns;
	__u64 faults;
	__u64 major_faults;
};

/* A mapping call or fork that the clock has found a thread in, sample after sample. */
struct fl_long_call {
	__u64 samples;
	__u64 period_ns;
	__u64 first_ns;
	__u64 last_ns;
	/* A hash of the registers, which tells the call from the next. */
	__u64 registers;
	/* The thread's faults and its process's resident pages at the first sample, and whether those have changed. */
	__u64 faults;
	__u64 pages;
	__u64 has_progressed;
	__u64 address;
	__u64 extent;
	__u32 kind;
	__u32 detail;
};

/* The times in which the hooks did not measure a thread. See gaps.h. */
struct fl_gaps {
	/* When the present one began, or zero. */
	__u64 since_ns;
	/* The length of those that have ended. */
	__u64 ns;
	/* What the hooks that stay on have charged in them. */
	__u64 spent_ns[FL_ROWS];
	/* The clock's samples: in the kernel by row, with every fault under FL_ROW_FAULT_OTHER, and in user code. */
	__u64 samples[FL_ROWS];
	__u64 user_samples;
	/* Those of a thread that had not joined a burst which was under way. */
	__u64 early_samples;
	/* The count and bytes of the forks and long calls, and the sampled time of all. */
	struct fl_tally calls[FL_KIND_FAULT];
	struct fl_long_call long_call;
	/* The shootdowns that it received. */
	__u64 shootdowns;
	/* When the thread began to exit, and its CPU clock then. */
	__u64 exit_ns;
	__u64 exit_cpu_ns;
};

#define FL_RECENT_FAULTS 64
#define FL_CALL_NUMBERS 128

/* One of a command's mappings. */
struct fl_area {
	__u64 start;
	__u64 end;
	/* A file's identity, or one of FL_AREA_*. */
	__u64 object;
	/* Its session's count of the changes that could have replaced it, when it was seen. */
	__u64 version;
	__u32 backing;
	/* For hugetlb, the small pages in one of its own. Of files, only those that live in memory have 1. */
	__u32 pages;
};
#define FL_KNOWN_AREAS 8
#define FL_RECENT_FILE_BITS 3
#define FL_RECENT_FILES (1 << FL_RECENT_FILE_BITS)
#define FL_AREA_ANONYMOUS 0
#define FL_AREA_HEAP 1
#define FL_AREA_STACK 2
#define FL_AREA_UNNAMED_FILE 3

#define FL_EVENT_MAJOR 1
#define FL_EVENT_FAILED 2
#define FL_EVENT_HUGE 4
#define FL_EVENT_ESTIMATED 8

struct fl_event {
	__u64 start_ns;
	__u64 virtual_ns;
	__u64 duration_ns;
	__u64 address;
	__u64 extent;
	__u64 stalled_ns[FL_STALLS];
	__u64 released_bytes;
	/* More than one for a run of untimed faults, alike and on consecutive pages. The rest is of the first. */
	__u64 count;
	__u32 pid;
	__u32 tid;
	/* A call's call_detail; the pages that a fault got. */
	__u32 detail;
	__u8 kind;
	__u8 region;
	__u8 flags;
	__u8 fault_kind;
};

/* One thread's waits for the address-space lock. */
struct fl_lock_waits {
	__u64 count;
	__u64 ns;
	__u64 in_faults_ns;
	/* The parts of `ns` that the scheduler's hooks have put in their own rows. */
	__u64 blocked_ns;
	__u64 runqueue_ns;
	/* The wait that is under way: the clocks and those rows at its start, and whether faultline has the lock. */
	__u64 since_ns;
	__u64 since_raw_ns;
	__u64 since_blocked_ns;
	__u64 since_runqueue_ns;
	__u64 is_our_doing;
	/* Whether contention_begin has seen it, so that its end will be seen between bursts too. */
	__u64 is_contended;
	/* When it got the lock. */
	__u64 held_since_ns;
};

/* Flushes of other CPUs' TLBs. */
struct fl_shootdowns {
	__u64 sent;
	__u64 received;
	/* Those received while its virtual clock ran. */
	__u64 in_own_code;
};

/* What a stack is to blame for. The last is for counting. */
enum fl_blame {
	FL_BLAME_FIRST_TOUCH,
	FL_BLAME_REPEAT,
	FL_BLAME_ZERO_PAGE,
	FL_BLAME_COPY,
	FL_BLAME_FILE_COPY,
	FL_BLAME_FILE,
	FL_BLAME_SHARED,
	FL_BLAME_REGAIN,
	FL_BLAME_RELEASE,
	FL_BLAME_CALL,
	FL_BLAME_LOCK,
	FL_BLAME_SHOOTDOWN,
	FL_BLAME_FORK,
	FL_BLAME_SIGNAL,
	FL_BLAME_STALL,
	FL_BLAMES,
};

/*
 * One thread's account.
 *
 * Its raw virtual time is now - start_ns - off_ns - kernel_ns. The scheduler's hooks can interrupt the others, so
 * the two groups write different fields.
 */
/* Where a thread's Python state was found. See python.h. */
struct fl_python_search {
	/* The thread pointer, and the thread-local variable that holds the state. */
	__u64 pointer;
	__u64 variable;
	__u64 version;
	__u64 misses;
	__u64 searched_ns;
};

#define FL_PYTHON_RING_BYTES (4 << 20)
#define FL_PYTHON_FRAMES 128
#define FL_PYTHON_TEXT_BYTES 512
#define FL_PYTHON_CODE_SLOTS 16384

/* An instruction, by its code's id and its offset in bytes. With no code, `offset` is an address on the C stack. */
struct fl_python_frame {
	__u64 code;
	__u64 offset;
};

struct fl_python_stack {
	/* Zero, which tells this from an fl_python_code. */
	__u64 no_id;
	__u64 time_ns;
	/* An address in the innermost C frame of the interpreter. Zero if `frames` have it. */
	__u64 c_frame;
	__u64 depth;
	__u32 pid;
	/* Zero unless it goes with a sample. */
	__u32 tid;
	/* Innermost first. */
	struct fl_python_frame frames[FL_PYTHON_FRAMES];
};

struct fl_python_text {
	/* The bytes of each character. */
	__u32 width;
	__u32 bytes;
	__u8 data[FL_PYTHON_TEXT_BYTES];
};

/* Its table of lines follows it. */
struct fl_python_code {
	__u64 id;
	__u32 first_line;
	__u32 table_bytes;
	struct fl_python_text name;
	struct fl_python_text file;
};

struct fl_thread {
	__u32 state;
	__u32 session;
	__u32 pid;
	__u32 tid;
	__u8 name[16];
	__u64 task;
	/* With the address of the task, this tells it from a later one. */
	__u64 birth_ns;
	__u64 start_ns;
	__u64 end_ns;

	/* Written by the scheduler's hooks. */
	__u64 off_ns;
	__u64 off_since_ns;
	__u64 runnable_since_ns;
	__u64 slept_idle_ns;
	__u64 switches;
	/* The kernel's CPU clock at the start, what it had gained at the last switch, and the probes' figure then. */
	__u64 cpu_base_ns;
	__u64 cpu_clock_ns;
	__u64 cpu_probed_ns;
	/* The kernel's count of time in a KVM guest at the start, and what it had gained at the last switch. */
	__u64 guest_base_ns;
	__u64 guest_ns;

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
	struct fl_tail tail;
	/* One more than the index of its address space's record, or zero. */
	__u64 space;
	__u64 call_number;
	/* The kernel's tick count, and kernel_ns, when the call began. */
	__u64 call_system_ns;
	__u64 call_kernel_ns;
	/* By how much the last brk or mremap shrank memory, and the totals of each. */
	__u64 released_bytes;
	__u64 brk_released_bytes;
	__u64 mremap_released_bytes;
	/* The bytes under advice that gives memory back. */
	__u64 madvise_released_bytes;
	__u32 call_kind;
	/* The advice of madvise; the flags of mmap. */
	__u32 call_detail;
	__u64 faults[FL_FAULT_ROWS];
	/* Here `bytes` counts pages. */
	struct fl_tally kinds[FL_FAULT_KINDS];
	/* The open fault's time in stalls, on the CPU. */
	__u64 fault_stall_ns;
	/* The time of the faults that were taken inside calls. */
	__u64 nested_fault_ns;
	/* See swap_mark(), when the open fault began. */
	__u64 swap_mark;
	__u64 signals;
	__u64 fault_signals;
	__u64 signal_ns;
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
	/* For each kind of call, its own time on the CPU less what it populated, and the resident pages that it freed. */
	__u64 call_cpu_ns[FL_KIND_FAULT];
	__u64 freed_pages[FL_KIND_FAULT];
	/* If a fork copied its page tables, how long that took. */
	__u64 copying_ns;
	struct fl_lock_waits locks;
	struct fl_shootdowns shootdowns;
	/* The thread's sleep and its bytes from disk when the open fault began, and that fault's own time once it is over. */
	__u64 fault_asleep_ns;
	__u64 fault_read_bytes;
	__u64 fault_ns;
	/* Where it last faulted on a file, by a hash of the file. */
	__u64 file_addresses[FL_RECENT_FILES];
	struct fl_tally stalls[FL_STALLS];
	__u64 stall_since_ns;
	__u64 stall_stamp_ns;
	__u64 stall_raw_ns;

	/* For timing a share of dense events. See sampling.h. */
	__u64 untimed_faults;
	__u64 untimed_calls;
	__u64 fault_variance;
	__u64 call_variance;
	struct fl_mean means[FL_CLASSES];
	/* The run of faults that is not published yet, and what publishing takes. */
	struct fl_event run;
	__u64 publish_ns;
	__u64 timed_faults;
	__u16 recent_buckets[FL_RECENT_FAULTS];
	__u64 random;
	__u64 calls_are_dense;
	__u64 burst_since_ns;
	__u64 burst_calls;
	__s16 quick_calls[FL_CALL_NUMBERS];

	/* The kernel's totals at the start, and at the last sweep or the end. */
	struct fl_usage first_usage;
	struct fl_usage usage;
	struct fl_gaps gaps;

	/* For a command: the mapping that the thread touched last, and the searches made for the open fault. */
	struct fl_area area;
	__u64 searches;
	__u64 next_known;
	struct fl_area known[FL_KNOWN_AREAS];

	struct fl_python_search python;
};

/* What one probed event costs beyond its bracket, and how much of its whole cost is the probes' doing. */
struct fl_cost {
	__u64 outside_ns;
	__u64 probe_ns;
	/* What the probes add if they do not time it. */
	__u64 untimed_ns;
};

struct fl_costs {
	struct fl_cost fault;
	struct fl_cost call;
	/* What searching the mappings adds to a fault. */
	__u64 search_ns;
	/* From the delivery of a signal to its handler's first instruction. */
	__u64 signal_ns;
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
	/* Whether it is between two bursts. */
	__u64 is_paused;
	/* The user who watches, or zero for root. */
	__u64 user;
	__u64 start_ns;
	/* Whether faults are also added up for each mapping. */
	__u64 by_mapping;
	struct fl_costs costs;
	/* For calibration: whether every fault's mapping is searched for, and an fl_timing for every call, or zero. */
	__u64 always_search;
	__u64 call_timing;
	/* An fl_timing: whether faults are timed just now, and whether as a sample. User space sets it. */
	__u64 fault_timing;
	/* Some thread's mean time for each class of fault, and latency bucket, for one that has had few timed. */
	__u64 usual_ns[FL_CLASSES];
	__u64 usual_bucket;
	/* Huge and major faults, which are too slow to be estimated well. */
	__u64 slow_faults;
	/* Counts of the changes that could have replaced private anonymous memory, and any other mapping. */
	__u64 versions[2];
	__u64 lost_threads;
	__u64 lost_records;
	struct fl_reader readers[FL_MAX_READERS];
	__u64 latencies[FL_BUCKETS];
};

/* What measuring has cost on one CPU. It fills a cache line. */
struct fl_cpu {
	/* What the row `probe` has gained. */
	__u64 probe_ns;
	/* The events that ran a hook and were not measured, as those of every other process are. */
	__u64 faults;
	__u64 calls;
	/* Every context switch. */
	__u64 switches;
	/* The clock's samples of measured threads. */
	__u64 samples;
	__u64 filler[3];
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
	__u64 page_bits;
	__u64 tick_ns;
	/* Whether a fault leaves no mark in the saved flags, as under QEMU's emulation. */
	__u64 faults_are_unmarked;
	/* The loading process's first thread. */
	__u64 loader;
	/* The mm_struct whose lock that process was last seen to hold. */
	__u64 space_being_read;
	/* Where each CPU's own data lies, and a word through which a pointer becomes a number. */
	__u64 cpus;
	__u64 cpu_offsets[FL_MAX_CPUS];
	__u64 scratch;
};

/* One thread's faults on mappings of one object and about one size. */
struct fl_mapping_key {
	__u32 session;
	__u32 tid;
	__u64 object;
	__u64 bytes;
};

/* A session's faults on one file. Under the object FL_AREA_ANONYMOUS are those on swap. */
struct fl_file {
	__u64 faults;
	__u64 major;
	/* Those that came just after the one before. */
	__u64 in_order;
	__u64 read_bytes;
	__u64 ns;
	__u64 asleep_ns;
	__u64 mapped_bytes;
};

/* A file's path, from its name up to the root. */
struct fl_path {
	__u8 names[FL_PATH_DEPTH][FL_NAME_BYTES];
};

/* What a call did to anonymous memory. */
enum fl_effect {
	FL_EFFECT_MAP,
	FL_EFFECT_RESERVE,
	FL_EFFECT_COMMIT,
	FL_EFFECT_PURGE,
	FL_EFFECT_UNMAP,
	/* From here up the record is of a culprit, and the rest is its fl_blame. */
	FL_EFFECT_BLAME,
};

/* What is copied of a stack, from the start of the page that the stack pointer is in. */
#define FL_SITE_STACK_BYTES 16384
#define FL_SITE_RING_BYTES (16 << 20)
#define FL_CULPRIT_RING_BYTES (2 << 20)
/* Calls are sampled apart by the power of two of their size, and by whether they release. */
#define FL_SITE_CLASSES 128

/* A call that changed anonymous memory. In the ring, the copy of its stack follows it if one was taken. */
struct fl_site_call {
	__u64 start_ns;
	__u64 end_ns;
	__u64 address;
	__u64 bytes;
	/* What mremap moved. */
	__u64 old_address;
	__u64 old_bytes;
	__u64 populated;
	__u64 ip;
	__u64 sp;
	__u64 fp;
	__u64 lr;
	__u32 pid;
	__u32 kind;
	__u32 effect;
	__u32 weight;
	/* The part of the copy that is stack. */
	__u32 stack_start;
	__u32 stack_end;
};

struct fl_site_class {
	__u64 window;
	__u64 calls;
};

struct fl_sites {
	__u64 is_read;
	/* Calls that found the ring full. */
	__u64 lost;
	struct fl_site_class classes[FL_SITE_CLASSES];
	__u64 are_culprits_read;
	struct fl_site_class culprits[FL_BLAMES];
};
