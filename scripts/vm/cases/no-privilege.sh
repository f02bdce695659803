# shellcheck shell=sh
# An ordinary user, at the kernel's own perf_event_paranoid and at Debian's.

faultline gen touch --size 16M -o touch.bin
faultline gen exec --accesses 300k --size 1M -o exec.bin

for paranoid in 2 3; do
    echo "perf_event_paranoid=$paranoid"
    sysctl -qw kernel.perf_event_paranoid=$paranoid
    [ $paranoid = 2 ] && remedy='cap_bpf,cap_perfmon' sampler="cpu-clock" || remedy=cap_sys_admin sampler="timer signal"

    run as_nobody -all faultline stat --json --thp none touch.bin
    expect "stat falls back, counts faults and leaves their time unknown" '.probes == "fallback"
        and (.faults.count | between(4096; 4600)) and .account.fault_guest == null and .stalls.compaction == null'
    expect "and says what would help" "any(.caveats[]; test(\"setcap $remedy\"))"
    run as_nobody -all faultline stat --json exec.bin
    expect "the phases are still sampled" '.witness.user_samples > 0 and .account.parse + .account.access > 0'
    run as_nobody -all faultline stat --json -- faultline replay --thp none touch.bin
    expect "a command's faults are counted" '.probes == "fallback" and .faults.count > 4096'
    run as_nobody -all faultline stat --probes ebpf touch.bin
    said "--probes ebpf fails, with the remedy" "no permission.*setcap $remedy" 1
    run as_nobody -all faultline doctor --json
    expect "doctor agrees" ".probes == \"fallback\" and check(\"fallback\").status == \"ok\"
        and (check(\"sampler\") | .status == \"limited\" and (.found | test(\"$sampler\")))"
done
