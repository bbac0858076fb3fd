source /scenarios/rxe-peer.sh
lossy=(-d 0000:02:00.0 --address 10.0.0.3)
before_wrap=0xffffd0
sizes=0,1,1024,1025,4097,65536,1048576
lossy_sizes=0,4097,1048576
if full; then
    sizes=0,1,2,3,63,64,65,1023,1024,1025,4095,4096,4097,8192,65535,65536,262145,1048575,1048576
    lossy_sizes=$sizes
fi

# verified SIZES: the last run verified each size at both MTUs.
verified() {
    local size
    for size in ${1//,/ }; do
        says "^verified $size bytes at MTU 1024" "^verified $size bytes at MTU 4096"
    done
}

bind_vfio 0000:01:00.0 0000:02:00.0
start_peer

step "sends, writes and reads, across the PSN wrap"
expect 0 verify_peer "${clean[@]}" --mtus 1024,4096 --sizes $sizes --psn $before_wrap $peer
verified $sizes
says "^PSNs went from $before_wrap to 0x00.... and 0x00....$"

step "with 1% loss and reordering"
expect 0 verify_peer "${lossy[@]}" --mtus 1024,4096 --sizes $lossy_sizes --psn $before_wrap $peer
verified $lossy_sizes
says '^packet_seq_err [1-9]' '^out_of_sequence [1-9]'

both_ways rc -m 1024 -s 5000 -n 20
if full; then
    step "from a random PSN"
    expect 0 verify_peer "${clean[@]}" --mtus 256,512,2048 $peer
    both_ways rc -m 4096 -s 65536 -n 200
    both_ways rc -m 256 -s 1 -n 2000

    step "a corrupt byte is noticed"
    bind_vfio 0000:03:00.0
    expect 1 verify_peer -d 0000:03:00.0 --address 10.0.0.4 --sizes 4096 $peer
    says 'arrived damaged'
fi
