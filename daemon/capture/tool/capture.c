// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
//
// The Valgrind tool behind `faultline capture`. It links Valgrind's libraries, which are under the GPL, so it is a
// program of its own. faultline carries this source and compiles it against the installed Valgrind.
//
// Each block of the program is described once, when Valgrind translates it. Each run of a block then writes one row of
// 64-bit words, inline and with no call: a mark that says how far the block got, and the addresses and values that the
// description cannot know. Rows go to a ring of buffers in memory shared with faultline. A zero word always follows the
// last row, so faultline can read everything up to the moment at which the program is killed. `src/rows.rs` is the
// other side.

#include "pub_tool_basics.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_options.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

// In Valgrind's core library, but not in the headers for tools.
extern Int VG_(safe_fd)(Int fd);
extern Int VG_(write_socket)(Int fd, const void *bytes, Int count);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt protection, Int fd, Off64T offset);

// faultline defines what both sides share when it compiles this file: MAX_BUFFER_WORDS, the DESCRIPTION and NOTE marks,
// the KIND_ of a step, the NOTE_ kinds, the SKIPPED address, and the NEWS_ bytes that are sent to it.

// One fetch, load or store. Its address is `address` plus the row's word number `address_word`, or plus nothing if that
// number is 0. Its value is found in the same way, and goes on in the following words if it is longer than one.
typedef struct {
    UChar kind;
    // Whether the address may be SKIPPED.
    UChar is_guarded;
    UShort size;
    UShort address_word;
    UShort value_word;
    ULong address;
    ULong value;
} Step;

#define STEP_WORDS (sizeof(Step) / sizeof(ULong))
#define MAX_STEPS 4096

// ---- The ring ----

static Int ring_fd = -1, socket_fd = -1, log_fd = -1;
static ULong *ring;
static Int buffers, buffer_words;
static ULong buffers_sent;
// Where rows go once nobody reads them: in a forked child, or when faultline has all that it wants.
static ULong unread[MAX_BUFFER_WORDS];
static struct {
    ULong *next, *end;
} rows;

static Bool is_recording(void) { return socket_fd >= 0; }

static void write_to(ULong *buffer) {
    rows.next = buffer;
    rows.end = buffer + buffer_words;
    buffer[0] = 0;
}

static void stop_recording(void) {
    if (is_recording())
        VG_(close)(socket_fd);
    socket_fd = -1;
    write_to(unread);
}

static void tell(UChar news) {
    if (is_recording() && VG_(write_socket)(socket_fd, &news, 1) != 1)
        stop_recording();
}

// faultline sends a byte for each buffer that it has read.
static Bool await_free_buffer(void) {
    UChar byte;
    Int count;
    do
        count = VG_(read)(socket_fd, &byte, 1);
    while (count == -VKI_EINTR);
    return count == 1;
}

static void next_buffer(void) {
    buffers_sent++;
    if (!is_recording() || (buffers_sent >= (ULong)buffers && !await_free_buffer())) {
        stop_recording();
        return;
    }
    // The next buffer is emptied first, since faultline reads it too if the program ends now.
    write_to(ring + buffers_sent % buffers * buffer_words);
    tell(NEWS_BUFFER);
}

// Gives room for a row that is written between two blocks.
static ULong *reserve_row(UInt words) {
    tl_assert(words < (UInt)buffer_words);
    if (rows.next + words >= rows.end)
        next_buffer();
    return rows.next;
}

static void publish_row(ULong first_word, UInt words) {
    rows.next[words] = 0;
    __atomic_store_n(rows.next, first_word, __ATOMIC_RELEASE);
    rows.next += words;
}

// ---- Describing and instrumenting a block ----

// What is known of a 64-bit temporary: it is `root` plus `offset`.
typedef struct {
    IRTemp root;
    ULong offset;
    // For a root: the row's word that holds it plus `word_offset`, or 0 if none does yet.
    UShort word;
    ULong word_offset;
} Origin;

