# Loaded before every scenario's script. Any command that fails ends the scenario.
# There is no udev, so a script loads the modules that it needs.
set -Eeuo pipefail
trap 'echo "FAILED: ${BASH_SOURCE[0]:-}:$LINENO: $BASH_COMMAND (status $?)" >&2' ERR

# step TEXT: a heading in the log.
step() { echo "=== [$SECONDS s] $*"; }

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# full: succeeds under `--full`.
full() { [ "$FULL" = 1 ]; }

# wait_for SECONDS COMMAND...: repeats a command until it succeeds.
wait_for() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        [ $SECONDS -lt $deadline ] || fail "timed out waiting for: $*"
        sleep 0.1
    done
}

# expect STATUS COMMAND...: runs a command, which must exit with STATUS. Its output and errors are
# logged, and kept in $output for `says`.
expect() {
    local wanted=$1 status=0
    shift
    echo "\$ $*"
    output=$(trap - ERR; "$@" 2>&1) || status=$?
    echo "$output"
    [ "$status" = "$wanted" ] || fail "status $status, not $wanted, from: $*"
}

# says PATTERN...: the last `expect` printed a match for each extended regular expression.
says() {
    local pattern
    for pattern; do
        grep -Eq -- "$pattern" <<<"$output" || fail "the output lacks: $pattern"
    done
}

# cure: runs the commands that the last `expect` printed, as their reader would. They are its
# indented lines, and those in backquotes after "run" or "with". Their user is `nobody`.
cure() {
    local commands
    commands=$(sed -nE 's/^  //p; s/.*(run|with) `([^`]*sudo [^`]*)`.*/\2/p' <<<"$output")
    [ -n "$commands" ] || fail "the output gives no command"
    USER=nobody eval "$commands"
}
sudo() { "$@"; }

# announce NAME, await NAME [SECONDS]: a meeting point for two guests, or a guest and the host.
announce() { touch "/share/$1"; }
await() { wait_for "${2:-60}" test -e "/share/$1"; }

# listening PORT: succeeds if a TCP socket listens there.
listening() { [ -n "$(ss -Hltn "sport = :$1")" ]; }

# interface_of ADDRESS: the network interface of a PCI function.
interface_of() { ls "/sys/bus/pci/devices/$1/net"; }

# group_of ADDRESS: the IOMMU group of a PCI function.
group_of() { basename "$(readlink "/sys/bus/pci/devices/$1/iommu_group")"; }

# bind_vfio ADDRESS...: hands PCI functions to vfio-pci.
bind_vfio() {
    local address device
    modprobe -a vfio-pci vfio_iommu_type1
    for address; do
        device=/sys/bus/pci/devices/$address
        echo vfio-pci >"$device/driver_override"
        [ ! -e "$device/driver" ] || echo "$address" >"$device/driver/unbind"
        echo "$address" >/sys/bus/pci/drivers/vfio-pci/bind
    done
}

# as_user COMMAND...: runs a command as an ordinary user, `nobody`.
as_user() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }

# start_rxe INTERFACE ADDRESS/PREFIX: brings up a virtio NIC, with the Soft-RoCE device rxe0 on it.
start_rxe() {
    modprobe -a virtio_net rdma_rxe ib_uverbs rdma_ucm
    ip address add "$2" dev "$1"
    ip link set "$1" up
    rdma link add rxe0 type rxe netdev "$1"
}
