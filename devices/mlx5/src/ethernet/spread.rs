//! Receive-side scaling: sharing a rule's frames among several queues.
//!
//! A TIR hashes one kind of packet only, so a small table sorts the frames by kind first.

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::Opcode;
use hcakit_layouts::mlx5::ethernet::{CreateRqtIn, Rqtc, RxHashFieldSelect, Tirc};
use hcakit_verbs::{Error, Filter, Protocol, Result};
use hcakit_wire::net::ether_type;

use super::pair::{Inlet, bare, create_tir};
use super::table::{FlowTable, LOG_SMALLEST, Target};
use crate::Hca;
use crate::capabilities::power;
use crate::firmware::Command;
use crate::object::Object;

const INDIRECT: u8 = 1;
const TOEPLITZ: u8 = 2;
const ADDRESSES: u32 = 0b0011;
const PORTS: u32 = 0b1100;
/// A table's size is a power of two. With this many places, any few queues get nearly equal shares.
const PLACES: u32 = 256;
/// Gives the same key in each run, and so the same queue for a flow.
const KEY_SEED: u64 = 0x6863_616b_6974;

/// Fields are dropped in order, and each needs those after it.
#[derive(Debug)]
pub(super) struct Spread {
    kinds: FlowTable,
    _tirs: Vec<Object<()>>,
    _queue_table: Object<()>,
    _inlets: Vec<Inlet>,
}

fn create_queue_table(hca: &Arc<Hca>, inlets: &[Inlet]) -> Result<Object<()>> {
    let log_most = hca.caps.general.log_max_rqt_size().min(hca.caps.offloads.rss_ind_tbl_cap());
    let most = power(log_most, 1 << 15);
    Error::check("the number of a rule's queues", inlets.len() as u64, 1, most.into())?;
    let size = (inlets.len() as u32).next_power_of_two().max(PLACES).min(most) as u16;
    let queue = |place: u16| u64::from(inlets[usize::from(place) % inlets.len()].queue);
    let context = Rqtc::ZERO.with_rqt_max_size(size).with_rqt_actual_size(size);
    let command = Command::new(Opcode::CreateRqt, CreateRqtIn::ZERO.with_rqt_context(context))
        .with_list((0..size).step_by(2).map(|place| queue(place) << 32 | queue(place + 1)));
    bare(hca, &command, Opcode::DestroyRqt)
}

impl Spread {
    /// There must be at least two `inlets`.
    pub fn new(hca: &Arc<Hca>, inlets: Vec<Inlet>) -> Result<Self> {
        let queue_table = create_queue_table(hca, &inlets)?;
        let mut key = [0; 40];
        fastrand::Rng::with_seed(KEY_SEED).fill(&mut key);
        let hashing = Tirc::ZERO
            .with_disp_type(INDIRECT)
            .with_indirect_table(queue_table.number)
            .with_transport_domain(inlets[0].transport_domain)
            .with_rx_hash_fn(TOEPLITZ)
            .with_rx_hash_symmetric(true)
            .with_rx_hash_toeplitz_key(key);

        let mut tirs = Vec::new();
        let mut kinds = FlowTable::new(hca, 1, LOG_SMALLEST)?;
        for version in [ether_type::IPV4, ether_type::IPV6] {
            for protocol in [Some(Protocol::Tcp), Some(Protocol::Udp), None] {
                let fields = RxHashFieldSelect::ZERO
                    .with_l3_prot_type(version == ether_type::IPV6)
                    .with_l4_prot_type(protocol == Some(Protocol::Udp))
                    .with_selected_fields(protocol.map_or(ADDRESSES, |_| ADDRESSES | PORTS));
                let tir = create_tir(hca, hashing.with_rx_hash_field_selector_outer(fields))?;
                let kind = Filter { ether_type: Some(version), protocol, ..Filter::default() };
                kinds.insert(&kind, Target::Tir(tir.number))?;
                tirs.push(tir);
            }
        }
        kinds.insert(&Filter::default(), Target::Tir(inlets[0].tir))?;
        Ok(Self { kinds, _tirs: tirs, _queue_table: queue_table, _inlets: inlets })
    }

    pub fn target(&self) -> Target {
        Target::Table(self.kinds.number)
    }
}
