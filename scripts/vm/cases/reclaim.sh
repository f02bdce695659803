# shellcheck shell=sh
# Faults that must evict the page cache first, for the machine and at a cgroup's limit.

faultline gen touch --size 64M -o touch.bin
# The kernel drops a disk's cache when nobody has it open.
exec 5</dev/nvme0n1
fill_cache="dd if=/dev/nvme0n1 of=/dev/null bs=1M status=none"

# A fault that asks for a huge page does not wake kswapd, so it has to reclaim by itself.
$fill_cache count=600
witnessed 'allocstall_.*' stat --json
expect "full memory stalls, as often as the kernel counts (${stalls:?})" \
    "$stalls > 0 and .stalls.reclaim.count == $stalls and .stalls.reclaim.ns > 0"

$fill_cache count=600
witnessed 'allocstall_.*' trace --json --kind reclaim
gather_events
expect "each stall is an event ($stalls)" "$stalls > 0 and (of(\"reclaim\") | length) == $stalls"

$fill_cache count=600
run faultline trace --json --kind fault,reclaim touch.bin
gather_events
expect "and is inside a fault" \
    'of("reclaim") != [] and (of("fault") | map(.reclaim_ns) | add) == (of("reclaim") | map(.duration_ns) | add)'

# Only the measured command is in the cgroup, so all of the cgroup's stalls are its own.
sysctl -qw vm.drop_caches=3
group=/sys/fs/cgroup/limited
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir $group
echo 32M >$group/memory.max
before=$(vmstat 'allocstall_.*')
run faultline stat --json -- sh -c "echo 0 >$group/cgroup.procs && exec $fill_cache count=64"
stalls=$(awk '$1 == "max" { print $2 }' $group/memory.events)
expect "a cgroup's limit stalls, as often as the cgroup counts ($stalls)" \
    "exact and $stalls > 0 and .stalls.reclaim.count == $stalls and $(vmstat 'allocstall_.*') == $before"

# Above memory.high the kernel reclaims on the way back to user mode, outside every fault and call.
sysctl -qw vm.drop_caches=3
echo max >$group/memory.max
echo 16M >$group/memory.high
run faultline stat --json -- sh -c "echo 0 >$group/cgroup.procs && exec $fill_cache count=96"
expect "reclaim above memory.high is not user time" \
    'exact and .stalls.reclaim.count > 0 and .virtual_ns < .stalls.reclaim.ns / 2'
rmdir $group
