# shellcheck shell=sh
# What the cases share. A case goes on after a failed check, and fails at its end.

THP=/sys/kernel/mm/transparent_hugepage
failures=0 checks=0 helper='' counters=/proc/vmstat

finish() {
    status=$?
    release_memory
    [ "$status" = 0 ] && [ "$failures" = 0 ] && [ "$checks" -gt 0 ] || exit 1
}
trap finish EXIT

# Every case starts from the same settings, with nothing in the background that compacts or makes huge pages.
echo madvise >$THP/enabled
echo madvise >$THP/defrag
echo 0 >$THP/khugepaged/defrag
echo 1 >$THP/khugepaged/pages_to_scan
sysctl -qw kernel.perf_event_paranoid=2 vm.compaction_proactiveness=0 vm.watermark_boost_factor=0 \
    vm.min_free_kbytes=4096 vm.compact_unevictable_allowed=1 vm.drop_caches=3 vm.compact_memory=1

# check WHAT COMMAND...: the command must succeed.
check() {
    what=$1 checks=$((checks + 1))
    shift
    if "$@"; then
        echo "ok      $what"
    else
        echo "FAILED  $what"
        failures=$((failures + 1))
    fi
}

# run COMMAND...: leaves what it printed in the files `out` and `err`, and its exit status in $exited.
run() {
    exited=0
    "$@" >out 2>err || exited=$?
}

# expect WHAT FILTER [STATUS]: the last run ended with that status, by default 0, and jq's filter holds for its output.
expect() { check "$1" holds "$2" "${3:-0}"; }

# said WHAT PATTERN [STATUS]: the same for a pattern in its standard error.
said() { check "$1" remarked "$2" "${3:-0}"; }

holds() {
    [ "$exited" = "$2" ] && [ -s out ] && jq --exit-status "$DEFINITIONS $1" out >/dev/null && return
    explain "$1"
}

remarked() {
    [ "$exited" = "$2" ] && grep -Eq "$1" err && return
    explain "$1"
}

explain() {
    echo "wanted: $1"
    echo "exit status $exited"
    jq --compact-output 'del(.. | objects | .histogram, .threads, .accuracy, .runs, .warm_up, .events)' out | head -c 6000
    head -c 3000 err
    return 1
}

# In jq null is less than any number, so that a missing key would pass many a comparison.
# shellcheck disable=SC2016
DEFINITIONS='
    def MiB: . * 1048576;
    def between($low; $high): type == "number" and $low <= . and . <= $high;
    def exact: .probes == "ebpf" and .faults.count > 0 and .faults.count + .faults.populated == .faults.rusage_count;
    def of($kind): [.events[] | select(.kind == $kind)];
    def by_region(figure): group_by(.region) | map([.[0].region, (map(figure) | add)]);
    def check($name): [.checks[] | select(.name == $name)][0];
'

# vmstat PATTERN [COPY]: the sum of the kernel's counters with such a name.
vmstat() { awk "\$1 ~ /^$1\$/ { sum += \$2 } END { print sum }" "${2:-/proc/vmstat}"; }

# witnessed PATTERN ARGUMENTS...: runs faultline on a command that replays touch.bin, and leaves what those counters
# gained meanwhile in $stalls. They count the whole machine, so the command reads them, once faultline has set itself up.
witnessed() {
    pattern=$1
    shift
    run faultline "$@" -- sh -c "cat $counters >before; faultline replay touch.bin >/dev/null; cat $counters >after"
    # shellcheck disable=SC2034
    stalls=$(gained "$pattern")
}

# gained PATTERN: what such counters, in the files that $counters names, gained in the last witnessed run.
gained() { echo $(($(vmstat "$1" after) - $(vmstat "$1" before))); }

# fragment_memory [locked]: leaves no free huge page until the case ends. See fragment.c.
fragment_memory() {
    release_memory
    rm -f ready && mkfifo ready
    fragment "$@" >ready &
    helper=$!
    read -r _ <ready
}

release_memory() {
    [ -z "$helper" ] || { kill "$helper" && wait "$helper"; } 2>/dev/null || true
    helper=''
}

# Turns the lines of `trace --json` in `out` into one object.
gather_events() { jq --slurp '{events: .}' out >gathered && mv gathered out; }

# as_nobody CAPABILITIES COMMAND...: runs it with only those, such as +bpf,+perfmon.
as_nobody() {
    capabilities=$1
    shift
    /usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups \
        --inh-caps "$capabilities" --ambient-caps "$capabilities" "$@"
}
