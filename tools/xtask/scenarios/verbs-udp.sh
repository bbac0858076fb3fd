# One guest holds both ends: hcakit on the adapter, and the kernel's sockets on a NIC on its switch.
bind_vfio 0000:01:00.0
modprobe virtio_net
ip address add 10.0.0.1/24 dev eth0
ip address add fd00::1/64 dev eth0 nodad
ip link set eth0 up
ip route add 224.0.0.0/4 dev eth0

step "UDP in both directions, and a capture"
python3 /scenarios/verbs_udp.py 0000:01:00.0 eth0 /share/capture.pcap

step "The kernel found every checksum right"
expect 0 nstat -asz UdpInCsumErrors Udp6InCsumErrors IpInHdrErrors
says '^UdpInCsumErrors +0 ' '^Udp6InCsumErrors +0 ' '^IpInHdrErrors +0 '
