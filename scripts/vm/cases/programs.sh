# shellcheck shell=sh
# Other programs: their repeats, their sites, advice by ptrace, and tune.

run faultline stat --json --thp none -- churn
expect "a buffer that is freed and made again is repeats" '.probes == "ebpf" and (.faults.repeat | between(38000; 43000))'
faultline record --thp none -o churn.rec -- churn 2>/dev/null
run faultline report --json churn.rec
expect "its site comes first" '.sites[0] | .function == "new_buffer" and .released_by.function == "drop_buffer"'

run faultline stat --json --thp madvise -- churn
expect "advice gives it huge pages" '.faults.huge > 100 and .faults.count < 10000'
run as_nobody -all faultline stat --json --thp madvise -- churn
expect "and needs no privilege" '.probes == "fallback" and .faults.count < 10000'

run faultline tune --json --time 60s -- tunable churn 8
expect "tune cures the faults" '.best.ratio > 1.5'
