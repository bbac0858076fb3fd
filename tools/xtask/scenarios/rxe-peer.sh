# For a guest that holds both ends: hcakit on the adapters, and rxe on a NIC that is on their switch.
clean=(-d 0000:01:00.0 --address 10.0.0.2)
peer=127.0.0.1:18600

# start_peer: starts rxe, and on it the peer of `verify_peer`.
start_peer() {
    start_rxe eth0 10.0.0.1/24
    ip link set eth0 mtu 4200
    ip link set lo up
    python3 /scenarios/verbs_peer.py rxe0 eth0 "${peer%:*}" "${peer#*:}" &
    wait_for 60 listening "${peer#*:}"
}

# both_ways TRANSPORT OPTION...: our pingpong and rdma-core's each take a turn as the server. The
# peer must have made the neighbour entry.
both_ways() {
    local ours=(pingpong "${clean[@]}" --peer-mac "$(cat /sys/class/net/eth0/address)" -c "$@")
    local stock=("ibv_$1_pingpong" -g 1 -e "${@:2}")
    step "${stock[*]}"
    "${stock[@]}" &
    wait_for 20 listening 18515
    expect 0 "${ours[@]}" 127.0.0.1
    wait $!
    "${ours[@]}" &
    wait_for 60 listening 18515
    expect 0 "${stock[@]}" 127.0.0.1
    wait $!
}
