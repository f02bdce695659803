# shellcheck shell=sh
# A cgroup that is watched in bursts, while it is emptied, removed and made again.

group=/sys/fs/cgroup/service
in_group() { sh -c "echo 0 >$group/cgroup.procs && exec $*"; }
is_watching() { grep -qs upkeep /proc/"$watcher"/task/*/comm; }

mkdir $group
run true
# Under emulation a burst costs far more, and the usual limit would leave none in so short a run.
faultline stat --json --max-overhead 30 --cgroup $group >out 2>err &
watcher=$!
until is_watching; do sleep 0.1; done
in_group churn
churn
rmdir $group
mkdir $group
in_group churn
kill -INT $watcher
check "it ends with success" wait $watcher
rmdir $group
expect "both members are followed, and no other process" '[.threads[].name] == ["churn", "churn"]'
expect "the hooks came in bursts" '.bursts.gaps > 0 and .accuracy.fault_guest.method == "estimated"'
expect "every fault is counted" 'exact and (.faults.count | between(122000; 125000))'
expect "and the bursts tell their kinds" '.faults.repeat > 10000 and .faults.first_touch > 10000'
