# shellcheck shell=sh
# Huge pages in fragmented memory. The kernel's count of stalls is the second witness.

# After a compaction fails, the kernel puts the next ones off, and compact_stall counts those although nothing stalls.
# ftrace counts them, as the entries in its buffer.
tracing=/sys/kernel/tracing
mount -t tracefs tracefs $tracing
echo 'comm != "kcompactd0"' >$tracing/events/compaction/mm_compaction_deferred/filter
echo 1 >$tracing/events/compaction/mm_compaction_deferred/enable
counters="${counters:?} $tracing/per_cpu/cpu0/stats"

# compacted ARGUMENTS...: as `witnessed`, for the compactions that really ran.
compacted() {
    witnessed compact_stall "$@"
    put_off=$(gained entries:)
    stalls=$((stalls - put_off))
}

faultline gen touch --size 64M -o touch.bin

run faultline stat --json touch.bin
# One more huge page holds the first pages, until their region is dense.
expect "whole memory gives huge pages without a stall" 'exact and .huge_bytes == (66 | MiB) and .stalls.compaction.count == 0'

fragment_memory
compacted stat --json
expect "fragmented memory stalls, as often as the kernel counts ($stalls, and $put_off put off)" \
    "$stalls > 0 and .stalls.compaction.count == $stalls and .stalls.compaction.ns > 0 and .faults.huge > 0"

fragment_memory
compacted trace --json --kind compaction
gather_events
expect "each stall is an event ($stalls, and $put_off put off)" "$stalls > 0 and (of(\"compaction\") | length) == $stalls"
echo 0 >$tracing/events/enable
umount $tracing

fragment_memory
run faultline trace --json --kind fault,compaction touch.bin
gather_events
expect "it stalls again" 'of("compaction") | length > 0'
# The bins' buffers ask for huge pages too.
expect "on the guest and its bins" 'of("compaction") | map(.region) | unique - ["buffer"] == ["guest"]'
expect "and inside their faults" '(of("fault") | map(select(.compaction_ns > 0)) | by_region(.compaction_ns))
    == (of("compaction") | by_region(.duration_ns))'

# The programs in the initramfs can still move, so this guest is larger than they are.
faultline gen touch --size 256M -o touch.bin
sysctl -qw vm.compact_unevictable_allowed=0
fragment_memory locked
run faultline stat --json touch.bin
expect "where pages cannot move, the shortfall is reported" 'exact and (.huge_bytes | between(0; 192 | MiB))'
run faultline compare --json --vary thp=none,madvise --runs 2 --probed-runs 0 touch.bin
expect "and compare names the cause and no winner" \
    '.verdict | .finding == "huge_pages_denied" and .winner == null and (.reason | test("fragmented"))'
