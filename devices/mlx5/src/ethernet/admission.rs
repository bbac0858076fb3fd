//! The destination addresses that the virtual port lets in, ahead of the flow table and of RoCE.
//!
//! Addresses are listed while the lists have room, as a virtual function's wish to be promiscuous
//! is granted only if its physical function trusts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::ethernet::{DeleteL2TableEntryIn, SetL2TableEntryIn};
use hcakit_layouts::mlx5::{
    CmdOut, MacAddressLayout, ModifyNicVportFieldSelect, NicVportContext, Opcode,
};
use hcakit_verbs::{Error, MacAddr, Result};

use crate::Hca;
use crate::capabilities::power;
use crate::port::modify_vport;

/// Each change rewrites a whole list, so a longer one would make joining slow.
const LONGEST_LIST: u32 = 1024;

/// The frames that a [`Pass`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Guest {
    Anyone,
    To(MacAddr),
}

/// Lets frames in until it is dropped.
#[derive(Debug)]
pub(crate) struct Pass {
    guest: Guest,
    hca: Arc<Hca>,
}

/// What the virtual port is told: a list of unicast and one of multicast addresses, and whether it
/// takes any unicast address, any multicast address, and any frame at all.
#[derive(Debug, Default)]
struct Settings {
    lists: [Vec<MacAddr>; 2],
    promiscuous: [bool; 3],
}

#[derive(Debug, Default)]
pub(super) struct Admitted {
    /// How many each guest has.
    passes: BTreeMap<Guest, usize>,
    told: Settings,
    /// The L2 table, by which a card chooses among the functions on a port.
    l2_table: Vec<Option<MacAddr>>,
}

fn entry(MacAddr([a, b, c, d, e, f]): MacAddr) -> MacAddressLayout {
    MacAddressLayout([0, 0, a, b, c, d, e, f])
}

impl Admitted {
    fn wanted(&self, hca: &Hca, own: MacAddr) -> Settings {
        let caps = &hca.caps.general;
        // The port's own address stays listed, as RoCE on a virtual function depends on it.
        let mut wanted = Settings { lists: [vec![own], Vec::new()], promiscuous: [false; 3] };
        for guest in self.passes.keys() {
            match *guest {
                Guest::Anyone => wanted.promiscuous = [true; 3],
                Guest::To(address) if address == own => {}
                Guest::To(address) => {
                    wanted.lists[usize::from(address.is_multicast())].push(address);
                }
            }
        }
        let logs = [caps.log_max_current_uc_list(), caps.log_max_current_mc_list()];
        for (kind, log) in logs.into_iter().enumerate() {
            let room = power(log, LONGEST_LIST) as usize;
            wanted.promiscuous[kind] |= wanted.lists[kind].len() > room;
            wanted.lists[kind].truncate(room);
        }
        wanted
    }

    /// Tells firmware what has changed, in an order that shuts no remaining guest out meanwhile.
    fn update(&mut self, hca: &Hca) -> Result<()> {
        let wanted = self.wanted(hca, hca.port.address(&hca.firmware)?.0.mac);
        let either = [0, 1, 2].map(|kind| wanted.promiscuous[kind] | self.told.promiscuous[kind]);
        self.set_promiscuous(hca, either)?;
        for (kind, list) in wanted.lists.into_iter().enumerate() {
            if list != self.told.lists[kind] {
                let fields = ModifyNicVportFieldSelect::ZERO.with_addresses_list(true);
                let context = NicVportContext::ZERO
                    .with_allowed_list_type(kind as u8)
                    .with_allowed_list_size(list.len() as u16);
                let entries = list.iter().map(|address| u64::from_be_bytes(entry(*address).0));
                hca.firmware.run::<CmdOut>(&modify_vport(fields, context).with_list(entries))?;
                self.told.lists[kind] = list;
            }
        }
        self.set_promiscuous(hca, wanted.promiscuous)
    }

    fn set_promiscuous(&mut self, hca: &Hca, wanted: [bool; 3]) -> Result<()> {
        if wanted != self.told.promiscuous {
            let [unicast, multicast, all] = wanted;
            let context = NicVportContext::ZERO
                .with_promisc_uc(unicast)
                .with_promisc_mc(multicast)
                .with_promisc_all(all);
            let fields = ModifyNicVportFieldSelect::ZERO.with_promisc(true);
            hca.firmware.run::<CmdOut>(&modify_vport(fields, context))?;
            self.told.promiscuous = wanted;
        }
        Ok(())
    }

    /// Only a function that manages its switch writes the table, and does so for its virtual ones.
    fn claim(&mut self, hca: &Hca, address: MacAddr) -> Result<()> {
        let caps = &hca.caps.general;
        if address.is_multicast() || !caps.eswitch_manager() || caps.log_max_l2_table() == 0 {
            return Ok(());
        }
        let table = &mut self.l2_table;
        let index = table.iter().position(Option::is_none).unwrap_or(table.len());
        let room = power(caps.log_max_l2_table(), 1 << 24);
        Error::check("the number of unicast MAC addresses", index as u64 + 1, 1, room.into())?;
        let input = SetL2TableEntryIn::ZERO.with_table_index(index as u32);
        hca.firmware.tell(Opcode::SetL2TableEntry, input.with_mac_address(entry(address)))?;
        table.resize(table.len().max(index + 1), None);
        table[index] = Some(address);
        Ok(())
    }

    fn disclaim(&mut self, hca: &Hca, address: MacAddr) -> Result<()> {
        let index = self.l2_table.iter().position(|own| *own == Some(address));
        let Some(index) = index else { return Ok(()) };
        self.l2_table[index] = None;
        let input = DeleteL2TableEntryIn::ZERO.with_table_index(index as u32);
        hca.firmware.tell(Opcode::DeleteL2TableEntry, input)
    }

    fn add(&mut self, hca: &Hca, guest: Guest) -> Result<()> {
        let count = self.passes.entry(guest).or_default();
        *count += 1;
        match (*count, guest) {
            (1, Guest::To(address)) => self.claim(hca, address).and_then(|()| self.update(hca)),
            (1, Guest::Anyone) => self.update(hca),
            _ => Ok(()),
        }
    }

    fn remove(&mut self, hca: &Hca, guest: Guest) -> Result<()> {
        if let Some(count @ 2..) = self.passes.remove(&guest) {
            self.passes.insert(guest, count - 1);
            return Ok(());
        }
        if let Guest::To(address) = guest {
            self.disclaim(hca, address)?;
        }
        self.update(hca)
    }
}

impl Pass {
    pub fn new(hca: &Arc<Hca>, guest: Guest) -> Result<Self> {
        // If this fails, dropping the pass undoes what was done.
        let pass = Self { guest, hca: hca.clone() };
        let added = hca.steering.admitted.lock().add(hca, guest);
        added.map(|()| pass)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let hca = &self.hca;
        // In a forked child the lock may be held by a thread that is not there.
        if hca.firmware.check_process().is_ok()
            && let Err(error) = hca.steering.admitted.lock().remove(hca, self.guest)
        {
            // A port that lets in too much still works, and the next change puts it right.
            tracing::debug!("the port still lets in {:?}: {error}", self.guest);
        }
    }
}
