"""Plays the exchange for the feed_handler example with the kernel's sockets, then feeds a capture."""

import ipaddress
import socket
import struct
import subprocess
import sys
from pathlib import Path

device, nic, capture = sys.argv[1:]
own_mac = Path(f"/sys/class/net/{nic}/address").read_text().strip()
TICKS = 25
FEED_PORT, ORDER_PORT, CAPTURE_PORT = 5000, 6000, 7000


def udp_socket(address, port=0):
    """A socket of the address's family, which is a member of it if it is a group."""
    ip = ipaddress.ip_address(address)
    sock = socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, nic.encode())
    sock.settimeout(30)
    sock.bind(("", port))
    index = struct.pack("i", socket.if_nametoindex(nic))
    if port and ip.is_multicast and ip.version == 4:
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, ip.packed + bytes(4) + index)
    elif port and ip.is_multicast:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, ip.packed + index)
    return sock


def with_port(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def start(words, *call):
    """Starts a program, and gives it with its first line, which must have these words."""
    program = subprocess.Popen(call, stdout=subprocess.PIPE, text=True)
    line = program.stdout.readline()
    print(line, end="", flush=True)
    assert words in line
    return program, line


def finish(program):
    print(program.stdout.read(), end="", flush=True)
    assert program.wait() == 0


def neighbour(address, mac):
    subprocess.run(["ip", "neighbour", "replace", address, "lladdr", mac, "dev", nic], check=True)


for feed, trader, exchange in [
    ("239.1.1.1", "10.0.0.2", "10.0.0.1"),
    ("10.0.0.2", "10.0.0.2", "239.2.2.2"),
    ("ff0e::1:1", "fd00::2", "fd00::1"),
    ("fd00::2", "fd00::2", "ff0e::2:2"),
]:
    with udp_socket(feed) as ticks, udp_socket(exchange, ORDER_PORT) as orders:
        handler, line = start(
            "listening", "feed_handler", "-d", device, "-n", str(TICKS), "--to-mac", own_mac,
            "--feed", with_port(feed, FEED_PORT),
            "--from", with_port(trader, ORDER_PORT), "--to", with_port(exchange, ORDER_PORT),
        )
        if feed == trader:
            neighbour(trader, line.split()[-1])
        for number in range(TICKS):
            tick = struct.pack(">QQ", number, 0x0123456789ABCDEF)
            # The rule leaves this one out, or its order would come first.
            ticks.sendto(bytes(16), (feed, FEED_PORT + 1))
            ticks.sendto(tick, (feed, FEED_PORT))
            order, sender = orders.recvfrom(100)
            assert (order, sender[:2]) == (b"BUY " + tick, (trader, ORDER_PORT)), (order, sender)
        finish(handler)

sniffer, _ = start(
    "capturing", "hcakit", "capture", "-d", device, "-w", capture, "-c", "20",
    "--udp", "--dst-port", str(CAPTURE_PORT),
)
neighbour("10.0.0.9", "02:00:00:00:00:09")
for number in range(20):
    to = ["10.0.0.9", "ff0e::9"][number % 2]
    with udp_socket(to) as sock:
        sock.sendto(b"unwanted", (to, CAPTURE_PORT + 1))
        sock.sendto(bytes([number]) * (1 + 70 * number), (to, CAPTURE_PORT))
finish(sniffer)
