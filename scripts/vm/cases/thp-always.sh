# shellcheck shell=sh
# A host that gives huge pages unasked.

echo always >"$THP/enabled"
# The guest takes one huge page more, which holds its first pages until their region is dense.
faultline gen touch --size 16M -o touch.bin

for thp in system madvise collapse; do
    run faultline stat --json --thp $thp touch.bin
    expect "--thp $thp gets huge pages" 'exact and .huge_bytes == (18 | MiB) and .remarks == []'
    [ $thp = collapse ] || expect "and takes one fault for each" '.faults.guest | between(8; 9)'
done
run faultline stat --json --thp none touch.bin
expect "--thp none gets none, and takes one fault for each small page" 'exact and .huge_bytes == 0 and (.faults.guest | between(4096; 4400))'

run faultline doctor --json
expect "doctor names the mode" 'check("thp") | .status == "ok" and (.found | test("enabled=always"))'

run faultline compare --json --vary thp=none,system --runs 2 --probed-runs 0 touch.bin
expect "compare sets none against system" \
    '[.arms[].huge_bytes] == [0, (18 | MiB)] and .thp.enabled == "always" and .verdict.finding != "huge_pages_denied"'

echo madvise >"$THP/enabled"
run faultline stat --json --thp system touch.bin
expect "under madvise, --thp system gets none" 'exact and .huge_bytes == 0 and (.faults.guest | between(4096; 4400))'
