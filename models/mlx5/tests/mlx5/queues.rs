//! The test driver's keys, completion queues and queue pairs.

use std::net::IpAddr;
use std::ops::{Deref, DerefMut};

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::registers::{PAGE, UAR_CQ_ARM, UAR_SEND};
use hcakit_layouts::mlx5::*;
use hcakit_model_core::{Fabric, LinkOptions};
use hcakit_model_mlx5::Config;
use hcakit_wire::Gid;

use crate::driver::{Driver, MILLISECOND, Reply, input, pages_of};

/// Rings have 16 entries. A receive WQE has room for four segments, and the send ring follows.
pub const RING: u16 = 16;
const SEND_RING: u64 = RING as u64 * 64;
pub const QKEY: u32 = 0x1234;
pub const USER_INDEX: u32 = 0xabcde;

/// A running function with a domain, a key for all memory and a completion queue.
pub struct Host {
    driver: Driver,
    pub pd: u32,
    pub key: u32,
    pub cq: Cq,
    pub counters: u8,
    pub gid: Gid,
}

impl Deref for Host {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.driver
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.driver
    }
}

#[derive(Clone, Copy, Default)]
pub struct Cq {
    pub number: u32,
    ring: u64,
    pub record: u64,
    log_size: u8,
    pub consumed: u32,
}

#[derive(Clone, Copy)]
pub struct Qp {
    pub number: u32,
    buffer: u64,
    pub record: u64,
    pub sent: u16,
    received: u16,
}

impl Qp {
    /// A queue whose rings and records are in the page at `buffer`.
    pub fn new(number: u32, buffer: u64) -> Self {
        Self { number, buffer, record: buffer + 2 * SEND_RING, sent: 0, received: 0 }
    }
}

pub fn remote(address: u64, rkey: u32) -> Vec<u8> {
    RaddrSeg::ZERO.with_raddr(address).with_rkey(rkey).bytes().to_vec()
}

pub fn pointer(address: u64, len: usize, lkey: u32) -> Vec<u8> {
    DataSeg::ZERO.with_addr(address).with_byte_count(len as u32).with_lkey(lkey).bytes().to_vec()
}

pub fn inline(data: &[u8]) -> Vec<u8> {
    let header = InlineSeg::ZERO.with_inline(true).with_count(data.len() as u16);
    let mut segment = [header.bytes(), data].concat();
    segment.resize(segment.len().next_multiple_of(16), 0);
    segment
}

pub fn signalled(opcode: WqeOpcode) -> CtrlSeg {
    CtrlSeg::ZERO.with_opcode(opcode as u8).with_completion(2)
}

/// A completion's syndrome, if it reports a failure.
pub fn syndrome(cqe: &Cqe) -> Option<CqeSyndrome> {
    let failed = cqe.opcode() >= CqeOpcode::ReqErr as u8;
    failed.then(|| CqeSyndrome::from_code(ErrorCqe(cqe.0).syndrome()).unwrap())
}

pub fn split_mac([a, b, c, d, e, f]: [u8; 6]) -> (u16, u32) {
    (u16::from_be_bytes([a, b]), u32::from_be_bytes([c, d, e, f]))
}

impl Host {
    pub fn new() -> Self {
        Self::on(Driver::running(Config::default()))
    }

    pub fn on(mut driver: Driver) -> Self {
        let pd = AllocPdOut::read(&driver.run(Opcode::AllocPd, AllocPdIn::ZERO)).pd();
        let reply = driver.run(Opcode::AllocQCounter, AllocQCounterIn::ZERO);
        let counters = AllocQCounterOut::read(&reply).counter_set_id();
        let mut host =
            Self { driver, pd, key: 0, cq: Cq::default(), counters, gid: Gid::default() };
        host.key = host.create_key(host.open_key().with_length64(true), &[]).unwrap();
        host.cq = host.create_cq(6, |context| context);
        host
    }

