# shellcheck shell=sh
# The package and its unit under a real systemd, used as docs/install.md says.

export FAULTLINE_SOCKET=/run/faultline/faultline.sock
# The other packages were only unpacked, so dpkg does not know of them.
install_package() { run dpkg --ignore-depends=libc6,libgcc-s1,passwd --install /faultline.deb; }
as() {
    user=$1
    shift
    setpriv --reuid "$user" --regid "$user" --init-groups "$@"
}
is_stopped() { ! systemctl --quiet is-active faultline && [ ! -e $FAULTLINE_SOCKET ]; }
main_pid() { systemctl show --value --property MainPID faultline; }

install_package
check "the package installs" [ "${exited:?}" = 0 ]
check "and starts nothing" is_stopped
useradd --user-group --groups faultline member
useradd --user-group stranger
env -u FAULTLINE_SOCKET faultline gen touch --size 16M -o touch.bin
chmod 644 touch.bin

check "the unit starts" systemctl enable --quiet --now faultline
check "as its own user" [ "$(ps -o user:20= -p "$(main_pid)")" = faultline ]
run as member faultline stat --json --thp none touch.bin
expect "a member's job is probed with the unit's two capabilities" 'exact and (.faults.guest | between(4096; 4400)) and .witness.user_samples > 0'
run as member faultline status --json
expect "the daemon gives its status" '.pid == '"$(main_pid)"
run as stranger faultline jobs
said "a stranger is refused" '[Pp]ermission' 1

first=$(main_pid)
env -u FAULTLINE_SOCKET faultline stat --json --unit faultline >out 2>err &
watcher=$!
until grep -qs upkeep /proc/$watcher/task/*/comm; do sleep 0.1; done
systemctl restart faultline
sleep 2
kill -INT $watcher
exited=0
wait $watcher || exited=$?
expect "a unit is watched across a restart" "[.threads[].pid] | index($first) and index($(main_pid))"
run as stranger faultline stat --unit faultline
said "but not by a stranger" 'another user' 1

sysctl -qw kernel.perf_event_paranoid=3
echo 'FAULTLINE_OPTIONS=--history 7' >/etc/default/faultline
check "it restarts" systemctl restart faultline
check "with the options of /etc/default" grep -qa -- --history "/proc/$(main_pid)/cmdline"
run as member faultline wait --json 1
expect "and its history" '.stores == 4096'
run as member faultline stat --json --thp none touch.bin
expect "at Debian's perf_event_paranoid it falls back, and says why" '.probes == "fallback" and any(.caveats[]; test("sys_admin"; "i"))'

before=$(main_pid)
install_package
check "an upgrade leaves it running" [ "$exited $(main_pid)" = "0 $before" ]
kill -9 "$before"
sleep 10
run as member faultline status --json
expect "systemd starts it again after a crash" ".pid != $before"

check "it stops" systemctl stop faultline
check "with success" [ "$(systemctl show --value --property Result faultline)" = success ]
systemctl start faultline
run dpkg --purge faultline
check "a purge stops it" is_stopped
left=$(find /var/lib -maxdepth 2 -name faultline)
check "and deletes its history" [ -z "$left" ]
