# The part of verbs.sh in which raw Ethernet queues meet the kernel's own sockets.
ip route add 224.0.0.0/4 dev eth0

step "UDP in both directions, and a capture"
python3 /scenarios/verbs_udp.py 0000:01:00.0 eth0 /share/capture.pcap

step "The kernel found every checksum right"
expect 0 nstat -asz UdpInCsumErrors Udp6InCsumErrors IpInHdrErrors
says '^UdpInCsumErrors +0 ' '^Udp6InCsumErrors +0 ' '^IpInHdrErrors +0 '