    /// Two hosts on one switch, with these addresses.
    pub fn pair(addresses: [&str; 2], vlan: Option<u16>, link: LinkOptions) -> [Self; 2] {
        let fabric = Fabric::virtual_clock(7).unwrap();
        addresses.map(|address| {
            let mut driver = Driver::open_on(&fabric, Config::default(), link.clone());
            driver.publish_queue();
            driver.boot();
            driver.init();
            let mut host = Self::on(driver);
            host.enable_roce();
            host.set_address(address, vlan).unwrap();
            host.wait(100 * MILLISECOND);
            host
        })
    }

    pub fn modify_vport(&mut self, fields: ModifyNicVportFieldSelect, vport: NicVportContext) {
        let change =
            ModifyNicVportContextIn::ZERO.with_field_select(fields).with_nic_vport_context(vport);
        self.run(Opcode::ModifyNicVportContext, change);
    }

    pub fn enable_roce(&mut self) {
        let fields = ModifyNicVportFieldSelect::ZERO.with_roce_en(true);
        self.modify_vport(fields, NicVportContext::ZERO.with_roce_en(true));
    }

    pub fn set_address(&mut self, address: &str, vlan: Option<u16>) -> Reply {
        let address: IpAddr = address.parse().unwrap();
        let (high, low) = split_mac(self.adapter.mac());
        self.gid = address.into();
        let entry = RoceAddrLayout::ZERO
            .with_source_l3_address(self.gid.0)
            .with_source_mac_47_32(high)
            .with_source_mac_31_0(low)
            .with_vlan_valid(vlan.is_some())
            .with_vlan_id(vlan.unwrap_or(0))
            .with_roce_version(2)
            .with_roce_l3_type(address.is_ipv6().into());
        self.call(&input(
            Opcode::SetRoceAddress,
            SetRoceAddressIn::ZERO.with_roce_address(entry),
            &[],
        ))
    }

    /// The path that leads to this host.
    pub fn path(&self) -> Ads {
        let (high, low) = split_mac(self.adapter.mac());
        let path = Ads::ZERO.with_rgid_rip(self.gid.0).with_hop_limit(64).with_vhca_port_num(1);
        path.with_rmac_47_32(high).with_rmac_31_0(low)
    }

    /// A physical key that allows everything.
    pub fn open_key(&self) -> Mkc {
        let key = Mkc::ZERO.with_pd(self.pd).with_qpn(0xff_ffff).with_mkey_7_0(0x42);
        key.with_lr(true).with_lw(true).with_rr(true).with_rw(true).with_a(true)
    }

    pub fn create_key(&mut self, context: Mkc, pages: &[u64]) -> Result<u32, Status> {
        let mut list = pages.to_vec();
        list.resize(list.len().next_multiple_of(2), 0);
        let octwords = list.len() as u32 / 2;
        let room = context.translations_octword_size().max(octwords);
        let create = CreateMkeyIn::ZERO
            .with_memory_key_mkey_entry(context.with_translations_octword_size(room))
            .with_translations_octword_actual_size(octwords);
        let reply = self.call(&input(Opcode::CreateMkey, create, &list))?;
        Ok(CreateMkeyOut::read(&reply).mkey_index() << 8 | u32::from(context.mkey_7_0()))
    }

    pub fn cq_input(
        &mut self,
        log_size: u8,
        ring: u64,
        change: impl FnOnce(Cqc) -> Cqc,
    ) -> Vec<u8> {
        let context = Cqc::ZERO
            .with_log_cq_size(log_size)
            .with_uar_page(self.uar)
            .with_c_eqn_or_apu_element(self.eq.into())
            .with_dbr_addr(self.allocate(8));
        let create = CreateCqIn::ZERO.with_cq_context(change(context));
        input(Opcode::CreateCq, create, &pages_of(ring, 64 << log_size))
    }

