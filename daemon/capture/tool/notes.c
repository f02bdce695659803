// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
//
// A part of capture.c: notes on the program's mappings, stacks and large heap blocks. `src/notes.rs` is the other side.
//
// The program keeps its own allocator. A call of it is seen at the function's first instruction, and its result at the
// return that leaves the function's frame.

#include "libvex_guest_offsets.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_stacktrace.h"
#include "pub_tool_threadstate.h"

// A heap block or an anonymous mapping of this size is noted with its callers.
#define LARGE_BYTES (64 << 10)
#define MAX_CALLERS 24
#define MAX_NAME_BYTES 4096

typedef struct {
    UInt count;
    Addr addresses[MAX_CALLERS];
} Callers;

// Writes a row of the NOTE mark, seven words, the callers and the file's path. No block may be inside its own row.
static void note(UInt kind, Addr start, SizeT length, const NSegment *file, const Callers *callers) {
    const HChar *name = file ? VG_(am_get_filename)(file) : NULL;
    UInt name_bytes = name ? VG_MIN(VG_(strlen)(name), MAX_NAME_BYTES) : 0, count = callers ? callers->count : 0;
    UInt words = 8 + count + (name_bytes + 7) / 8;
    ULong *row = reserve_row(words);
    ULong head[] = {kind, start, length, file ? file->offset + (start - file->start) : 0, file ? file->ino : 0, count, name_bytes};
    VG_(memcpy)(row + 1, head, sizeof head);
    if (count)
        VG_(memcpy)(row + 8, callers->addresses, count * sizeof(Addr));
    VG_(memcpy)(row + 8 + count, name, name_bytes);
    publish_row(NOTE, words);
}

static void find_callers(ThreadId thread, Callers *callers) {
    callers->count = VG_(get_StackTrace)(thread, callers->addresses, MAX_CALLERS, NULL, NULL, 0);
}

// ---- Mappings and stacks ----

static void note_segment(Addr start, SizeT length, Bool is_code, const Callers *callers) {
    const NSegment *segment = VG_(am_find_nsegment)(start);
    if (segment && segment->kind == SkFileC)
        note(is_code ? NOTE_CODE : NOTE_FILE, start, length, segment, NULL);
    else
        note(NOTE_ANONYMOUS, start, length, NULL, callers);
}

static void at_startup(Addr start, SizeT length, Bool reads, Bool writes, Bool runs, ULong debug_info) {
    note_segment(start, length, runs, NULL);
}

static void at_mmap(Addr start, SizeT length, Bool reads, Bool writes, Bool runs, ULong debug_info) {
    Callers callers = {0};
    if (length >= LARGE_BYTES && is_recording())
        find_callers(VG_(get_running_tid)(), &callers);
    note_segment(start, length, runs, &callers);
}

static void at_mremap(Addr from, Addr to, SizeT length) { at_mmap(to, length, True, True, False, 0); }

static void at_munmap(Addr start, SizeT length) { note(NOTE_UNMAPPED, start, length, NULL, NULL); }

static void at_brk(Addr start, SizeT length, ThreadId thread) { note(NOTE_HEAP, start, length, NULL, NULL); }

// ---- Heap blocks ----

// Where a function has its arguments, and its result.
#if defined(VGA_amd64)
static const Int ARGUMENTS[] = {OFFSET_amd64_RDI, OFFSET_amd64_RSI, OFFSET_amd64_RDX}, RESULT = OFFSET_amd64_RAX;
#define RETURN_ADDRESS_BYTES 8
#elif defined(VGA_arm64)
static const Int ARGUMENTS[] = {OFFSET_arm64_X0, OFFSET_arm64_X1, OFFSET_arm64_X2}, RESULT = OFFSET_arm64_X0;
#define RETURN_ADDRESS_BYTES 0
#else
#error "the registers of this architecture are not known"
#endif

typedef enum { MALLOC, CALLOC, REALLOC, MEMALIGN, POSIX_MEMALIGN, FREE } Signature;

static const struct {
    const HChar *name;
    Signature signature;
} ALLOCATORS[] = {
    {"malloc", MALLOC},     {"valloc", MALLOC},           {"mallocx", MALLOC},
    {"calloc", CALLOC},     {"realloc", REALLOC},         {"rallocx", REALLOC},
    {"memalign", MEMALIGN}, {"aligned_alloc", MEMALIGN},  {"posix_memalign", POSIX_MEMALIGN},
    {"free", FREE},         {"cfree", FREE},              {"dallocx", FREE},
    {"sdallocx", FREE},     {"operator new", MALLOC},     {"operator new[]", MALLOC},
    {"operator delete", FREE}, {"operator delete[]", FREE},
};
// Under which glibc, jemalloc, mimalloc and tcmalloc also have them.
static const HChar *const PREFIXES[] = {"", "__libc_", "je_", "_rjem_", "mi_", "tc_"};

typedef struct Block {
    struct Block *next;
    UWord start;
    SizeT length;
} Block;

// A thread's call that allocates or frees a large block. Calls within it are its own business.
typedef struct {
    // The stack pointer at its first instruction, or 0 if there is no such call.
    Addr frame;
    Signature signature;
    UWord first_argument;
    SizeT length;
    Callers callers;
} Call;

static VgHashTable *blocks;
// By thread.
static Call *calls;
// The `frame` of the thread that runs, which each return looks at.
static ULong *awaited_frame;

static void at_thread_switch(ThreadId thread, ULong blocks_done) { awaited_frame = (ULong *)calls[thread].frame; }

