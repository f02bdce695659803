# shellcheck shell=sh
# The probes' own tests, and the whole binary as root.

check "the probe tests pass" probe-tests --include-ignored --test-threads 1

run faultline doctor --json
expect "doctor finds each planted cause" \
    '[check("ebpf", "faults", "system_calls", "scheduler", "events", "commands", "stalls", "thp").status] | unique == ["ok"]'