static struct {
    IRSB *out;
    Origin *origins;
    // The start of the row that this run writes.
    IRExpr *row;
    UInt words;
    Step steps[MAX_STEPS];
    UInt step_count, marked_steps;
} block;

// The steps of all blocks so far. A row's mark is the number of its last step among them, from 1.
static UInt steps_described;

static IRExpr *constant(ULong value) { return IRExpr_Const(IRConst_U64(value)); }

static void emit(IRStmt *statement) { addStmtToIRSB(block.out, statement); }

static IRExpr *assign(IRType type, IRExpr *expression) {
    IRTemp temporary = newIRTemp(block.out->tyenv, type);
    emit(IRStmt_WrTmp(temporary, expression));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *add(IRExpr *left, IRExpr *right) { return assign(Ity_I64, IRExpr_Binop(Iop_Add64, left, right)); }

static IRExpr *load_pointer(ULong **place) {
    return assign(Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, constant((Addr)place)));
}

static void call_if(IRExpr *guard, const HChar *name, void *function, IRExpr **arguments) {
    IRDirty *call = unsafeIRDirty_0_N(0, name, VG_(fnptr_to_fnentry)(function), arguments);
    if (guard)
        call->guard = guard;
    // Declaring the effect keeps loads from being moved across the call.
    call->mFx = Ifx_Modify;
    call->mAddr = constant((Addr)&rows);
    call->mSize = sizeof rows;
    emit(IRStmt_Dirty(call));
}

// Makes room for a row, and gives the constant to set to its length in bytes once that is known.
static IRConst *start_row(void) {
    IRExpr *length = constant(0);
    IRExpr *wanted = add(load_pointer(&rows.next), length);
    IRExpr *is_full = assign(Ity_I1, IRExpr_Binop(Iop_CmpLE64U, load_pointer(&rows.end), wanted));
    call_if(is_full, "next_buffer", next_buffer, mkIRExprVec_0());
    block.row = load_pointer(&rows.next);
    IRExpr *after = add(block.row, length);
    emit(IRStmt_Store(Iend_LE, after, constant(0)));
    emit(IRStmt_Store(Iend_LE, constant((Addr)&rows.next), after));
    block.words = 1;
    return length->Iex.Const.con;
}

// Notes in the row that all steps so far are done. It goes before whatever may fault or leave the block.
static void mark(void) {
    if (block.marked_steps < block.step_count)
        emit(IRStmt_Store(Iend_LE, block.row, constant(steps_described + block.step_count)));
    block.marked_steps = block.step_count;
}

static IRExpr *word_address(UInt word) { return add(block.row, constant(word * sizeof(ULong))); }

static UShort reserve_words(UInt size) {
    UInt first = block.words;
    block.words += (size + 7) / 8;
    tl_assert(block.words < (UInt)buffer_words);
    return first;
}

// Writes `data` to new words of the row, and gives the number of the first.
static UShort put(IRExpr *data) {
    IRType type = typeOfIRExpr(block.out->tyenv, data);
    UShort word = reserve_words(sizeofIRType(type));
    IROp widen = type == Ity_I8 ? Iop_8Uto64 : type == Ity_I16 ? Iop_16Uto64 : Iop_32Uto64;
    if (type == Ity_I8 || type == Ity_I16 || type == Ity_I32)
        data = assign(Ity_I64, IRExpr_Unop(widen, data));
    else if (sizeofIRType(type) < 8)
        emit(IRStmt_Store(Iend_LE, word_address(word), constant(0)));
    emit(IRStmt_Store(Iend_LE, word_address(word), data));
    return word;
}

