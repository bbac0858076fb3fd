//! The Ethernet port's own queues. `etherparse` makes and checks the frames.

mod offloads;
mod rules;
mod steering;

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::{Receiver, channel};

use etherparse::{PacketBuilder, PacketBuilderStep, VlanId};
use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::*;
use hcakit_layouts::mlx5::registers::PAGE;
use hcakit_layouts::mlx5::*;
use hcakit_model_core::{Direction, Model, Verdict};

use crate::driver::{MILLISECOND, Reply, input};
use crate::queues::{Host, Qp, RING, signalled};

const PEER: [u8; 6] = [2, 0, 0, 0, 0, 9];
const READY: u8 = 1;
const FORWARD: u16 = 4;

/// A host with a send queue, and a root table that is still empty.
struct Nic {
    host: Host,
    domain: u32,
    sq: Qp,
    root: u32,
    wire: Receiver<Vec<u8>>,
}

impl Deref for Nic {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl DerefMut for Nic {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.host
    }
}

fn to_tir(tirn: u32) -> u64 {
    u64::from(2 << 24 | tirn) << 32
}

fn to_table(table: u32) -> u64 {
    u64::from(1 << 24 | table) << 32
}

/// An IP packet between two addresses of one family, in a frame for `mac`.
fn packet(
    mac: [u8; 6],
    vlan: Option<u16>,
    from: &str,
    to: &str,
) -> PacketBuilderStep<etherparse::IpHeaders> {
    use std::net::IpAddr::{V4, V6};
    let link = PacketBuilder::ethernet2(PEER, mac);
    let vlan = vlan.map(|id| VlanId::try_new(id).unwrap());
    match (vlan, from.parse().unwrap(), to.parse().unwrap()) {
        (None, V4(from), V4(to)) => link.ipv4(from.octets(), to.octets(), 64),
        (None, V6(from), V6(to)) => link.ipv6(from.octets(), to.octets(), 64),
        (Some(id), V4(from), V4(to)) => link.single_vlan(id).ipv4(from.octets(), to.octets(), 64),
        (Some(id), V6(from), V6(to)) => link.single_vlan(id).ipv6(from.octets(), to.octets(), 64),
        _ => panic!("mixed families"),
    }
}

fn udp(mac: [u8; 6], vlan: Option<u16>, port: u16) -> Vec<u8> {
    let mut frame = Vec::new();
    packet(mac, vlan, "10.0.0.1", "10.0.0.2").udp(7, port).write(&mut frame, &[0x5a; 33]).unwrap();
    frame
}

impl Nic {
    fn new() -> Self {
        let host = Host::new();
        let (tap, wire) = channel();
        host.adapter.set_filter(move |direction, frame| {
            assert_eq!(direction, Direction::Transmit);
            tap.send(frame.clone()).unwrap();
            Verdict::Pass
        });
        host.wait(100 * MILLISECOND);
        let mut nic = Self { host, domain: 0, sq: Qp::new(0, 0), root: 0, wire };
        nic.domain = nic.create(Opcode::AllocTransportDomain, AllocTransportDomainIn::ZERO, &[]);
        let tis = CreateTisIn::ZERO.with_ctx(Tisc::ZERO.with_transport_domain(nic.domain));
        let tisn = nic.create(Opcode::CreateTis, tis, &[]);
        let (page, wq) = nic.ring_page();
        let context = Sqc::ZERO.with_cqn(nic.cq.number).with_flush_in_error_en(true);
        let context = context.with_tis_lst_sz(1).with_tis_num_0(tisn);
        let context = context.with_wq(wq.with_uar_page(nic.uar).with_page_offset(RING as u8));
        nic.sq = Qp::new(
            nic.create(Opcode::CreateSq, CreateSqIn::ZERO.with_ctx(context), &[page]),
            page,
        );
        nic.move_sq(0, READY).unwrap();
        nic.root = nic.table(0, None);
        let root = SetFlowTableRootIn::ZERO.with_table_id(nic.root);
        nic.run(Opcode::SetFlowTableRoot, root);
        nic
    }

    /// Runs a command that makes an object, and returns its number.
    #[track_caller]
    fn create(&mut self, opcode: Opcode, layout: impl Layout, list: &[u64]) -> u32 {
        CreateRqOut::read(&self.call(&input(opcode, layout, list)).unwrap()).rqn()
    }

    fn ring_page(&mut self) -> (u64, Wq) {
        let page = self.allocate(PAGE);
        let wq = Wq::ZERO.with_wq_type(1).with_log_wq_sz(4).with_log_wq_stride(6).with_pd(self.pd);
        (page, wq.with_dbr_addr(Qp::new(0, page).record))
    }

