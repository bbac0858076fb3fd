//! What joins queues to the port: transport domains, TISes, TIRs and tables of receive queues.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{
    AllocTransportDomainIn, AllocTransportDomainOut, CreateRqtIn, CreateRqtOut, CreateTirIn,
    CreateTirOut, CreateTisIn, CreateTisOut, DeallocTransportDomainIn, DestroyRqtIn, DestroyTirIn,
    DestroyTisIn, ModifyRqtIn, ModifyTirIn, Rqtc, Tirc,
};

use super::{Ethernet, hash};
use crate::firmware::{Command, Outcome};

/// How many there may be of each, and how many queues a table holds.
pub(super) const LOG_MAX_OBJECTS: u8 = 16;
pub(super) const LOG_MAX_TABLE_SIZE: u8 = 11;

const DIRECT: u8 = 0;
const INDIRECT: u8 = 1;

#[derive(Debug)]
pub(super) struct QueueTable {
    room: u16,
    /// Their count is a power of two.
    queues: Vec<u32>,
}

fn check_hash(tir: &Tirc) -> Outcome {
    let (function, fields) =
        (tir.rx_hash_fn(), tir.rx_hash_field_selector_outer().selected_fields());
    require!(function <= hash::TOEPLITZ, BadParamErr, "there is no hash function {function}");
    require!(fields & !hash::FIELDS == 0, BadParamErr, "fields {fields:#x} cannot be hashed");
    let agrees = (function == 0) == (tir.disp_type() == DIRECT);
    require!(agrees, BadParamErr, "a TIR has a hash function if, and only if, it has a table");
    Ok(())
}

impl Ethernet {
    /// The receive queue that a TIR gives a frame with this hash.
    pub(super) fn queue_of(&self, tir: &Tirc, hash: u32) -> Option<u32> {
        if tir.disp_type() == DIRECT {
            return Some(tir.inline_rqn());
        }
        let queues = &self.tables.get(tir.indirect_table())?.queues;
        queues.get(hash as usize & (queues.len() - 1)).copied()
    }

    pub(super) fn allocate_domain(&mut self, command: &mut Command<'_>) -> Outcome {
        command.input::<AllocTransportDomainIn>()?;
        command.reply(AllocTransportDomainOut::ZERO.with_transport_domain(self.domains.insert(())?))
    }

    pub(super) fn free_domain(&mut self, command: &Command<'_>) -> Outcome {
        self.domains.remove(command.input::<DeallocTransportDomainIn>()?.transport_domain())
    }

    pub(super) fn create_tis(&mut self, command: &mut Command<'_>) -> Outcome {
        let tis = command.input::<CreateTisIn>()?.ctx();
        self.domains.find(tis.transport_domain())?;
        let tisn = self.tises.insert(tis)?;
        self.domains.hold(tis.transport_domain());
        command.reply(CreateTisOut::ZERO.with_tisn(tisn))
    }

    pub(super) fn destroy_tis(&mut self, command: &Command<'_>) -> Outcome {
        let tis = self.tises.remove(command.input::<DestroyTisIn>()?.tisn())?;
        self.domains.release(tis.transport_domain());
        Ok(())
    }

    pub(super) fn create_tir(&mut self, command: &mut Command<'_>) -> Outcome {
        let tir = command.input::<CreateTirIn>()?.ctx();
        require!(tir.disp_type() <= INDIRECT, BadParamErr, "a TIR is direct or indirect");
        check_hash(&tir)?;
        self.domains.find(tir.transport_domain())?;
        match tir.disp_type() {
            DIRECT => self.receive_queues.find(tir.inline_rqn()).map(drop)?,
            _ => self.tables.find(tir.indirect_table()).map(drop)?,
        }
        let tirn = self.tirs.insert(tir)?;
        self.domains.hold(tir.transport_domain());
        match tir.disp_type() {
            DIRECT => self.receive_queues.hold(tir.inline_rqn()),
            _ => self.tables.hold(tir.indirect_table()),
        }
        command.reply(CreateTirOut::ZERO.with_tirn(tirn))
    }

    pub(super) fn modify_tir(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyTirIn = command.input()?;
        let (tir, wanted) = (self.tirs.find_mut(input.tirn())?, input.ctx());
        if input.bitmask().hash() {
            let changed = tir
                .with_rx_hash_fn(wanted.rx_hash_fn())
                .with_rx_hash_symmetric(wanted.rx_hash_symmetric())
                .with_rx_hash_toeplitz_key(wanted.rx_hash_toeplitz_key())
                .with_rx_hash_field_selector_outer(wanted.rx_hash_field_selector_outer());
            check_hash(&changed)?;
            *tir = changed;
        }
        if input.bitmask().self_lb_en() {
            tir.set_self_lb_block(wanted.self_lb_block());
        }
        Ok(())
    }

    pub(super) fn destroy_tir(&mut self, command: &Command<'_>) -> Outcome {
        let tir = self.tirs.remove(command.input::<DestroyTirIn>()?.tirn())?;
        self.domains.release(tir.transport_domain());
        match tir.disp_type() {
            DIRECT => self.receive_queues.release(tir.inline_rqn()),
            _ => self.tables.release(tir.indirect_table()),
        }
        Ok(())
    }

    /// The list of queues that ends `CREATE_RQT` and `MODIFY_RQT`.
    fn queue_list(&self, command: &Command<'_>, table: Rqtc, room: u16) -> Outcome<Vec<u32>> {
        let size = table.rqt_actual_size();
        let fits = size.is_power_of_two() && size <= room && room <= 1 << LOG_MAX_TABLE_SIZE;
        require!(fits, BadParamErr, "a table cannot hold {size} queues in room for {room}");
        let (entries, _) = command.bytes(CreateRqtIn::SIZE, usize::from(size) * 4)?.as_chunks();
        let numbers = entries.iter().copied().map(u32::from_be_bytes);
        numbers.map(|rqn| self.receive_queues.find(rqn).map(|_| rqn)).collect()
    }

    pub(super) fn create_table(&mut self, command: &mut Command<'_>) -> Outcome {
        let table = command.input::<CreateRqtIn>()?.rqt_context();
        let room = table.rqt_max_size();
        let queues = self.queue_list(command, table, room)?;
        let rqtn = self.tables.insert(QueueTable { room, queues: queues.clone() })?;
        queues.into_iter().for_each(|rqn| self.receive_queues.hold(rqn));
        command.reply(CreateRqtOut::ZERO.with_rqtn(rqtn))
    }

    pub(super) fn modify_table(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyRqtIn = command.input()?;
        require!(input.bitmask().rqn_list(), BadParamErr, "nothing is to change");
        let queues = self.queue_list(command, input.ctx(), self.tables.find(input.rqtn())?.room)?;
        queues.iter().for_each(|rqn| self.receive_queues.hold(*rqn));
        let old = std::mem::replace(&mut self.tables.find_mut(input.rqtn())?.queues, queues);
        old.into_iter().for_each(|rqn| self.receive_queues.release(rqn));
        Ok(())
    }

    pub(super) fn destroy_table(&mut self, command: &Command<'_>) -> Outcome {
        let table = self.tables.remove(command.input::<DestroyRqtIn>()?.rqtn())?;
        table.queues.into_iter().for_each(|rqn| self.receive_queues.release(rqn));
        Ok(())
    }
}
