"""The libibverbs end of examples/verify_peer, which describes the exchange.

usage: verbs_peer.py DEVICE INTERFACE LISTEN_ADDRESS PORT

It adds a neighbour entry for each client, so that a damaged link cannot hold up ARP.
"""

import ctypes
import itertools
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from ipaddress import IPv6Address
from pathlib import Path

from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

AREA = 1 << 20
WORD = 5 * AREA
# GID, MAC, LID, QP number and MTU code, PSN and read depth; then a region's address and key.
GREETING = struct.Struct(">16s6sHIIQI")
READ_DEPTH = 4
QKEY = 0x11111111
MULTICAST_QP = 0xFFFFFF
DATAGRAM_HEADER = 40
RAMP = bytes(range(251)) * (AREA // 251 + 2)

# From <infiniband/verbs.h>.
RC, UC, UD = 2, 3, 4
TRANSPORTS = {"Rc": RC, "Srq": RC, "Atomic": RC, "Uc": UC, "Ud": UD, "Multicast": UD}
OPCODES = {
    "Write": 0,
    "WriteImmediate": 1,
    "Send": 2,
    "SendImmediate": 3,
    "Read": 4,
    "CompareSwap": 5,
    "FetchAdd": 6,
}
ACCESS = 0b1111
WC_RECV, WC_RECV_WRITTEN = 128, 129
WC_WITH_IMM = 2

# The operations that take a receive, and how it completes.
ARRIVALS = {"Send": WC_RECV, "SendImmediate": WC_RECV, "WriteImmediate": WC_RECV_WRITTEN}


def pattern(seed, size):
    return RAMP[seed % 251 :][:size]


def number(seed, size):
    return int.from_bytes(pattern(seed, size), "little")


def ip_of(gid):
    return gid.ipv4_mapped or gid


def group_of(gid):
    if gid.ipv4_mapped:
        return IPv6Address(gid.packed[:12] + b"\xef" + gid.packed[13:])
    return IPv6Address(b"\xff\x0e" + gid.packed[2:])


def own_gid_for(peer):
    """The index and value of the first GID that has the peer's IP version and is not link-local."""
    for index in itertools.count():
        gid = IPv6Address(str(context.query_gid(1, index)))
        if ip_of(gid).version == ip_of(peer).version and not gid.is_link_local:
            return index, gid


def call_for_group(name, qp, group):
    """pyverbs has no multicast calls. The `struct ibv_qp *` is the first field that its class adds."""
    pointer = ctypes.c_void_p.from_address(id(qp) + QP.__base__.__basicsize__)
    if status := ctypes.CDLL("libibverbs.so.1")[name](pointer, group.packed, 0):
        sys.exit(f"{name} gave {status}")


def subscribe(group):
    """rxe joins no IP group when it attaches, so Linux drops the packets unless a socket has."""
    index = struct.pack("i", socket.if_nametoindex(interface))
    if group.version == 4:
        member = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group.packed + bytes(4) + index)
    else:
        member = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        member.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group.packed + index)
    return member


