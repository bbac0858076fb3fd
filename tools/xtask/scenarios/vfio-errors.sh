edu=0000:01:01.0 sibling=0000:01:02.0
probe=(vfio_probe $edu copy auto 4)

case $HOST in
no-iommu)
    expect 1 "${probe[@]}"
    says 'the IOMMU is off' intel_iommu=on
    ;;
no-remapping)
    bind_vfio $edu
    expect 1 "${probe[@]}"
    says 'does not remap interrupts' intremap=off
    cure
    "${probe[@]}"
    ;;
unprepared)
    modprobe e1000
    group=$(group_of $edu)

    step "Not bound"
    expect 1 "${probe[@]}"
    says 'not bound to vfio-pci'
    cure

    step "A shared group"
    expect 1 "${probe[@]}"
    says "shares IOMMU group $group with $sibling \(driver e1000\);"
    cure

    step "No type 1 driver"
    rmmod vfio_iommu_type1
    expect 1 "${probe[@]}"
    says 'no type 1'
    cure
    "${probe[@]}"

    step "No permission"
    chmod 600 /dev/vfio/vfio
    expect 1 as_user "${probe[@]}"
    says 'may not open /dev/vfio/vfio'
    cure
    expect 1 as_user "${probe[@]}"
    says "may not open /dev/vfio/$group"
    cure

    step "A small memlock limit"
    expect 1 as_user prlimit --memlock=$((64 << 10)) "${probe[@]}"
    says 'limit is 64 KiB, and at least 4 MiB is needed' 'ulimit -l'
    expect 1 as_user prlimit --memlock=$((5 << 20)) "${probe[@]}"
    says 'at least 6 MiB is needed \(4 MiB already pinned'
    as_user prlimit --memlock=$((6 << 20)) "${probe[@]}"
    ulimit -l 64
    expect 1 as_user "${probe[@]}"
    cure
    as_user "${probe[@]}"

    step "More than the host has"
    expect 1 vfio_probe $edu copy auto 4096
    says 'cannot pin 4096 MiB'

    step "An empty pool of huge pages"
    expect 1 vfio_probe $edu copy 2M 6
    says 'huge pages of 2 MiB on node 0: 3 needed, free are 0 on node 0'
    cure
    vfio_probe $edu copy 2M 6

    step "The group is open"
    vfio_probe $edu hold >/tmp/holder &
    wait_for 20 grep -q holding /tmp/holder
    expect 1 "${probe[@]}"
    says "is open in process $! \(\"vfio_probe\"\)"
    expect 1 as_user "${probe[@]}"
    says 'open in another process' "fuser -v /dev/vfio/$group"
    kill -9 $!
    "${probe[@]}"

    step "Too few mappings"
    echo 1 >/sys/module/vfio_iommu_type1/parameters/dma_entry_limit
    expect 1 "${probe[@]}"
    says '2 DMA mappings are needed, and the kernel allows 1' dma_entry_limit
    ;;
esac
