adapter=0000:01:00.0
device=/sys/bus/pci/devices/$adapter

# passes [OPTIONS]: the self-test passes, and owns up to the emulation.
passes() {
    expect 0 hcakit selftest -d 01:00.0 "$@"
    says '^ok +interrupt' '^PASS on an emulated adapter'
}

if [ "$PART" = abrupt ]; then
    bind_vfio $adapter
    step "Straight after a kill in mid-traffic"
    for test in write-bw $(full && echo send-bw read-bw || true); do
        hcakit perf $test -d 01:00.0 -a -D 2 &>/tmp/$test &
        wait_for 60 grep -Eq '^ *2 ' /tmp/$test
        sleep 0.5
        kill -9 $!
        passes
        status=0
        wait $! || status=$?
        [ $status = 137 ] || fail "perf was not running when it was killed"
    done
    expect 0 hcakit perf read-bw -d 01:00.0 -s 1M -n 4 --verify

    step "Too few mappings"
    limit=/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
    for mappings in $(full && seq 1 4 || echo 2); do
        echo $mappings >$limit
        expect 1 hcakit selftest -d 01:00.0
        says "the kernel allows $mappings;" dma_entry_limit
    done
    echo 65535 >$limit
    passes
    exit
fi

step "From the kernel's driver to ours, by the commands in the error"
modprobe mlx5_core
expect 1 hcakit selftest -d "$(interface_of $adapter)"
says 'bound to mlx5_core'
cure
passes

step "With an adapter in the host, nothing is opened or emulated unasked"
for command in info selftest 'perf send-lat'; do
    expect 2 hcakit $command
    says "Next: +hcakit .* -d $adapter"
done

step "JSON"
hcakit selftest -d 01:00.0 --json | jq -e '.emulated == true and ([.steps[].ok] | length > 5 and all)'

step "As an ordinary user who owns the group"
chmod 666 /dev/vfio/vfio
chown nobody "/dev/vfio/$(group_of $adapter)"
ulimit -l 64
expect 1 as_user hcakit selftest -d 01:00.0
says 'memlock limit is 64 KiB'
cure
expect 0 as_user hcakit selftest -d 01:00.0

step "Huge pages"
expect 1 hcakit selftest -d 01:00.0 --pages 2M
says 'too few huge pages of 2 MiB'
pool=/sys/kernel/mm/hugepages/hugepages-2048kB
echo 32 >$pool/nr_hugepages
passes --pages 2M
[ "$(<$pool/free_hugepages)" = 32 ]
if full; then passes --pages 1G; fi

step "Back to the kernel's driver"
echo $adapter >$device/driver/unbind
echo >$device/driver_override
echo $adapter >/sys/bus/pci/drivers_probe
[ -n "$(interface_of $adapter)" ]
rmmod mlx5_core
