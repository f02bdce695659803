# shellcheck shell=sh
# The least privilege that loads the probes, and whether the remedy that faultline prints is one.

faultline gen touch --size 16M -o touch.bin
replay="stat --json --thp none touch.bin"
probed='exact and (.faults.guest | between(4096; 4400)) and .witness.kernel_samples > 0'

# shellcheck disable=SC2086
for paranoid in 2 3; do
    echo "perf_event_paranoid=$paranoid"
    sysctl -qw kernel.perf_event_paranoid=$paranoid

    run as_nobody +bpf,+perfmon faultline $replay
    if [ $paranoid = 2 ]; then
        expect "CAP_BPF with CAP_PERFMON loads the probes" "$probed"
        run as_nobody +bpf,+perfmon faultline doctor --json
        expect "and each of them fires" \
            '[check("privileges", "ebpf", "faults", "system_calls", "scheduler", "events", "commands", "stalls", "sampler").status]
            | unique == ["ok"]'
        for alone in bpf perfmon; do
            run as_nobody +$alone faultline $replay
            expect "cap_$alone alone falls back" '.probes == "fallback" and .faults.count >= 4096'
        done
    else
        expect "CAP_BPF with CAP_PERFMON falls back, and names what is missing" \
            '.probes == "fallback" and .faults.count >= 4096 and any(.caveats[]; test("cap_sys_admin"))'
        run as_nobody +bpf,+perfmon faultline doctor --json
        expect "doctor does not call them enough" '.probes == "fallback" and check("privileges").status != "ok"'
        run faultline $replay
        expect "root loads the probes" "$probed"
    fi

    cp /usr/bin/faultline granted
    remedy=$(as_nobody -all ./granted stat --probes ebpf touch.bin 2>&1 | sed -n 's/.*sudo \(setcap .*\)/\1/p')
    check "the remedy runs: $remedy" sh -c "${remedy:-false}"
    run as_nobody -all ./granted $replay
    expect "after it the probes load" "$probed"
    run as_nobody -all ./granted stat --json -- faultline replay --thp none touch.bin
    expect "and follow a command" 'exact and .faults.guest > 4096 and .witness.user_samples > 0'
    rm granted
done
