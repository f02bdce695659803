# shellcheck shell=sh
# The causes whose probes differ on an older kernel, and those that need a machine short of memory.

# first CAUSE FUNCTION COMMAND...: `stat` names that cause first, in that function unless it is empty.
first() {
    cause=$1 function=$2
    shift 2
    run faultline stat --json -- "$@"
    expect "$cause comes first for $1" ".findings[0] | .cause == \"$cause\" and (\"$function\" == \"\" or .at.function == \"$function\")"
}

first lock_waits reload_table lock_waits-reload
first fork main fork-launcher
first read_before_write main read_before_write-table

fragment_memory
first stalls main env CURED=1 first_touch-table
release_memory

group=/sys/fs/cgroup/tight
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir $group
echo 8M >$group/memory.max
first stalls '' sh -c "echo 0 >$group/cgroup.procs && exec dd if=/dev/nvme0n1 of=/dev/null bs=64k count=1024 status=none"
rmdir $group

mkswap /dev/nvme0n1 >/dev/null
swapon /dev/nvme0n1
run faultline stat --json -- swapping 4000
expect "swapping is found" 'any(.findings[]; .cause == "swapping")'
swapoff /dev/nvme0n1
dd if=/dev/zero of=/dev/nvme0n1 bs=4k count=1 status=none
