case $ROLE in
server)
    start_rxe eth0 10.0.0.1/24
    ibv_rc_pingpong -g 1 -c -n 10 &
    wait_for 20 listening 18515
    announce ready
    wait $!
    ;;
client)
    start_rxe eth0 10.0.0.2/24
    await ready
    expect 0 ibv_rc_pingpong -g 1 -c -n 10 10.0.0.1
    says '10 iters in'
    ;;
failure)
    false
    true
    ;;
warning) echo '<4>a driver complains' >/dev/kmsg ;;
hang) sleep infinity ;;
esac
