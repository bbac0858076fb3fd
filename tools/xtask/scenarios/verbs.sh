source /scenarios/rxe-peer.sh
# Nothing paces an unreliable sender, so a round must fit the NIC's ring.
sizes=0,1,1024,1025,20000
mtus=1024
if full; then
    sizes=0,1,2,3,63,64,65,1023,1024,1025,4095,4096,4097,20000
    mtus=1024,4096
fi

# each_kind OPTION...: every kind of traffic, from just before the PSN wraps.
each_kind() {
    expect 0 verify_peer "$@" --kinds uc,ud,multicast,srq,atomic --sizes $sizes --mtus $mtus --psn 0xfffffa $peer
    local mtu
    for mtu in ${mtus//,/ }; do
        says "^verified 20000 bytes at MTU $mtu \("{Uc,Srq}"\)" "^verified $mtu bytes at MTU $mtu \("{Ud,Multicast}"\)"
        says "^verified 8 bytes at MTU $mtu \(Atomic\)"
    done
}

bind_vfio 0000:01:00.0
start_peer
ip address add fd00::1/64 dev eth0 nodad

step "UC, UD, multicast, a shared receive queue and atomics over IPv4"
each_kind "${clean[@]}"
both_ways ud -s 1000 -n 20
both_ways uc -m 1024 -s 5000 -n 20
source /scenarios/verbs-udp.sh

if full; then
    step "the same over IPv6"
    each_kind -d 0000:01:00.0 --address fd00::2

    step "atomics take effect once, with 10% loss and duplication"
    bind_vfio 0000:02:00.0 0000:03:00.0
    expect 0 verify_peer -d 0000:02:00.0 --address 10.0.0.3 --kinds atomic --sizes $sizes $peer
    says '^duplicate_request [1-9]'

    step "a corrupt datagram is noticed"
    expect 1 verify_peer -d 0000:03:00.0 --address 10.0.0.4 --kinds multicast --sizes 1000 $peer
    says 'arrived damaged'
fi