static Bool is_integer(const IRExpr *atom, ULong *value) {
    if (atom->tag != Iex_Const)
        return False;
    const IRConst *found = atom->Iex.Const.con;
    switch (found->tag) {
    case Ico_U8: *value = found->Ico.U8; return True;
    case Ico_U16: *value = found->Ico.U16; return True;
    case Ico_U32: *value = found->Ico.U32; return True;
    case Ico_U64: *value = found->Ico.U64; return True;
    default: return False;
    }
}

// Finds the word and the offset that add up to `atom`. Constants need no word, and the fields of one object share one.
static UShort locate(IRExpr *atom, ULong *offset) {
    if (is_integer(atom, offset))
        return 0;
    if (atom->tag != Iex_RdTmp)
        return put(atom);
    const Origin *origin = &block.origins[atom->Iex.RdTmp.tmp];
    Origin *root = &block.origins[origin->root];
    if (!root->word) {
        root->word = put(atom);
        root->word_offset = origin->offset;
    }
    *offset = origin->offset - root->word_offset;
    return root->word;
}

static void note_origin(IRTemp temporary, const IRExpr *expression) {
    ULong offset;
    if (expression->tag != Iex_Binop)
        return;
    IROp op = expression->Iex.Binop.op;
    const IRExpr *left = expression->Iex.Binop.arg1, *right = expression->Iex.Binop.arg2;
    if ((op == Iop_Add64 || op == Iop_Sub64) && left->tag == Iex_RdTmp && is_integer(right, &offset)) {
        const Origin *from = &block.origins[left->Iex.RdTmp.tmp];
        block.origins[temporary].root = from->root;
        block.origins[temporary].offset = op == Iop_Add64 ? from->offset + offset : from->offset - offset;
    }
}

// Adds a step that happens if `guard` is true or NULL.
static Step *add_step(UChar kind, IRExpr *address, UInt size, IRExpr *guard) {
    tl_assert(block.step_count < MAX_STEPS && size <= 0xffff);
    Step *step = &block.steps[block.step_count++];
    *step = (Step){.kind = kind, .size = size};
    step->is_guarded = guard && !(guard->tag == Iex_Const && guard->Iex.Const.con->Ico.U1);
    if (step->is_guarded)
        step->address_word = put(assign(Ity_I64, IRExpr_ITE(guard, address, constant(SKIPPED))));
    else
        step->address_word = locate(address, &step->address);
    return step;
}

static void copy_value(ULong *words, const void *stored, ULong size) {
    words[(size - 1) / 8] = 0;
    VG_(memcpy)(words, stored, size);
}

// Adds a store whose value is whatever the memory holds after it.
static void add_store_read_back(IRExpr *address, UInt size, IRExpr *guard) {
    Step *step = add_step(KIND_STORE, address, size, guard);
    step->value_word = reserve_words(size);
    IRExpr **arguments = mkIRExprVec_3(word_address(step->value_word), address, constant(size));
    call_if(guard, "copy_value", copy_value, arguments);
}

static UInt size_of(const IRExpr *atom) { return sizeofIRType(typeOfIRExpr(block.out->tyenv, atom)); }

