"""Opens an adapter with rdma-core's own VFIO driver, registers memory, and closes it."""

import select
import sys

from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.mlx5.mlx5_vfio import Mlx5VfioAttr, Mlx5VfioContext

LOCAL_WRITE, REMOTE_WRITE, REMOTE_READ = 1, 2, 4
SIZES = [1, 4096, 4097, 1 << 20, 5 << 20]


def answer_events(context):
    """Firmware gives spare pages back a few at a time, and each time raises an event."""
    while select.select([context.get_events_fd()], [], [], 0.2)[0]:
        context.process_events()


context = Mlx5VfioContext(attr=Mlx5VfioAttr(pci_name=sys.argv[1]))
domain = PD(context)
regions = [MR(domain, size, LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ) for size in SIZES]
print(f"registered {len({region.lkey for region in regions})} regions")
answer_events(context)
for region in regions:
    region.close()
domain.close()
context.close()
print("closed")