static void at_thread_start(ThreadId thread) {
    SizeT length = VG_(thread_get_stack_size)(thread);
    note(thread == 1 ? NOTE_STACK : NOTE_THREAD_STACK, VG_(thread_get_stack_max)(thread) + 1 - length, length, NULL, NULL);
    calls[thread].frame = 0;
}

static void enter_allocator(UWord signature, Addr frame, UWord first, UWord second, UWord third) {
    const SizeT lengths[] = {[MALLOC] = first,    [CALLOC] = first * second, [REALLOC] = second,
                             [MEMALIGN] = second, [POSIX_MEMALIGN] = third,  [FREE] = 0};
    Bool frees_large = (signature == FREE || signature == REALLOC) && VG_(HT_lookup)(blocks, first);
    // A frame that is not above this one was left by an exception.
    if ((lengths[signature] < LARGE_BYTES && !frees_large) || (Addr)awaited_frame > frame)
        return;
    ThreadId thread = VG_(get_running_tid)();
    calls[thread] = (Call){.frame = frame, .signature = signature, .first_argument = first, .length = lengths[signature]};
    awaited_frame = (ULong *)frame;
    if (lengths[signature] >= LARGE_BYTES)
        find_callers(thread, &calls[thread].callers);
}

static void forget_block(Addr start) {
    Block *known = VG_(HT_remove)(blocks, start);
    if (known)
        note(NOTE_FREED, start, known->length, NULL, NULL);
    VG_(free)(known);
}

static void at_return(Addr frame, UWord result) {
    Call *call = &calls[VG_(get_running_tid)()];
    // The return address has left the stack by now, where the architecture keeps it there.
    Addr own_frame = call->frame + RETURN_ADDRESS_BYTES;
    if (frame < own_frame)
        return;
    call->frame = 0;
    awaited_frame = NULL;
    if (frame > own_frame)
        return;
    if (call->signature == POSIX_MEMALIGN) {
        Bool has_result = (Int)result == 0 && VG_(am_is_valid_for_client)(call->first_argument, 8, VKI_PROT_READ);
        result = has_result ? *(UWord *)call->first_argument : 0;
    }
    if (call->signature == FREE || (call->signature == REALLOC && (result || !call->length)))
        forget_block(call->first_argument);
    if (result && call->length >= LARGE_BYTES && result + call->length > result) {
        forget_block(result);
        Block *known = VG_(malloc)("faultline.block", sizeof(Block));
        *known = (Block){.start = result, .length = call->length};
        VG_(HT_add_node)(blocks, known);
        note(NOTE_ALLOCATED, result, call->length, NULL, &call->callers);
    }
}

static Bool is_allocator(Addr address, Signature *signature) {
    const HChar *name;
    if (!VG_(get_fnname_if_entry)(VG_(current_DiEpoch)(), address, &name))
        return False;
    for (UInt prefix = 0; prefix < sizeof PREFIXES / sizeof *PREFIXES; prefix++) {
        SizeT skipped = VG_(strlen)(PREFIXES[prefix]);
        if (VG_(strncmp)(name, PREFIXES[prefix], skipped))
            continue;
        // A version or C++'s parameters may follow the name.
        SizeT length = VG_(strcspn)(name + skipped, "@(");
        for (UInt index = 0; index < sizeof ALLOCATORS / sizeof *ALLOCATORS; index++) {
            *signature = ALLOCATORS[index].signature;
            if (VG_(strlen)(ALLOCATORS[index].name) == length && !VG_(strncmp)(name + skipped, ALLOCATORS[index].name, length))
                return True;
        }
    }
    return False;
}

static IRExpr *get(Int offset) { return assign(Ity_I64, IRExpr_Get(offset, Ity_I64)); }

// For an instruction that was jumped to, and whose mark has just been emitted.
static void watch_entry(Addr address, const VexGuestLayout *layout) {
    Signature signature;
    if (!is_allocator(address, &signature))
        return;
    // The unwinder starts from it.
    emit(IRStmt_Put(layout->offset_IP, constant(address)));
    IRExpr **arguments = mkIRExprVec_5(constant(signature), get(layout->offset_SP), get(ARGUMENTS[0]), get(ARGUMENTS[1]), get(ARGUMENTS[2]));
    call_if(NULL, "enter_allocator", enter_allocator, arguments);
}

// For a block that ends with a return, once its row is complete.
static void watch_return(const VexGuestLayout *layout) {
    IRExpr *is_awaited = assign(Ity_I1, IRExpr_Binop(Iop_CmpNE64, load_pointer(&awaited_frame), constant(0)));
    call_if(is_awaited, "at_return", at_return, mkIRExprVec_2(get(layout->offset_SP), get(RESULT)));
}

static void start_notes(void) {
    blocks = VG_(HT_construct)("faultline.blocks");
    calls = VG_(am_shadow_alloc)(VG_PGROUNDUP(VG_N_THREADS * sizeof(Call)));
    tl_assert(calls);
}

static void register_notes(void) {
    VG_(track_new_mem_startup)(at_startup);
    VG_(track_new_mem_mmap)(at_mmap);
    VG_(track_copy_mem_remap)(at_mremap);
    VG_(track_die_mem_munmap)(at_munmap);
    VG_(track_new_mem_brk)(at_brk);
    VG_(track_pre_thread_first_insn)(at_thread_start);
    VG_(track_start_client_code)(at_thread_switch);
}
