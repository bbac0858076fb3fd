//! Making a completion queue.
#![allow(unsafe_code)]

use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{Cqc, Cqe, CqeOpcode, CreateCqIn, Opcode};
use hcakit_verbs::driver::{CqShared, Handle};
use hcakit_verbs::{CqHandle, Result};

use crate::firmware::Command;
use crate::object::Object;
use crate::rings::RingMemory;
use crate::{CompletionRing, Hca};

pub(crate) fn create(
    hca: &Arc<Hca>,
    completions: u32,
    node: Option<u32>,
) -> Result<(CompletionRing, CqHandle)> {
    let entries = (completions + CompletionRing::SPARE).next_power_of_two();
    let memory = Arc::new(RingMemory::on(&hca.firmware.space, entries as usize * Cqe::SIZE, node)?);
    let unwritten = Cqe::ZERO.with_opcode(CqeOpcode::Invalid as u8).with_owner(true);
    for index in 0..entries as usize {
        memory.ring.write(index * Cqe::SIZE, &unwritten.0)?;
    }

    let context = Cqc::ZERO
        .with_log_cq_size(entries.ilog2() as u8)
        .with_uar_page(hca.control_uar.number)
        .with_c_eqn_or_apu_element(hca.completion_eq.into())
        .with_log_page_size(memory.log_page_size())
        .with_dbr_addr(memory.records.iova().0);
    let command = Command::new(Opcode::CreateCq, CreateCqIn::ZERO.with_cq_context(context))
        .with_list(memory.pages());
    let object = Object::create(hca, &command, Opcode::DestroyCq, memory.clone())?;

    let number = object.number;
    let shared = CqShared::new(entries - CompletionRing::SPARE, hca.firmware.clone());
    let watch = hca.firmware.watch_cq(number, &shared);
    let ring = CompletionRing::new(memory, entries, number, hca.control_uar.clone())?;
    // SAFETY: both were made for this ring.
    Ok((ring, unsafe {
        CqHandle::new(shared, Handle { number, owner: Arc::new((watch, object)) })
    }))
}
