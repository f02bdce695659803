/* SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-only */
/*
 * The frames of CPython 3.11 to 3.15, which are on the heap and so in no copy of a stack.
 *
 * Hooks: the sampler's clock event. Whoever else takes a stack calls fl_note_python().
 * Gives: an fl_python_stack beside each stack, and an fl_python_code for each code object that is new to the reader.
 *
 * The interpreter's state is found by its shape and not by a symbol, so a stripped or embedded Python works, from its
 * first line on. Names are copied here because a module's code is freed as soon as it has run.
 */
#pragma once

#include "events.h"

/* By session. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH_OF_MAPS);
	__uint(max_entries, FL_MAX_SESSIONS);
	__type(key, __u32);
	__array(values, struct ring);
} fl_python_rings SEC(".maps");

/* The id of the code that was last sent, by that id modulo the size. */
SHARED_ARRAY(fl_python_sent, __u64, FL_PYTHON_CODE_SLOTS);

/* Offsets in CPython's structures. scripts/python-layout prints a version's row from its headers. */
struct python_layout {
	/* Of PyThreadState. Before 3.13 `frame` leads to a _PyCFrame on the C stack, which has the frame at `cframe`. */
	__u8 thread_id, frame;
	signed char cframe;
	/* Of _PyInterpreterFrame. */
	__u8 code, previous, owner;
	/* Of PyCodeObject. */
	__u8 first_line, instructions;
	/* The sizes of PyASCIIObject and PyCompactUnicodeObject. */
	__u8 ascii, compact;
};

static const volatile struct python_layout PYTHONS[] = {
	{ 152, 56, 8, 32, 48, 69, 72, 184, 48, 72 }, /* 3.11 */
	{ 136, 56, 0, 0, 8, 70, 68, 192, 40, 56 },   /* 3.12 */
	{ 152, 72, -1, 0, 8, 70, 68, 200, 40, 56 },  /* 3.13 */
	{ 152, 72, -1, 0, 8, 74, 68, 208, 40, 56 },  /* 3.14 */
	{ 176, 72, -1, 0, 8, 74, 68, 208, 40, 56 },  /* 3.15 */
};

/* What all those versions share. */
enum {
	PY_TYPE = 8, PY_SIZE = 16, PY_TYPE_BASIC_SIZE = 32, PY_TEXT_STATE = 32, PY_BYTES_DATA = 32,
	PY_FRAME_INSTRUCTION = 56, PY_CODE_FILE = 112, PY_CODE_NAME = 128, PY_CODE_LINES = 136,
	/* A frame with this owner or a higher one is on the C stack, and marks a call of the interpreter. */
	PY_OWNED_BY_C = 3,
	PY_REFERENCE_TAGS = 3,
};

enum {
	PYTHON_VERSIONS = sizeof(PYTHONS) / sizeof(PYTHONS[0]),
	SHORT_LINE_TABLE = 1 << 10,
	LONG_LINE_TABLE = 1 << 16,
	/* A thread that runs no Python is searched this often at once, and then ever more seldom. */
	EAGER_SEARCHES = 64,
	SEARCH_PAUSE_NS = 1 << 14,
	MOST_SEARCHES = 1 << 13,
	SEARCH_STEP = 128,
	SEARCH_BYTES = FL_PYTHON_FRAMES * sizeof(struct fl_python_frame),
};

