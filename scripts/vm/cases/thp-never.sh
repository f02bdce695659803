# shellcheck shell=sh
# A host that has turned huge pages off. Nothing may pass for a measurement of them.

echo never >"$THP/enabled"
# The guest takes one huge page more, which holds its first pages until their region is dense.
faultline gen touch --size 16M -o touch.bin

run faultline stat --json --thp madvise touch.bin
expect "advice is in vain" 'exact and .huge_bytes == 0 and (.faults.guest | between(4096; 4400))'
run faultline replay touch.bin
said "replay says why" 'no huge pages: this host has transparent huge pages turned off'
run faultline stat --json --thp collapse touch.bin
expect "--thp collapse gets them even so" 'exact and .huge_bytes == (18 | MiB) and .remarks == []'

run faultline doctor --json
expect "doctor gives the remedy" 'check("thp") | .status == "missing" and (.remedy | test("echo madvise"))'

run faultline compare --json --vary thp=none,madvise --runs 2 --probed-runs 0 touch.bin
expect "compare names the cause and no winner" \
    '.verdict | .finding == "huge_pages_denied" and .winner == null and .ratio == null and (.reason | test("mode is never"))'
