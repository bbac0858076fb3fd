# Two guests run this in step. `near` has a model, on both networks. `far` has a model on network
# 0, and on network 1 a virtio NIC with Soft-RoCE, which computes and checks everything in software.
PCI=0000:01:00.0
ITERATIONS=10
! full || ITERATIONS=100
[ "$ROLE" = near ] && ME=1 OTHER=far || ME=2 OTHER=near

near() { [ "$ROLE" = near ]; }
meetings=0
meet() {
    announce "$ROLE-$((++meetings))"
    await "$OTHER-$meetings" 200
}

# address FAMILY NETWORK HOST
address() { [ "$1" = 4 ] && echo "10.0.$2.$3" || echo "fd0$2::$3"; }

join() {
    ip address add "$(address 4 "$2" $ME)/24" dev "$1"
    ip address add "$(address 6 "$2" $ME)/64" dev "$1" nodad
}

# interface NETWORK, device NETWORK: what this guest reaches a network through.
interface() { near || [ "$1" = 0 ] && echo "$MODEL" || echo "$VIRTIO"; }
device() { near || [ "$1" = 0 ] && echo mlx5_0 || echo rxe0; }

# use FAMILY NETWORK: chooses the device and the address for what follows.
use() {
    DEVICE=$(device "$2") SERVER=$(address 4 "$2" 1)
    local own="(::ffff:)?$(address "$1" "$2" $ME), RoCE v2"
    GID=$(ibv_devinfo -v -d "$DEVICE" | sed -nE "s/.*GID\[ *([0-9]+)\]:\s+$own/\1/p" | grep .)
}

is_active() { grep -qs ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state; }

load() {
    modprobe -a mlx5_core mlx5_ib
    MODEL=$(interface_of $PCI)
    ip link set "$MODEL" up
    join "$MODEL" 0
    ! near || join "$MODEL" 1
    wait_for 30 is_active
}

unload() { modprobe -r mlx5_ib mlx5_core; }

# counted NAME...: each of the model's counters has moved.
counted() {
    local name
    output=$(ethtool -S "$MODEL")
    for name; do says " $name: [1-9]"; done
}

# pingpong TRANSPORT [OPTION...]
pingpong() {
    local call=("ibv_$1_pingpong" -c -n $ITERATIONS -r 20 -d "$DEVICE" -g "$GID" "${@:2}")
    if near; then
        timeout 100 "${call[@]}" >/tmp/log 2>&1 &
        wait_for 30 listening 18515
        meet
        wait $! || fail "${call[*]}: $(</tmp/log)"
        expect 0 cat /tmp/log
    else
        meet
        expect 0 timeout 100 "${call[@]}" "$SERVER"
    fi
    says "$ITERATIONS iters in"
    [[ $output != *"invalid data"* ]] || fail "a message was damaged"
}

rping_listens() { rdma resource show cm_id | grep -q LISTEN; }

# exchange FAMILY NETWORK: connects through the CM, then reads, writes and sends.
exchange() {
    local call=(timeout 100 rping -V -C $ITERATIONS -S 5000 -a "$(address "$1" "$2" 1)")
    if near; then
        "${call[@]}" -s &
        wait_for 30 rping_listens
        meet
        wait $!
    else
        meet
        # It exits 0 whatever happened.
        [ "$("${call[@]}" -c -v | grep -c '^ping data')" = $ITERATIONS ] || fail "rping fell short"
    fi
}

# transfer SENDER FAMILY NETWORK: a file over TCP.
transfer() {
    if [ "$ROLE" = "$1" ]; then
        meet
        cat /tmp/data >"/dev/tcp/$(address "$2" "$3" $((3 - ME)))/5001"
    else
        busybox nc -l -p 5001 -e sh -c 'cat >/tmp/copy' &
        wait_for 30 listening 5001
        meet
        wait $!
        cmp /tmp/data /tmp/copy
    fi
}

# reach FAMILY NETWORK [OPTION...]
reach() { ping -q -c 2 -i 0.2 -w 30 "${@:3}" "$(address "$1" "$2" $((3 - ME)))"; }

step "Bring-up"
# All interfaces share one switch, and each must answer only for itself.
sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
modprobe -a ib_uverbs rdma_ucm 8021q
if ! near; then
    modprobe -a virtio_net rdma_rxe
    VIRTIO=eth0
    ip link set $VIRTIO up
    join $VIRTIO 1
    rdma link add rxe0 type rxe netdev $VIRTIO
fi
load
expect 0 ethtool "$MODEL"
says 'Speed: 100000Mb/s' 'Link detected: yes'
cp /share/data /tmp/data
meet

for network in 0 1; do
    for family in 4 6; do
        step "IPv$family on network $network"
        reach $family $network
        exchange $family $network
        use $family $network
        pingpong rc
        pingpong uc -e
        pingpong ud -e
        pingpong srq -e -q 3
    done
done

step "Segmentation and checksums, judged by the virtio NIC's kernel"
transfer near 4 1
transfer near 6 1
transfer far 4 1
transfer far 6 1
! near || counted tx_tso_packets tx_csum_partial rx_csum_complete
output=$(nstat -a)
says TcpInSegs
! grep -E 'CsumErrors|InHdrErrors' <<<"$output" || fail "a checksum was wrong"

step "VLAN tags, inserted and stripped"
ip link add link "$(interface 1)" name tagged up type vlan id 7
join tagged 2
meet
reach 4 2
transfer near 6 2
! near || counted tx_added_vlan_packets rx_removed_vlan_packets
counted {rx,tx}_vport_{unicast,multicast,rdma_unicast}_packets {rx,tx}_packets_phy rx_prio0_bytes

step "Steering: a rule drops one port, until it is deleted"
if near; then
    ethtool -K "$MODEL" ntuple on
    ethtool -N "$MODEL" flow-type tcp4 dst-port 5001 action -1 loc 1
fi
# Nothing listens there, so a connection is refused unless its first segment is dropped.
knock() { near || expect "$1" timeout "$2" bash -c ": >/dev/tcp/10.0.1.1/$3"; }
meet
knock 124 2 5001
knock 1 30 5002
meet
! near || ethtool -N "$MODEL" delete 1
meet
knock 1 30 5001

if full; then
    step "RoCE on a VLAN"
    use 4 2
    pingpong rc
    step "Jumbo frames, in promiscuous mode and with tags left in"
    ethtool -K "$MODEL" rxvlan off
    ip link set "$MODEL" mtu 9000 promisc on
    meet
    reach 6 2
    reach 4 0 -M do -s 8900
    transfer far 4 0
    use 6 0
    pingpong rc -m 4096 -s 100000
    step "Receive-side scaling, onto the second queue alone"
    ethtool -X "$MODEL" weight 0 1
    transfer near 4 0
    transfer far 6 0
    counted rx1_packets
    step "Reloads"
    for _ in 1 2 3; do
        meet
        unload
        load
        meet
        exchange 4 0
    done
fi

step "Unloading"
meet
unload