/* Thread-local variables and the values of pthread keys lie around the thread pointer, and one of them is the state. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
#if defined(FL_ARCH_x86_64)
struct thread_struct { unsigned long fsbase; };
#define THREAD_POINTER thread.fsbase
#define SEARCH_BELOW 896
#else
struct thread_struct { struct { unsigned long tp_value; } uw; };
#define THREAD_POINTER thread.uw.tp_value
#define SEARCH_BELOW 1792
#endif
struct task_struct___python { struct thread_struct thread; };
#pragma clang attribute pop

/* Zero if it cannot be read. */
static __always_inline __u64 user_word(__u64 address)
{
	__u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline __u64 innermost_frame(__u64 state, const volatile struct python_layout *layout)
{
	__u64 frame = user_word(state + layout->frame);

	return layout->cframe < 0 ? frame : user_word(frame + layout->cframe);
}

static __always_inline __u64 frame_code(__u64 frame, const volatile struct python_layout *layout)
{
	return user_word(frame + layout->code) & ~(__u64)PY_REFERENCE_TAGS;
}

/* Whether `state` is that of the thread at `pointer`, in that version, and runs code. */
__noinline int fl_is_python_state(__u64 state, __u64 pointer, __u64 version)
{
	const volatile struct python_layout *layout;
	__u64 frame;

	if (version >= PYTHON_VERSIONS)
		return false;
	layout = &PYTHONS[version];
	/* pthread_self() is the thread pointer, or a little below it. */
	if (pointer - user_word(state + layout->thread_id) >= 4096)
		return false;
	frame = innermost_frame(state, layout);
	if ((__u8)user_word(frame + layout->owner) >= PY_OWNED_BY_C)
		frame = user_word(frame + layout->previous);
	return user_word(user_word(frame_code(frame, layout) + PY_TYPE) + PY_TYPE_BASIC_SIZE) == layout->instructions;
}

/* One more than the version that `word` is a state of, or zero. */
__noinline int fl_python_version(__u64 word, __u64 pointer)
{
	if (word % 8 || word < 1 << 16 || word >> 48)
		return 0;
	for (int version = 0; version < PYTHON_VERSIONS; version++) {
		if (fl_is_python_state(word, pointer, version))
			return version + 1;
	}
	return 0;
}

static __always_inline bool is_time_to_search(struct fl_python_search *search, __u64 pointer, __u64 now_ns)
{
	if (search->pointer != pointer)
		*search = (struct fl_python_search){ .pointer = pointer };
	if (search->misses >= EAGER_SEARCHES && now_ns - search->searched_ns < search->misses * SEARCH_PAUSE_NS)
		return false;
	search->misses = lesser(search->misses + 1, MOST_SEARCHES);
	search->searched_ns = now_ns;
	return true;
}

/* Looks for the variable that holds the thread's state. `words` is room to work in. */
static __always_inline bool find_state(struct fl_python_search *search, __u64 *words)
{
	__u64 start = (search->pointer - SEARCH_BELOW) & ~(SEARCH_STEP - 1ull);

	/* In steps, since a page of it may never have been touched. */
#pragma unroll
	for (__u64 offset = 0; offset < SEARCH_BYTES; offset += SEARCH_STEP)
		bpf_probe_read_user((void *)words + offset, SEARCH_STEP, (void *)(start + offset));
#pragma nounroll
	for (__u64 index = 0; index < SEARCH_BYTES / 8; index++) {
		int found = fl_python_version(words[index], search->pointer);

		if (found) {
			search->variable = start + index * 8;
			search->version = found - 1;
			search->misses = 0;
			return true;
		}
	}
	return false;
}

/* Of a longer text the end is kept. */
static __always_inline void copy_text(struct fl_python_text *to, __u64 text, const volatile struct python_layout *layout)
{
	__u64 state = user_word(text + PY_TEXT_STATE), width = state >> 2 & 7;
	__u64 all = user_word(text + PY_SIZE) * width, bytes = lesser(all, FL_PYTHON_TEXT_BYTES - 4);
	__u64 end = text + (state & 1 << 6 ? layout->ascii : layout->compact) + all;

	asm volatile("" : "+r"(bytes));
	bytes &= FL_PYTHON_TEXT_BYTES - 1;
	to->width = width;
	to->bytes = bpf_probe_read_user(to->data, bytes, (void *)(end - bytes)) ? 0 : bytes;
}

static __always_inline bool send_code(void *ring, __u64 code, __u64 id, const volatile struct python_layout *layout, __u64 room)
{
	struct fl_python_code *record = bpf_ringbuf_reserve(ring, sizeof(*record) + room, 0);
	__u64 table = user_word(code + PY_CODE_LINES), bytes = lesser(user_word(table + PY_SIZE), room - 1);

	if (!record)
		return false;
	asm volatile("" : "+r"(bytes));
	bytes &= room - 1;
	record->id = id;
	record->first_line = user_word(code + layout->first_line);
	record->table_bytes = bpf_probe_read_user(record + 1, bytes, (void *)(table + PY_BYTES_DATA)) ? 0 : bytes;
	copy_text(&record->name, user_word(code + PY_CODE_NAME), layout);
	copy_text(&record->file, user_word(code + PY_CODE_FILE), layout);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return true;
}

/* Describes the frame at `address`, and sends its code if that is new. The code is zero for one on the C stack. */
__noinline int fl_read_python_frame(struct fl_thread *thread, __u64 address, struct fl_python_frame *frame)
{
	const volatile struct python_layout *layout;
	__u64 version, code, id, *sent;
	void *ring;

	if (!thread || !frame)
		return 0;
	version = thread->python.version;
	frame->code = 0;
	frame->offset = address;
	if (version >= PYTHON_VERSIONS)
		return 0;
	layout = &PYTHONS[version];
	if ((__u8)user_word(address + layout->owner) >= PY_OWNED_BY_C)
		return 0;
	code = frame_code(address, layout);
	/* Its address alone would pass to the next code that is made there. */
	id = (code + thread->pid) * GOLDEN_RATIO + user_word(code + PY_SIZE) + (user_word(code + layout->first_line) << 32);
#pragma unroll
	for (int part = PY_CODE_FILE; part <= PY_CODE_LINES; part += 8)
		id = (id ^ id >> 32 ^ user_word(code + part)) * GOLDEN_RATIO;
	id = (id ^ id >> 32) | 1ull << 63;
	frame->code = id;
	frame->offset = positive(user_word(address + PY_FRAME_INSTRUCTION) - code - layout->instructions);
	sent = element(&fl_python_sent, id % FL_PYTHON_CODE_SLOTS);
	if (!sent || *sent == id)
		return 0;
	ring = element(&fl_python_rings, thread->session);
	if (ring && (user_word(user_word(code + PY_CODE_LINES) + PY_SIZE) < SHORT_LINE_TABLE ?
			     send_code(ring, code, id, layout, SHORT_LINE_TABLE) :
			     send_code(ring, code, id, layout, LONG_LINE_TABLE)))
		*sent = id;
	return 0;
}

/* Sends the running thread's Python frames, if it has any. They go with the stack that is taken at `time_ns`. */
__noinline int fl_note_python(struct fl_thread *thread, __u64 time_ns, __u64 is_sample)
{
	void *ring = thread ? element(&fl_python_rings, thread->session) : NULL;
	const volatile struct python_layout *layout;
	struct fl_python_search *search;
	struct fl_python_stack *record;
	__u64 pointer, version, frame, depth;
	bool is_known;

	if (!ring)
		return 0;
	search = &thread->python;
	pointer = BPF_CORE_READ((struct task_struct___python *)bpf_get_current_task(), THREAD_POINTER);
	is_known = search->variable && fl_is_python_state(user_word(search->variable), pointer, search->version);
	if (!pointer || (!is_known && !is_time_to_search(search, pointer, time_ns)))
		return 0;
	record = bpf_ringbuf_reserve(ring, sizeof(*record), 0);
	if (!record)
		return 0;
	version = is_known || find_state(search, (__u64 *)record->frames) ? search->version : PYTHON_VERSIONS;
	if (version >= PYTHON_VERSIONS) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return 0;
	}
	layout = &PYTHONS[version];
	frame = user_word(search->variable);
	record->c_frame = layout->cframe < 0 ? 0 : user_word(frame + layout->frame);
	frame = innermost_frame(frame, layout);
#pragma nounroll
	for (depth = 0; depth < FL_PYTHON_FRAMES && frame; depth++) {
		fl_read_python_frame(thread, frame, &record->frames[depth]);
		frame = user_word(frame + layout->previous);
	}
	record->no_id = 0;
	record->time_ns = time_ns;
	record->pid = thread->pid;
	record->tid = is_sample ? thread->tid : 0;
	record->depth = depth;
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return 0;
}

/* The result lets the sample through. */
SEC("perf_event")
int fl_python_sample(void *context __attribute__((unused)))
{
	fl_note_python(live(bpf_get_current_task()), bpf_ktime_get_ns(), true);
	return 1;
}
