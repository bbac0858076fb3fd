edu=0000:01:00.0 e1000e=0000:02:00.0
bind_vfio $edu $e1000e

step "DMA up to the IOMMU's last page"
expect 0 vfio_probe $edu ceiling
says "reached $(printf %#x $(((1 << ADDRESS_BITS) - 4096)))\$"

step "DMA on each size of page"
echo 4 >/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages
for pages in auto small 2M; do vfio_probe $edu copy $pages 6; done
if full; then vfio_probe $edu copy 1G 1024; fi
[ "$(</sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages)" = 4 ]

step "No write to read-only or unmapped memory"
vfio_probe $edu protection
dmesg | grep 'DMA Write.*Request device \[.*01:00.0\]'

step "Fork and exec, reset, MSI-X"
vfio_probe $edu fork
vfio_probe $edu reset
vfio_probe $e1000e interrupt

step "Unbinding asks the holder to let go"
vfio_probe $edu hold >/tmp/holder &
wait_for 20 grep -q holding /tmp/holder
echo $edu >/sys/bus/pci/drivers/vfio-pci/unbind
wait $!
