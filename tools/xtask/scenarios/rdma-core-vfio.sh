bind_vfio 0000:01:00.0
for attempt in first second; do
    step "the $attempt open"
    expect 0 python3 /scenarios/rdma-core-vfio.py 0000:01:00.0
    says 'registered 5 regions' '^closed$'
done
