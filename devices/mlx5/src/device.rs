//! The driver as the contract sees it.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_dma::DmaSpace;
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{AddressVector, AllocPdIn, Opcode};
use hcakit_verbs::driver::{
    Device, EthernetDriver, EthernetPlan, Family, Handle, Kept, Memory, NewEthernet, NewFastKey,
    NewQp, QpPlan, Registration, Service,
};
use hcakit_verbs::{
    AdapterInfo, Address, Counter, CqHandle, Destination, Filter, LinkLayer, LocalAddress, Mtu,
    Pkey, PortInfo, Qkey, QpOptions, Qpn, Result, Route, SrqHandle, Ticks, Transport,
};
use hcakit_wire::management::Mad;

use crate::firmware::Command;
use crate::object::Object;
use crate::{CompletionRing, Mlx5, ReceiveRing, SendRing, SharedRing, cq, ethernet, key, qp, srq};

// SAFETY: a ring reports only what the adapter has written, and see `Object` for the rest.
unsafe impl Family for Mlx5 {
    type Sends = SendRing;
    type Receives = ReceiveRing;
    type Shared = SharedRing;
    type Completions = CompletionRing;

    fn device(&self) -> &dyn Device {
        self
    }

    fn create_cq(&self, entries: u32, node: Option<u32>) -> Result<(CompletionRing, CqHandle)> {
        cq::create(&self.0, entries, node)
    }

    fn create_qp(&self, plan: &QpPlan<'_>) -> Result<NewQp<SendRing, ReceiveRing>> {
        qp::create(&self.0, plan)
    }

    fn create_ethernet(
        &self,
        plan: &EthernetPlan<'_>,
    ) -> Result<NewEthernet<SendRing, ReceiveRing>> {
        ethernet::create(&self.0, plan)
    }

    fn create_srq(
        &self,
        domain: &Handle,
        cq: &CqHandle,
        depth: u32,
        parts: u32,
    ) -> Result<(SharedRing, SrqHandle)> {
        srq::create(&self.0, domain, cq, depth, parts)
    }
}

impl Device for Mlx5 {
    fn info(&self) -> &AdapterInfo {
        &self.0.info
    }

    fn space(&self) -> &Arc<DmaSpace> {
        &self.0.firmware.space
    }

    fn service(&self) -> Arc<dyn Service> {
        self.0.firmware.clone()
    }

    fn keep(&self, companion: Kept) {
        self.0.companions.lock().push(companion);
    }

    fn port(&self) -> Result<PortInfo> {
        self.0.port.query(&self.0.firmware)
    }

    fn address(&self) -> Result<(Address, Mtu)> {
        self.0.port.address(&self.0.firmware)
    }

    fn add_address(&self, address: LocalAddress) -> Result<()> {
        self.0.port.add_address(&self.0.firmware, address)
    }

    fn process_mad(&self, request: &[u8; 256]) -> Result<[u8; 256]> {
        let port = self.0.port.infiniband("management agents")?;
        Ok(port.process_mad(&self.0.firmware, &Mad(*request))?.0)
    }

    fn port_changes(&self) -> u64 {
        self.0.firmware.port_events()
    }

    fn partitions(&self) -> Result<Vec<Pkey>> {
        let table = self.0.port.pkeys(&self.0.firmware)?;
        Ok(table.into_iter().filter(|pkey| pkey.partition() != 0).collect())
    }

    fn announce_connection_manager(&self, running: bool) -> Result<()> {
        let port = self.0.port.infiniband("a capability mask")?;
        port.announce_connection_manager(&self.0.firmware, running)
    }

    fn counters(&self) -> Result<Vec<Counter>> {
        self.0.counters.read(&self.0.firmware)
    }

    fn read_clock(&self) -> Result<Ticks> {
        self.0.firmware.initial.clock(self.0.caps.lacks_free_running_clock())
    }

    fn completions_for(&self, transport: Transport, options: &QpOptions) -> Result<(u32, u32)> {
        qp::Geometry::new(&self.0, transport, options).map(|geometry| geometry.completions())
    }

    fn completions_for_ethernet(&self, options: &QpOptions) -> Result<(u32, u32)> {
        ethernet::geometry(&self.0, options).map(|(geometry, _)| geometry.completions())
    }

    fn steer(&self, filter: &Filter, queues: &[Arc<dyn EthernetDriver>]) -> Result<Kept> {
        ethernet::steer(&self.0, filter, queues)
    }

    fn create_domain(&self) -> Result<Handle> {
        let command = Command::new(Opcode::AllocPd, AllocPdIn::ZERO);
        let object = Object::create(&self.0, &command, Opcode::DeallocPd, Arc::new(()))?;
        Ok(Handle { number: object.number, owner: Arc::new(object) })
    }

    unsafe fn register(&self, domain: &Handle, memory: Memory) -> Result<Registration> {
        key::register(&self.0, domain, memory)
    }

    fn create_fast_key(&self, domain: &Handle, relaxed: bool, owner: Kept) -> Result<NewFastKey> {
        key::create_fast(&self.0, domain, relaxed, owner)
    }

    fn destination(&self, route: &Route, qp: Qpn, qkey: Qkey) -> Result<Destination> {
        let vector = match self.0.info.link_layer {
            // Subnet management works before the port has addresses, and has no global route.
            LinkLayer::InfiniBand if qp == Qpn::SMI => {
                AddressVector::ZERO.with_rlid(route.peer.lid.0)
            }
            _ => self.0.port.address_vector(&self.0.firmware, route, qp)?,
        };
        let vector = vector.with_qkey(qkey.0);
        // SAFETY: it is a whole address vector, and says so, so that no byte is taken for data.
        Ok(unsafe { Destination::new(vector.with_extended(true).with_remote_qpn(qp.get()).0) })
    }
}