    fn move_sq(&mut self, from: u8, to: u8) -> Reply {
        let change = ModifySqIn::ZERO.with_sqn(self.sq.number).with_sq_state(from);
        self.call(&input(Opcode::ModifySq, change.with_ctx(Sqc::ZERO.with_state(to)), &[]))
    }

    /// A ready queue with `label` as its user index, and one buffer that is posted `posted` times.
    fn rq(&mut self, label: u32, keeps_tags: bool, posted: usize) -> (Qp, u64) {
        let (page, wq) = self.ring_page();
        let context = Rqc::ZERO.with_cqn(self.cq.number).with_user_index(label).with_wq(wq);
        let context = context.with_vsd(keeps_tags).with_counter_set_id(self.counters);
        let create = CreateRqIn::ZERO.with_ctx(context.with_flush_in_error_en(true));
        let mut rq = Qp::new(self.create(Opcode::CreateRq, create, &[page]), page);
        let ready = ModifyRqIn::ZERO.with_rqn(rq.number).with_ctx(Rqc::ZERO.with_state(READY));
        self.run(Opcode::ModifyRq, ready);
        let buffer = self.allocate(PAGE);
        for _ in 0..posted {
            self.post_receive(&mut rq, &[self.at(buffer, 20), self.at(buffer + 20, 1000)]);
        }
        (rq, buffer)
    }

    fn tir(&mut self, context: Tirc) -> u32 {
        let create = CreateTirIn::ZERO.with_ctx(context.with_transport_domain(self.domain));
        self.create(Opcode::CreateTir, create, &[])
    }

    /// A destination whose completions carry `label`.
    fn sink(&mut self, label: u32) -> u64 {
        let (rq, _) = self.rq(label, false, RING.into());
        to_tir(self.tir(Tirc::ZERO.with_inline_rqn(rq.number)))
    }

    fn table(&mut self, level: u8, miss: Option<u32>) -> u32 {
        let context = FlowTableContext::ZERO.with_level(level).with_log_size(6);
        let context = context.with_table_miss_action(miss.is_some().into());
        let context = context.with_table_miss_id(miss.unwrap_or(0));
        self.create(
            Opcode::CreateFlowTable,
            CreateFlowTableIn::ZERO.with_flow_table_context(context),
            &[],
        )
    }

    /// Makes a group for one entry, and returns the command that sets that entry.
    fn entry(&mut self, table: u32, index: u32, [mask, value]: [FteMatchSetLyr24; 2]) -> SetFteIn {
        let group = CreateFlowGroupIn::ZERO.with_table_id(table).with_match_criteria_enable(1);
        let group = group.with_start_flow_index(index).with_end_flow_index(index);
        let group = group.with_match_criteria(FteMatchParam::ZERO.with_outer_headers(mask));
        let flow =
            FlowContext::ZERO.with_group_id(self.create(Opcode::CreateFlowGroup, group, &[]));
        let flow = flow.with_match_value(FteMatchParam::ZERO.with_outer_headers(value));
        SetFteIn::ZERO.with_table_id(table).with_flow_index(index).with_flow_context(flow)
    }

    /// Sets an entry, which drops frames if it has no destination.
    fn set(&mut self, entry: SetFteIn, tag: u32, to: &[u64]) -> Reply {
        let flow =
            entry.flow_context().with_flow_tag(tag).with_destination_list_size(to.len() as u32);
        let flow = flow.with_action(if to.is_empty() { 2 } else { FORWARD });
        self.call(&input(Opcode::SetFlowTableEntry, entry.with_flow_context(flow), to))
    }

    /// Sends everything to these destinations.
    fn catch_all(&mut self, to: &[u64]) {
        let entry = self.entry(self.root, 63, [FteMatchSetLyr24::ZERO; 2]);
        self.set(entry, 0, to).unwrap();
    }

    fn inject(&mut self, frame: &[u8]) -> Vec<Cqe> {
        self.model(|model, context| model.receive(context, frame));
        self.poll()
    }

    /// The labels of the queues that take a frame.
    fn takers(&mut self, frame: &[u8]) -> Vec<u32> {
        self.inject(frame).iter().map(Cqe::user_index).collect()
    }

    /// Sends a frame whose first `inline` bytes are in the WQE, and returns what reaches the link.
    fn send(
        &mut self,
        opcode: WqeOpcode,
        request: EthSeg,
        frame: &[u8],
        inline: usize,
    ) -> Vec<Vec<u8>> {
        let mut segment = request.with_inline_size(inline as u16).0.to_vec();
        if inline > 0 {
            segment.splice(14.., frame[..inline].iter().copied());
            segment.resize(segment.len().next_multiple_of(16), 0);
        }
        let payload = self.allocate(frame.len());
        self.write(payload, &frame[inline..]);
        let data = self.at(payload, frame.len() - inline);
        self.host.post(&mut self.sq, signalled(opcode), &[segment, data]);
        self.settle();
        self.wire.try_iter().collect()
    }
}
