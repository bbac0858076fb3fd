# hcakit on the adapter and stock rping on rxe find each other by address alone.
pings=5
size=3000
! full || pings=500

bind_vfio 0000:01:00.0
start_rxe eth0 10.0.0.1/24
modprobe 8021q
ip address add fd00::1/64 dev eth0 nodad
ip link add link eth0 name tagged up type vlan id 7
ip address add 10.0.7.1/24 dev tagged

rping_listens() { rdma resource show cm_id | grep -q LISTEN; }
# rping's client exits with 0 whatever happens, so its lines are counted.
counted() { [ "$(grep -c 'ping data: rdma-ping-' "$1")" = $pings ] || fail "rping fell short: $(cut -c-99 "$1")"; }

# both_ways THEIRS OURS/PREFIX [OPTION...]
both_ways() {
    local theirs=$1 ours=${2%/*} hcakit=(timeout 100 hcakit ping -d 01:00.0 --addr "${@:2}")
    local rping=(timeout 100 rping -v -V -C $pings -S $size)

    step "hcakit at $ours asks rping at $theirs"
    ip neighbour flush all
    "${rping[@]}" -s -a "$theirs" >server.out &
    wait_for 30 rping_listens
    expect 0 "${hcakit[@]}" -C $pings -S $size --json "$theirs"
    says "\"pings\": ?$pings\b"
    wait $!
    counted server.out

    step "Linux at $theirs asks hcakit at $ours"
    ip neighbour flush all
    : >listener.out
    "${hcakit[@]}" --listen >listener.out &
    wait_for 60 grep -q '^ready' listener.out
    expect 0 ping -c 1 -W 10 "$ours"
    ip neighbour flush all
    "${rping[@]}" -c -a "$ours" >client.out
    wait $!
    cat listener.out
    counted client.out
}

both_ways 10.0.0.1 10.0.0.2/24
both_ways fd00::1 fd00::2/64
both_ways 10.0.7.1 10.0.7.2/24 --vlan 7

step "a port that nobody listens at"
expect 1 hcakit ping -d 01:00.0 --addr 10.0.0.2/24 -p 9 10.0.0.1
says 'nothing listens'