    pub fn create_cq(&mut self, log_size: u8, change: impl FnOnce(Cqc) -> Cqc) -> Cq {
        let ring = self.ring_of(1 << log_size, Cqe::ZERO.with_opcode(0xf).with_owner(true));
        let create = self.cq_input(log_size, ring, change);
        let number = CreateCqOut::read(&self.call(&create).unwrap()).cqn();
        let record = CreateCqIn::read(&create).cq_context().dbr_addr();
        Cq { number, ring, record, log_size, consumed: 0 }
    }

    /// Takes the completions that have come.
    pub fn poll(&mut self) -> Vec<Cqe> {
        self.settle();
        let mut found = Vec::new();
        loop {
            let Cq { ring, record, log_size, consumed, .. } = self.cq;
            let cqe: Cqe = self.get(ring + u64::from(consumed % (1 << log_size)) * 64);
            if cqe.owner() != (consumed >> log_size & 1 == 1) {
                self.write(record, &consumed.to_be_bytes());
                return found;
            }
            self.cq.consumed += 1;
            found.push(cqe);
        }
    }

    /// Takes the completions that have come, and returns how each ended.
    pub fn outcomes(&mut self) -> Vec<Option<CqeSyndrome>> {
        self.poll().iter().map(syndrome).collect()
    }

    pub fn arm(&self, sequence: u32, solicited_only: bool, with_record: bool) {
        let request = sequence << 28 | u32::from(solicited_only) << 24 | self.cq.consumed;
        if with_record {
            self.write(self.cq.record + 4, &request.to_be_bytes());
        }
        let doorbell = u64::from(request) << 32 | u64::from(self.cq.number);
        self.bar.write64(self.uar as usize * PAGE + UAR_CQ_ARM, doorbell.to_be_bytes());
    }

    pub fn qp_context(&self, service: ServiceType) -> Qpc {
        let context = Qpc::ZERO.with_st(service as u8).with_pm_state(3).with_ts_format(1);
        let context = context.with_pd(self.pd).with_uar_page(self.uar).with_user_index(USER_INDEX);
        let context = context.with_cqn_snd(self.cq.number).with_cqn_rcv(self.cq.number);
        context.with_log_sq_size(4).with_log_rq_size(4).with_log_rq_stride(2)
    }

    pub fn create_qp(&mut self, context: Qpc) -> Result<Qp, Status> {
        let buffer = self.allocate(PAGE);
        let record = buffer + 2 * SEND_RING;
        // Without a receive ring the send ring comes first, so the buffer starts further in.
        let offset = if context.rq_type() == 0 { 0 } else { RING as u8 };
        let create =
            CreateQpIn::ZERO.with_qpc(context.with_dbr_addr(record).with_page_offset(offset));
        let reply = self.call(&input(Opcode::CreateQp, create, &[buffer]))?;
        Ok(Qp::new(CreateQpOut::read(&reply).qpn(), buffer))
    }

    pub fn new_qp(&mut self, service: ServiceType) -> Qp {
        self.create_qp(self.qp_context(service)).unwrap()
    }

    /// Settings for every change of state, which lead to `peer` along `path`.
    pub fn settings(&self, peer: u32, path: Ads) -> Qpc {
        let rights = Qpc::ZERO.with_rre(true).with_rwe(true).with_rae(true).with_atomic_mode(1);
        let link = rights.with_mtu(3).with_log_msg_max(30).with_q_key(QKEY).with_remote_qpn(peer);
        let retries = link.with_retry_count(7).with_rnr_retry(2).with_min_rnr_nak(1);
        let numbers = retries.with_next_send_psn(0xff_fffe).with_next_rcv_psn(0xff_fffe);
        numbers
            .with_counter_set_id(self.counters)
            .with_primary_address_path(path.with_ack_timeout(8))
    }

    pub fn modify(&mut self, qp: &Qp, opcode: Opcode, mask: u32, settings: Qpc) -> Reply {
        let change = Rst2initQpIn::ZERO.with_qpn(qp.number).with_opt_param_mask(mask);
        self.call(&input(opcode, change.with_qpc(settings), &[]))
    }

