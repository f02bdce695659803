# shellcheck shell=bash
# What the scripts that boot a guest share. They need no privilege, and install nothing.
#
# ARCH         the guest's architecture: amd64 (default) or arm64
# KERNEL       a kernel image to boot instead of Debian's 6.1
# VM_SECONDS   how long the guest may take (default 1800)

PATH=$PATH:/usr/sbin:/sbin
root=$(realpath "$(dirname "$(realpath "$0")")/..")
arch=${ARCH:-amd64}
cache=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/vm/$arch")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

case $arch in
amd64) cpu=x86_64 machine=() console=ttyS0 ;;
arm64) cpu=aarch64 machine=(-machine virt -cpu cortex-a72) console=ttyAMA0 ;;
*) fail "ARCH is amd64 or arm64, not $arch" ;;
esac

need() {
    command -v "$1" >/dev/null || fail "$1 is missing: apt-get install $2"
}

# guest_apt PROGRAM ARGUMENTS...: apt with this machine's sources, but the guest's architecture and an empty system.
guest_apt() {
    "$1" -qq -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State="$cache/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$cache/apt" "${@:2}"
}

update_lists() {
    [[ ! -d $cache/apt/lists ]] || return 0
    mkdir -p "$cache"/apt/{lists,archives}/partial
    guest_apt apt-get update >&2
}

# unpack PACKAGE...: puts their files in the guest's root, with those of all that they depend on. No script runs.
unpack() {
    local package
    update_lists
    mkdir -p "$work"/packages/partial "$work"/root/{dev,proc,sys,tmp}
    guest_apt apt-get install --yes --download-only --no-install-recommends -o Dir::Cache::archives="$work/packages" "$@" >&2
    for package in "$work"/packages/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x -C "$work/root" --exclude=./usr/share/{doc,info,locale,man}
    done
}

# Prints the path of the newest 6.1 image that apt knows, unpacked from its package.
debian_kernel() {
    local package image
    update_lists
    package=$(guest_apt apt-cache pkgnames linux-image-6.1.0- | grep -E "[0-9]-cloud-$arch\$" | sort -V | tail -n1) ||
        fail "apt knows no Debian 6.1 kernel. Use Debian 12, or set KERNEL"
    image=vmlinuz-${package#linux-image-}
    if [[ ! -f $cache/$image ]]; then
        (cd "$work" && guest_apt apt-get download "$package" >&2) || return
        dpkg-deb --fsys-tarfile "$work/$package"_*.deb | tar -xO "./boot/$image" >"$cache/$image.part" || return
        mv "$cache/$image.part" "$cache/$image"
    fi
    echo "$cache/$image"
}

# boot CASES KERNEL_ARGUMENTS QEMU_ARGUMENTS...: boots with $work/disk as its disk, and fails unless so many cases pass.
# The guest's clock counts its instructions, so a busy host makes it slow but cannot change what it sees.
boot() {
    local kernel verdict
    kernel=${KERNEL:-$(debian_kernel)}
    timeout --foreground "${VM_SECONDS:-1800}" "qemu-system-$cpu" "${machine[@]}" -accel tcg -icount shift=2,sleep=off \
        -m 640M -nodefaults -no-user-config -nic none -display none -no-reboot -serial stdio \
        -drive "file=$work/disk,format=raw,if=none,id=disk" -device nvme,drive=disk,serial=disk \
        -kernel "$kernel" -append "console=$console quiet panic=-1 oops=panic mitigations=off $2" "${@:3}" </dev/null |
        sed --unbuffered 's/\r$//' | tee "$work/console.log" || echo "QEMU failed or ran out of time" >&2

    # Only the guest's word counts: QEMU also exits with 0 after a panic.
    verdict=$(sed -n 's/^verdict: //p' "$work/console.log")
    [[ $verdict == "$1 passed, 0 failed" ]] || fail "${verdict:-the guest gave no verdict}"
}

need "qemu-system-$cpu" "qemu-system-x86 qemu-system-arm"
need jq jq
umask 022