// Adds the steps of a statement that has just been emitted.
static void add_steps(const IRStmt *statement) {
    switch (statement->tag) {
    case Ist_IMark:
        // An instruction that Valgrind cannot decode has no length.
        if (statement->Ist.IMark.len > 0)
            add_step(KIND_FETCH, constant(statement->Ist.IMark.addr), statement->Ist.IMark.len, NULL);
        break;
    case Ist_WrTmp: {
        const IRExpr *data = statement->Ist.WrTmp.data;
        note_origin(statement->Ist.WrTmp.tmp, data);
        if (data->tag == Iex_Load)
            add_step(KIND_LOAD, data->Iex.Load.addr, sizeofIRType(data->Iex.Load.ty), NULL);
        break;
    }
    case Ist_Store: {
        Step *step = add_step(KIND_STORE, statement->Ist.Store.addr, size_of(statement->Ist.Store.data), NULL);
        step->value_word = locate(statement->Ist.Store.data, &step->value);
        break;
    }
    case Ist_LoadG: {
        const IRLoadG *load = statement->Ist.LoadG.details;
        IRType widened, loaded;
        typeOfIRLoadGOp(load->cvt, &widened, &loaded);
        add_step(KIND_LOAD, load->addr, sizeofIRType(loaded), load->guard);
        break;
    }
    case Ist_StoreG: {
        const IRStoreG *store = statement->Ist.StoreG.details;
        add_store_read_back(store->addr, size_of(store->data), store->guard);
        break;
    }
    case Ist_CAS: {
        // One that fails stores the old value again, as x86 does.
        const IRCAS *swap = statement->Ist.CAS.details;
        UInt size = size_of(swap->dataLo) * (swap->dataHi ? 2 : 1);
        add_step(KIND_LOAD, swap->addr, size, NULL);
        add_store_read_back(swap->addr, size, NULL);
        break;
    }
    case Ist_LLSC: {
        IRExpr *address = statement->Ist.LLSC.addr, *result = IRExpr_RdTmp(statement->Ist.LLSC.result);
        if (statement->Ist.LLSC.storedata)
            add_store_read_back(address, size_of(statement->Ist.LLSC.storedata), result);
        else
            add_step(KIND_LOAD, address, size_of(result), NULL);
        break;
    }
    case Ist_Dirty: {
        const IRDirty *helper = statement->Ist.Dirty.details;
        if (helper->mFx == Ifx_Read || helper->mFx == Ifx_Modify)
            add_step(KIND_LOAD, helper->mAddr, helper->mSize, helper->guard);
        if (helper->mFx == Ifx_Write || helper->mFx == Ifx_Modify)
            add_store_read_back(helper->mAddr, helper->mSize, helper->guard);
        break;
    }
    default: break;
    }
}

static Bool is_division(IROp op) {
    return op == Iop_DivModU64to32 || op == Iop_DivModS64to32 || op == Iop_DivModU128to64 || op == Iop_DivModS128to64;
}

static Bool may_leave_block(const IRStmt *statement) {
    switch (statement->tag) {
    case Ist_NoOp:
    case Ist_IMark:
    case Ist_AbiHint:
    case Ist_Put:
    case Ist_PutI:
    case Ist_MBE: return False;
    case Ist_WrTmp: {
        const IRExpr *data = statement->Ist.WrTmp.data;
        return data->tag == Iex_Load || (data->tag == Iex_Binop && is_division(data->Iex.Binop.op));
    }
    default: return True;
    }
}

// Writes a row of the DESCRIPTION mark, the number of steps, the words in the block's rows, and the steps.
static void describe_block(void) {
    UInt words = 3 + block.step_count * STEP_WORDS;
    ULong *row = reserve_row(words);
    row[1] = block.step_count;
    row[2] = block.words;
    VG_(memcpy)(row + 3, block.steps, block.step_count * sizeof(Step));
    publish_row(DESCRIPTION, words);
    tl_assert(steps_described + block.step_count > steps_described);
    steps_described += block.step_count;
}

#include "notes.c"

static Bool has_instruction(const IRSB *in) {
    for (Int index = 0; index < in->stmts_used; index++)
        if (in->stmts[index]->tag == Ist_IMark && in->stmts[index]->Ist.IMark.len > 0)
            return True;
    return False;
}