    pub fn activate(&mut self, qp: &Qp, settings: Qpc) -> Result<(), Status> {
        [Opcode::Rst2InitQp, Opcode::Init2RtrQp, Opcode::Rtr2RtsQp]
            .into_iter()
            .try_for_each(|step| self.modify(qp, step, 0, settings).map(drop))
    }

    /// Settings that connect a queue pair to `peer` on this adapter, by forced loopback.
    pub fn looped(&self, peer: &Qp) -> Qpc {
        self.settings(peer.number, Ads::ZERO.with_fl(true).with_vhca_port_num(1))
    }

    /// An RC queue pair that is connected to itself.
    pub fn loopback(&mut self) -> Qp {
        self.loopback_with(|context| context)
    }

    pub fn loopback_with(&mut self, change: impl FnOnce(Qpc) -> Qpc) -> Qp {
        let qp = self.create_qp(change(self.qp_context(ServiceType::Rc))).unwrap();
        self.activate(&qp, self.looped(&qp)).unwrap();
        qp
    }

    pub fn query(&mut self, qp: &Qp) -> Qpc {
        QueryQpOut::read(&self.run(Opcode::QueryQp, QueryQpIn::ZERO.with_qpn(qp.number))).qpc()
    }

    pub fn counted(&mut self) -> QueryQCounterOut {
        let query = QueryQCounterIn::ZERO.with_counter_set_id(self.counters);
        QueryQCounterOut::read(&self.run(Opcode::QueryQCounter, query))
    }

    /// Puts a WQE in the ring, and returns it.
    pub fn write_wqe(&self, qp: &mut Qp, control: CtrlSeg, segments: &[Vec<u8>]) -> Vec<u8> {
        let body = segments.concat();
        let control =
            control.with_qpn(qp.number).with_wqe_index(qp.sent).with_ds(1 + body.len() as u8 / 16);
        let wqe = [control.bytes(), &body].concat();
        for block in wqe.chunks(64) {
            self.write(qp.buffer + SEND_RING + u64::from(qp.sent % RING) * 64, block);
            qp.sent = qp.sent.wrapping_add(1);
        }
        wqe
    }

    pub fn write_record(&self, qp: &Qp) {
        self.write(qp.record + 4, &u32::from(qp.sent).to_be_bytes());
    }

    pub fn send_register(&self) -> usize {
        self.uar as usize * PAGE + UAR_SEND
    }

    pub fn doorbell(&self, wqe: &[u8]) {
        self.bar.write64(self.send_register(), *wqe.first_chunk().unwrap());
    }

    pub fn post(&self, qp: &mut Qp, control: CtrlSeg, segments: &[Vec<u8>]) {
        let wqe = self.write_wqe(qp, control, segments);
        self.write_record(qp);
        self.doorbell(&wqe);
    }

    pub fn post_receive(&self, qp: &mut Qp, segments: &[Vec<u8>]) {
        let wqe = [segments.concat(), pointer(0, 0, 0x100)].concat();
        self.write(qp.buffer + u64::from(qp.received % RING) * 64, &wqe[..wqe.len().min(64)]);
        qp.received += 1;
        self.write(qp.record, &u32::from(qp.received).to_be_bytes());
    }

    /// Memory that holds `len` bytes which do not repeat soon.
    pub fn patterned(&mut self, len: usize) -> (u64, Vec<u8>) {
        let (address, mut random) = (self.allocate(len), fastrand::Rng::with_seed(len as u64));
        let data: Vec<u8> = (0..len).map(|_| random.u8(1..)).collect();
        self.write(address, &data);
        (address, data)
    }

    /// A data segment under the key for all memory.
    pub fn at(&self, address: u64, len: usize) -> Vec<u8> {
        pointer(address, len, self.key)
    }
}
