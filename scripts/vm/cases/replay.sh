# shellcheck shell=sh
# Every loop and reader gives the results that it gives on the processor where these were noted.

results='[.accesses, .load_checksum, .memory_digest]'
exec_results='[500000,"5b1fbf437e9c3c81","7dd35902acf53cf2"]'

faultline gen exec --accesses 500k -o exec.bin
faultline convert exec.bin -o exec.flt 2>/dev/null
for how in exec.bin exec.flt "--backend tlb exec.bin" "--backend map exec.bin" "--resident 4M exec.bin"; do
    # shellcheck disable=SC2086
    run faultline replay --json --digest $how
    expect "$how" "$results == $exec_results"
done

faultline gen scatter --accesses 300k --size 64M -o scatter.bin
run faultline replay --json --digest --save scatter.snap scatter.bin
expect "a guest that is large enough for bins" "$results"' == [300000,"d8377d7eb0eae7d2","df2269504c0965a2"]'
check "its snapshot is sound" faultline snapshot verify scatter.snap

run faultline replay --json --digest /fixtures/lackey.log
expect "a text trace" "$results"' == [20,"efb78c6dad820113","2ca51829d89f942e"]'