static IRSB *instrument(VgCallbackClosure *closure, IRSB *in, const VexGuestLayout *layout,
                        const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word, IRType host_word) {
    if (!is_recording() || !has_instruction(in))
        return in;
    block.out = deepCopyIRSBExceptStmts(in);
    block.step_count = block.marked_steps = 0;
    block.origins = VG_(calloc)("faultline.origins", in->tyenv->types_used + 1, sizeof(Origin));
    for (Int temporary = 0; temporary < in->tyenv->types_used; temporary++)
        block.origins[temporary].root = temporary;

    // What comes before the first instruction is Valgrind's own check for changed code.
    Int index = 0;
    while (in->stmts[index]->tag != Ist_IMark)
        emit(in->stmts[index++]);
    IRConst *row_bytes = start_row();
    for (Addr falls_to = 0; index < in->stmts_used; index++) {
        IRStmt *statement = in->stmts[index];
        if (may_leave_block(statement))
            mark();
        emit(statement);
        add_steps(statement);
        if (statement->tag == Ist_IMark) {
            if (statement->Ist.IMark.addr != falls_to)
                watch_entry(statement->Ist.IMark.addr, layout);
            falls_to = statement->Ist.IMark.addr + statement->Ist.IMark.len;
        }
    }
    mark();
    if (in->jumpkind == Ijk_Ret)
        watch_return(layout);
    row_bytes->Ico.U64 = block.words * sizeof(ULong);
    describe_block();
    VG_(free)(block.origins);
    return block.out;
}

#include "limits.c"

// ---- The life of the process ----

static Bool is_exec(UInt number) { return number == __NR_execve || number == __NR_execveat; }

static void before_call(ThreadId thread, UInt number, UWord *arguments, UInt count) {
    if (is_exec(number))
        tell(NEWS_EXEC);
    if (thread == short_of_brk && number == __NR_mmap)
        short_of_brk = 0;
    else if (thread == short_of_brk)
        tell_of_brk();
}

static void after_call(ThreadId thread, UInt number, UWord *arguments, UInt count, SysRes result) {
    if (is_exec(number))
        tell(NEWS_EXEC_FAILED);
    watch_memory_call(thread, number, arguments, result);
}

static void in_parent(ThreadId thread) { tell(NEWS_FORK); }

static void in_child(ThreadId thread) { stop_recording(); }

static Bool take_option(const HChar *option) {
    return VG_INT_CLO(option, "--ring-fd", ring_fd) || VG_INT_CLO(option, "--socket-fd", socket_fd) ||
           VG_INT_CLO(option, "--close-fd", log_fd) || VG_INT_CLO(option, "--buffers", buffers) ||
           VG_INT_CLO(option, "--buffer-words", buffer_words);
}

static void print_no_usage(void) {}

static void start(void) {
    tl_assert2(socket_fd >= 0 && buffers > 0, "this tool is run by `faultline capture`");
    SizeT bytes = buffers * buffer_words * sizeof(ULong);
    SysRes mapped = VG_(am_shared_mmap_file_float_valgrind)(bytes, VKI_PROT_READ | VKI_PROT_WRITE, ring_fd, 0);
    if (sr_isError(mapped)) {
        VG_(umsg)("cannot map the trace's buffers: %s\n", sr_Err(mapped) == VKI_ENOMEM ? "out of memory" : "refused");
        VG_(exit)(1);
    }
    ring = (ULong *)sr_Res(mapped);
    write_to(ring);
    // The program gets none of our descriptors. Valgrind has its own copy of the log's, and closes both at an exec.
    VG_(close)(ring_fd);
    VG_(close)(log_fd);
    socket_fd = VG_(safe_fd)(socket_fd);
    VG_(atfork)(NULL, in_parent, in_child);
    start_notes();
    tell(NEWS_START);
}

static void finish(Int status) { tell_of_brk(); }

static void register_tool(void) {
    VG_(details_name)("faultline");
    VG_(details_version)(NULL);
    VG_(details_description)("records every fetch, load and store");
    VG_(details_copyright_author)("");
    VG_(details_bug_reports_to)("faultline");
    VG_(details_avg_translation_sizeB)(400);
    VG_(basic_tool_funcs)(start, instrument, finish);
    VG_(needs_command_line_options)(take_option, print_no_usage, print_no_usage);
    VG_(needs_syscall_wrapper)(before_call, after_call);
    register_notes();
}

VG_DETERMINE_INTERFACE_VERSION(register_tool)