class Conversation:
    """One kind of traffic with one client."""

    def __init__(self, client, cleanup):
        self.client, self.cleanup = client, cleanup
        self.kind, *operations = self.hear(self.hear(1)[0]).decode().split()
        self.transport = TRANSPORTS[self.kind]
        self.header = DATAGRAM_HEADER if self.transport == UD else 0
        self.domain, self.cq = cleanup.enter_context(PD(context)), CQ(context, 16)
        self.region = MR(self.domain, WORD + 8, ACCESS)
        self.shared = SRQ(self.domain, SrqInitAttr(SrqAttr(4))) if self.kind == "Srq" else None
        self.pairs = [self.add_pair() for _ in range(2 if self.shared else 1)]
        self.steps = list(zip(operations, range(AREA, WORD, AREA), itertools.cycle(self.pairs)))

    def hear(self, size):
        return self.client.recv(size, socket.MSG_WAITALL)

    def meet(self):
        self.client.sendall(b"\0")
        if not self.hear(1):
            sys.exit("the client has stopped")

    def add_pair(self):
        """Makes a queue pair, and exchanges greetings for it."""
        greeting = GREETING.unpack(self.hear(GREETING.size))
        gid, mac, _, qpn_mtu, psn_depth, self.peer_address, self.peer_key = greeting
        gid, self.peer_qp = IPv6Address(gid), qpn_mtu >> 8
        neighbour = [str(ip_of(gid)), "lladdr", mac.hex(":"), "dev", interface]
        subprocess.run(["ip", "neighbour", "replace", *neighbour], check=True)
        gid_index, own_gid = own_gid_for(gid)

        queues = {"scq": self.cq, "rcq": self.cq, "srq": self.shared, "cap": QPCap(4, 4, 1, 1)}
        qp = QP(self.domain, QPInitAttr(qp_type=self.transport, **queues))
        to_gid, to_qp = (group_of(gid), MULTICAST_QP) if self.kind == "Multicast" else (gid, self.peer_qp)
        route = GlobalRoute(dgid=GID(to_gid.packed.hex(":", 2)), sgid_index=gid_index, hop_limit=64)
        attr = QPAttr()
        attr.ah_attr = path = AHAttr(port_num=1, is_global=1, gr=route)
        attr.qp_access_flags, attr.qkey = ACCESS, QKEY
        attr.dest_qp_num, attr.path_mtu = divmod(qpn_mtu, 256)
        attr.rq_psn = attr.sq_psn = psn_depth >> 8
        attr.max_rd_atomic = attr.max_dest_rd_atomic = READ_DEPTH
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 17, 7, 7, 12
        qp.to_rts(attr)
        if self.transport == UD:
            self.destination = AH(self.domain, attr=path), to_qp, QKEY
        if self.kind == "Multicast":
            call_for_group("ibv_attach_mcast", qp, group_of(own_gid))
            self.cleanup.callback(call_for_group, "ibv_detach_mcast", qp, group_of(own_gid))
            self.cleanup.enter_context(subscribe(ip_of(group_of(own_gid))))

        own_mac = bytes.fromhex(Path(f"/sys/class/net/{interface}/address").read_text().replace(":", ""))
        numbers = qp.qp_num << 8 | qpn_mtu & 0xFF, psn_depth & ~0xFF | READ_DEPTH
        self.client.sendall(GREETING.pack(own_gid.packed, own_mac, 0, *numbers, self.region.buf, self.region.rkey))
        return qp

    def part(self, start, size):
        return {"num_sge": 1, "sg": [SGE(self.region.buf + start, size, self.region.lkey)]}

    def bytes_at(self, start, size):
        return ctypes.string_at(self.region.buf + start, size)

    def request(self, operation, area, size, own, theirs):
        fetches = operation in ("Read", "CompareSwap", "FetchAdd")
        request = SendWR(opcode=OPCODES[operation], **self.part(area if fetches else 0, size))
        request.imm_data = socket.htonl(number(own, 4))
        if self.transport == UD:
            request.set_wr_ud(*self.destination)
        elif operation == "CompareSwap":
            request.set_wr_atomic(self.peer_key, self.peer_address + WORD, number(theirs, 8), number(own, 8))
        elif operation == "FetchAdd":
            request.set_wr_atomic(self.peer_key, self.peer_address + WORD, number(own, 8))
        else:
            request.set_wr_rdma(self.peer_key, self.peer_address + (0 if fetches else area))
        return request

    def complete(self, count):
        """Waits for `count` completions, and returns those that are messages."""
        done = []
        while len(done) < count:
            time.sleep(0.01)
            done += self.cq.poll(count)[1]
            if any(completion.status for completion in done):
                sys.exit("\n".join(map(str, done)))
        return [completion for completion in done if completion.opcode >= WC_RECV]

    def memory_is_right(self, size, own, theirs):
        areas = [area for _, area, _ in self.steps]
        if self.kind != "Atomic":
            return all(self.bytes_at(area + self.header, size) == pattern(theirs, size) for area in areas)
        own, theirs = number(own, 8), number(theirs, 8)
        found = [int.from_bytes(self.bytes_at(at, 8), "little") for at in [*areas, WORD]]
        return found == [theirs, own, 2 * own % 2**64, 2 * theirs % 2**64]

    def messages_are_right(self, messages, size, theirs):
        expected = [
            (qp.qp_num, ARRIVALS[operation], self.header + size, "Immediate" in operation and number(theirs, 4))
            for operation, _, qp in self.steps
            if operation in ARRIVALS
        ]
        found = [
            (one.qp_num, one.opcode, one.byte_len, one.wc_flags & WC_WITH_IMM and socket.ntohl(one.imm_data))
            for one in messages
        ]
        strangers = self.transport == UD and any(one.src_qp != self.peer_qp for one in messages)
        return sorted(found) == sorted(expected) and not strangers

    def play(self, turn, size):
        own, theirs = 2 * turn + 1, 2 * turn
        ctypes.memmove(self.region.buf, pattern(own, size), size)
        ctypes.memmove(self.region.buf + WORD, pattern(own, 8), 8)
        receives = [(area, qp) for operation, area, qp in self.steps if operation in ARRIVALS]
        for area, qp in receives:
            (self.shared or qp).post_recv(RecvWR(**self.part(area, self.header + size)))
        self.meet()

        for operation, area, qp in self.steps:
            qp.post_send(self.request(operation, area, size, own, theirs))
        messages = self.complete(len(self.steps) + len(receives))
        self.meet()

        right = self.memory_is_right(size, own, theirs) and self.messages_are_right(messages, size, theirs)
        self.client.sendall(bytes([right]))

    def run(self):
        for turn, announcement in enumerate(iter(lambda: self.hear(4), b"")):
            self.play(turn, int.from_bytes(announcement, "big"))


device, interface, host, port = sys.argv[1:]
context = Context(name=device)
with socket.create_server((host, int(port))) as server:
    while True:
        # A client that finds damage leaves without a word.
        with server.accept()[0] as connection, suppress(ConnectionError), ExitStack() as cleanup:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Conversation(connection, cleanup).run()
