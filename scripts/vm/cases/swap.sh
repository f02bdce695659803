# shellcheck shell=sh
# Pages that come back from swap are no new memory, whether they are read from the disk or found in the swap cache.

mkswap /dev/nvme0n1 >/dev/null
swapon /dev/nvme0n1
before=$(vmstat swap_ra_hit)
run faultline stat --json -- swapping 4000
hits=$(($(vmstat swap_ra_hit) - before))
expect "each page is touched first once, and then swapped in ($hits from the cache)" \
    "exact and $hits > 1000 and (.faults.first_touch | between(4000; 4200)) and (.faults.remap | between(7000; 8200))"
swapoff /dev/nvme0n1
dd if=/dev/zero of=/dev/nvme0n1 bs=4k count=1 status=none
