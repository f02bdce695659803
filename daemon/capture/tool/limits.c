// SPDX-License-Identifier: MIT OR Apache-2.0 OR GPL-2.0-or-later
//
// A part of capture.c: where Valgrind would run the program otherwise than the kernel does, this cures it or says so.

// In Valgrind's core library, but not in the headers for tools.
extern Addr VG_(am_get_advisory_client_simple)(Addr start, SizeT length, Bool *has_room);
extern void VG_(discard_translations)(Addr start, ULong length, const HChar *who);
extern SysRes VG_(pread)(Int fd, void *bytes, Int count, OffT offset);
extern enum { SMC_NONE, SMC_STACK, SMC_ALL, SMC_ALL_NON_FILE } VG_(clo_smc_check);

// Valgrind takes code in a file for constant, since checking each block before each run is slow. That holds for a
// private, read-only mapping of an ELF file. Once the program has any other code in a file, all code is checked.
static void check_all_code(void) {
    if (VG_(clo_smc_check) != SMC_ALL)
        VG_(umsg)("the program can rewrite code in a mapped file, so all code is checked for changes, which is slower\n");
    VG_(clo_smc_check) = SMC_ALL;
}

static Bool is_elf(Int fd) {
    HChar magic[4] = {0};
    VG_(pread)(fd, magic, sizeof magic, 0);
    return VG_(memcmp)(magic, "\177ELF", sizeof magic) == 0;
}

static void after_mapping(UWord protection, UWord flags, Int fd) {
    Bool is_file_code = protection & VKI_PROT_EXEC && !(flags & VKI_MAP_ANONYMOUS);
    if (is_file_code && (protection & VKI_PROT_WRITE || flags & VKI_MAP_SHARED || !is_elf(fd)))
        check_all_code();
}

static void after_protecting(Addr start, SizeT length, UWord protection) {
    const NSegment *segment = VG_(am_find_nsegment)(start);
    for (; segment && protection & VKI_PROT_EXEC; segment = VG_(am_find_nsegment)(segment->end + 1)) {
        if (segment->kind == SkFileC) {
            check_all_code();
            VG_(discard_translations)(start, length, "faultline");
            return;
        }
        if (segment->end + 1 >= start + length)
            return;
    }
}

static void after_refused_mapping(SizeT length) {
    static Bool has_told;
    Bool has_room = True;
    // The kernel has no room for more than this either.
    if (length > 0 && length < 1ULL << 47)
        VG_(am_get_advisory_client_simple)(0, VG_PGROUNDUP(length), &has_room);
    if (!has_room && !has_told)
        VG_(umsg)("the program was refused a mapping of %lu MiB, because Valgrind has only about 60 GiB of addresses "
                  "for it. Alone it may get that mapping; to capture it, make it reserve less\n", length >> 20);
    has_told |= !has_room;
}

// The thread whose last call was a `brk` that was refused. malloc then turns to `mmap`, and all is well.
static ThreadId short_of_brk;

static void tell_of_brk(void) {
    static Bool has_told;
    if (short_of_brk && !has_told)
        VG_(umsg)("the program was refused a brk, because Valgrind lets that heap grow to only 8 MiB. Alone it may get "
                  "more; to capture it, make it use mmap\n");
    has_told |= short_of_brk != 0;
}

static void watch_memory_call(ThreadId thread, UInt number, const UWord *arguments, SysRes result) {
    if (number == __NR_brk && sr_Res(result) < arguments[0])
        short_of_brk = thread;
    else if (number == __NR_mmap && !sr_isError(result))
        after_mapping(arguments[2], arguments[3], arguments[4]);
    else if (number == __NR_mprotect && !sr_isError(result))
        after_protecting(arguments[0], arguments[1], arguments[2]);
    else if (sr_isError(result) && (number == __NR_mmap || number == __NR_mremap))
        after_refused_mapping(arguments[number == __NR_mmap ? 1 : 2]);
}
