port() { cat "/sys/class/infiniband/$1/ports/1/$2"; }
in_state() { [[ $(port mlx5_0 state) == *$1 && $(port mlx5_1 state) == *$1 ]]; }

# load STATE: the ports get this far with no subnet manager but the switch's own.
load() {
    modprobe -a mlx5_core mlx5_ib ib_uverbs ib_umad
    wait_for 10 in_state "$1"
}

# With no periodic sweep, only a trap can tell OpenSM of a change. `-d 2` flushes its log.
start_opensm() {
    trap 'cp /tmp/opensm.log /share' EXIT
    : >/tmp/opensm.log
    OSM_CACHE_DIR=/tmp opensm --guid "$(ibstat -p mlx5_0)" --sweep 0 -d 2 -f /tmp/opensm.log &
    opensm=$!
    wait_for 30 grep -qs 'SUBNET UP' /tmp/opensm.log
    wait_for 10 in_state ACTIVE
}

# Asked politely, OpenSM takes ten seconds to leave.
stop_opensm() {
    kill -KILL $opensm
    wait $opensm || true
}

# A hang shows where the kernel is waiting.
unload() {
    (sleep 90 && echo w >/proc/sysrq-trigger && dmesg | tail -n 80) &
    local watchdog=$!
    modprobe -r mlx5_ib mlx5_core
    kill $watchdog
}

# pair PROGRAM ARGUMENT...: runs a server on one adapter and its client on the other.
pair() {
    timeout 100 "$@" -d mlx5_0 >/tmp/server 2>&1 &
    wait_for 20 listening 18515
    expect 0 timeout 100 "$@" -d mlx5_1 127.0.0.1
    wait $! || fail "the server of $*: $(</tmp/server)"
}

# A pingpong's server reports a wrong byte without failing.
pingpong() {
    pair "$@" -c -n 20
    says '20 iters in'
    ! grep 'invalid data' /tmp/server || fail "$1 received wrong data"
}

step "the ports come up"
ip link set lo up
if [ "$MANAGER" = auto ]; then load ACTIVE; else load INIT; fi
start_opensm
expect 0 ibv_devinfo -v
[ "$(grep -c 'state:.*PORT_ACTIVE' <<<"$output")" = 2 ] || fail "two ports are not ACTIVE"
[ "$(grep -Ec 'active_(width.*4X|speed.*25.0 Gbps|mtu.*4096)' <<<"$output")" = 6 ] || fail "two links are not 4x EDR"

step "management"
expect 0 ibnetdiscover
says '^Switch.*hcakit emulated switch' '^\[1\].*"H-.*ConnectX-5.*4xEDR' '^\[2\].*"H-.*ConnectX-5.*4xEDR'
second=$(($(port mlx5_1 lid)))
printf 'second adapter' >/sys/class/infiniband/mlx5_1/node_desc
expect 0 smpquery nodedesc $second
says 'second adapter'

step "pingpongs"
pingpong ibv_rc_pingpong
pingpong ibv_uc_pingpong
pingpong ibv_ud_pingpong
pingpong ibv_srq_pingpong -q 4
pingpong ibv_rc_pingpong -g 0 -e -s 70000

step "perftest"
for test in write read atomic; do
    pair ib_${test}_bw -F -n 100
    says '^ *(65536|8) +100 '
done
expect 0 perfquery -x $second
says 'PortXmitData:\.+[0-9]{7}' 'PortRcvData:\.+[0-9]{7}'
[ "$(port mlx5_1 counters/port_rcv_packets)" -gt 1600 ] || fail "the port has not counted its packets"

step "IPoIB"
modprobe ib_ipoib
near=$(interface_of 0000:01:00.0) far=$(interface_of 0000:02:00.0)
ip netns add far
ip link set "$far" netns far
ip address add 10.0.0.1/24 dev "$near"
ip -n far address add 10.0.0.2/24 dev "$far"
ip link set "$near" up
ip -n far link set "$far" up
wait_for 20 ping -c 1 -W 1 10.0.0.2
expect 0 ping -c 3 -i 0.1 -s 30000 10.0.0.2
says ' 3 received'

! grep ERR /tmp/opensm.log || fail "OpenSM has logged errors"

# IPoIB leaves its groups while there is still a subnet manager to answer.
modprobe -r ib_ipoib

step "a link that goes and returns is activated again"
echo 0000:02:00.0 >/sys/bus/pci/drivers/mlx5_core/unbind
echo 0000:02:00.0 >/sys/bus/pci/drivers/mlx5_core/bind
wait_for 20 in_state ACTIVE

if full; then
    step "more operations and sizes"
    for test in send write read; do
        pair ib_${test}_bw -F -a -n 20
        pair ib_${test}_lat -F -n 100
    done
    pair ib_send_bw -F -n 100 --use-srq
    pair ib_write_bw -F -n 100 -c UC -q 8
    pair ib_atomic_lat -F -n 100 -A CMP_AND_SWAP
fi

step "three reloads"
stop_opensm
unload
for round in 1 2 3; do
    load INIT
    if full || [ $round = 3 ]; then
        start_opensm
        pingpong ibv_rc_pingpong
        stop_opensm
    fi
    unload
done
step "done"
