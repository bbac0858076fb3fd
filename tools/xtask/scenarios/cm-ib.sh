# Linux and OpenSM have the first adapter, and our driver the second.
ours=0000:02:00.0
groups=(ff12:4843::{1..8})

# `-d 2` flushes its log.
start_opensm() {
    : >/tmp/opensm.log
    OSM_CACHE_DIR=/tmp opensm --sweep 1 -d 2 -f /tmp/opensm.log &
    opensm=$!
    wait_for 30 grep -qs 'SUBNET UP' /tmp/opensm.log
}

# start PROGRAM ARGUMENT...: runs one of ours in the background, until it says that it is ready.
start() {
    : >/tmp/ours
    "$@" -d $ours <&0 >/tmp/ours 2>&1 &
    program=$!
    wait_for 40 ready_or_gone
    cat /tmp/ours
    grep -q ^ready /tmp/ours || fail "$1 did not start"
}
ready_or_gone() { grep -q ^ready /tmp/ours || [ ! -e /proc/$program ]; }
finish() { wait $program || fail "our program failed: $(</tmp/ours)"; }

memberships() { [ "$(saquery --smkey 1 MCMR 2>&1 | grep -c "PortGid\.*$gid\$")" = "$1" ]; }
rping_listens() { rdma resource show cm_id | grep -q LISTEN; }

trap 'cp /tmp/opensm.log /share' EXIT
bind_vfio $ours
modprobe -a mlx5_core mlx5_ib ib_uverbs ib_umad ib_ipoib rdma_ucm
linux_gid=$(</sys/class/infiniband/mlx5_0/ports/1/gids/0)
ipoib=$(interface_of 0000:01:00.0)
ip address add 10.0.0.1/24 dev "$ipoib"
ip link set "$ipoib" up
start_opensm

step "OpenSM activates our port, which joins groups and reads their table"
mkfifo /tmp/stay
start multicast --stay "${groups[@]}" < <(cat /tmp/stay)
[ "$(grep -c '^group ff12:4843::' /tmp/ours)" = ${#groups[@]} ] || fail "the table lacks groups"
grep -q '^group ff12:401b:ffff::ffff:ffff' /tmp/ours || fail "the table lacks IPoIB's group"
gid=$(awk '/^ready/ { print $2 }' /tmp/ours)
memberships ${#groups[@]} || fail "OpenSM does not have our port in each group"

step "management"
expect 0 ibnetdiscover
says '^\[2\].*"H-.*ConnectX-5.*4xEDR'
read -r guid lid < <(sed -nE 's/^\[2\].*"H-([0-9a-f]+)".* lid ([0-9]+) .*/\1 \2/p' <<<"$output")
expect 0 smpquery portinfo "$lid"
says 'LinkState:\.+Active' IsCommunicatonManagementSupported
expect 0 smpquery -D nodeinfo 0,1,2
says "PortGuid:\.+0x$guid"
expect 0 perfquery -x "$lid"
says 'PortXmitPkts:\.+[1-9]' 'PortRcvPkts:\.+[1-9]'

if full; then
    step "a new OpenSM gives our port another LID, and it joins again"
    kill -KILL $opensm
    wait $opensm || true
    echo "0x$guid 0x0021 0x0021" >/tmp/guid2lid
    start_opensm
    wait_for 30 memberships ${#groups[@]}
    expect 0 smpquery nodeinfo 33
    says "PortGuid:\.+0x$guid"
fi
: >/tmp/stay
finish
expect 0 cat /tmp/ours
[ "$SMA" = firmware ] || says '^smps_received [1-9]' '^mads_relayed [1-9]'

step "we connect to rping"
timeout 60 rping -s -V -a 10.0.0.1 -C 10 -S 5000 >/tmp/rping 2>&1 &
rping=$!
wait_for 10 rping_listens
expect 0 hcakit ping 10.0.0.1 --gid "$linux_gid" -d $ours --addr 10.0.0.2/24 -C 10 -S 5000 --json
says '"pings": ?10\b'
wait $rping || fail "rping's server: $(</tmp/rping)"

step "rping connects to us"
# We have no IPoIB to answer ARP. Its address is a queue pair's number and a GID.
address=$(sed 's/../&:/g; s/:$//' <<<"00000048fe80000000000000$guid")
ip neighbour replace 10.0.0.2 lladdr "$address" dev "$ipoib" nud permanent
start hcakit ping --listen --addr 10.0.0.2/24 --json
expect 0 timeout 60 rping -c -V -v -a 10.0.0.2 -C 10 -S 100
says 'rdma-ping-9:'
finish
expect 0 cat /tmp/ours
says '"pings": ?10\b'
step "done"
