"""The libibverbs end of examples/verify_peer.rs, which describes the exchange.

usage: verbs_peer.py DEVICE GID_INDEX INTERFACE LISTEN_ADDRESS PORT

It adds a neighbour entry for each client, as hcakit answers no ARP.
"""

import ctypes
import ipaddress
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

AREA = 1 << 20
SENT, WRITTEN, READ = AREA, 2 * AREA, 3 * AREA
# GID, MAC, LID, QP number and MTU code, PSN and read depth; then a region's address and key.
GREETING = struct.Struct(">16s6sHIIQI")
READ_DEPTH = 4
RAMP = bytes(range(251)) * (AREA // 251 + 2)

# From <infiniband/verbs.h>.
QPT_RC = 2
ACCESS = 0b111
WR_WRITE, WR_SEND, WR_READ = 0, 2, 4
WC_RECV = 128


def pattern(seed, size):
    return RAMP[seed % 251 :][:size]


def hear(client, size):
    return client.recv(size, socket.MSG_WAITALL)


def meet(client):
    client.sendall(b"\0")
    if not hear(client, 1):
        sys.exit("the client has stopped")


def connect(client, qp, region):
    """Exchanges greetings, and returns the client's address and key."""
    gid, mac, _, qpn_mtu, psn_depth, address, key = GREETING.unpack(hear(client, GREETING.size))
    gid = ipaddress.IPv6Address(gid)
    neighbour = [str(gid.ipv4_mapped or gid), "lladdr", mac.hex(":"), "dev", interface]
    subprocess.run(["ip", "neighbour", "replace", *neighbour], check=True)

    attr = QPAttr()
    route = GlobalRoute(dgid=GID(gid.packed.hex(":", 2)), sgid_index=gid_index, hop_limit=64)
    attr.ah_attr = AHAttr(port_num=1, is_global=1, gr=route)
    attr.qp_access_flags = ACCESS
    attr.dest_qp_num, attr.path_mtu = divmod(qpn_mtu, 256)
    attr.rq_psn = attr.sq_psn = psn_depth >> 8
    attr.max_rd_atomic = attr.max_dest_rd_atomic = READ_DEPTH
    attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 17, 7, 7, 12
    qp.to_rts(attr)

    own_gid = ipaddress.IPv6Address(str(context.query_gid(1, gid_index))).packed
    own_mac = bytes.fromhex(Path(f"/sys/class/net/{interface}/address").read_text().replace(":", ""))
    numbers = qp.qp_num << 8 | qpn_mtu & 0xFF, psn_depth & ~0xFF | READ_DEPTH
    client.sendall(GREETING.pack(own_gid, own_mac, 0, *numbers, region.buf, region.rkey))
    return address, key


def complete(cq):
    """Waits for three requests and the receive, and returns the length of the message."""
    done = []
    while len(done) < 4:
        done += cq.poll(4)[1]
        if any(completion.status for completion in done):
            sys.exit("\n".join(map(str, done)))
        time.sleep(0.01)
    return next(completion.byte_len for completion in done if completion.opcode == WC_RECV)


def converse(client):
    domain, cq = PD(context), CQ(context, 16)
    region = MR(domain, 4 * AREA, ACCESS)
    qp = QP(domain, QPInitAttr(qp_type=QPT_RC, scq=cq, rcq=cq, cap=QPCap(4, 4, 1, 1)))
    address, key = connect(client, qp, region)

    for turn, announcement in enumerate(iter(lambda: hear(client, 4), b"")):
        size = int.from_bytes(announcement, "big")

        def area(start):
            return {"num_sge": 1, "sg": [SGE(region.buf + start, size, region.lkey)]}

        ctypes.memmove(region.buf, pattern(2 * turn + 1, size), size)
        qp.post_recv(RecvWR(**area(SENT)))
        meet(client)

        for opcode, here, there in (WR_SEND, 0, 0), (WR_WRITE, 0, WRITTEN), (WR_READ, READ, 0):
            request = SendWR(opcode=opcode, **area(here))
            request.set_wr_rdma(key, address + there)
            qp.post_send(request)
        received = complete(cq)
        meet(client)

        found = {ctypes.string_at(region.buf + start, size) for start in (SENT, WRITTEN, READ)}
        client.sendall(bytes([received == size and found == {pattern(2 * turn, size)}]))
    domain.close()


device, gid_index, interface, host, port = sys.argv[1:]
context, gid_index = Context(name=device), int(gid_index)
with socket.create_server((host, int(port))) as server:
    while True:
        with server.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            converse(connection)
