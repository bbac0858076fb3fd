//! Raw Ethernet.
//!
//! A frame that arrives passes the virtual port's filter (`admission`), meets a rule in the flow
//! table (`table`), and goes to a pair's receive queue (`pair`), directly or by a hash (`spread`).

mod admission;
mod pair;
mod spread;
mod table;

use std::any::Any;
use std::sync::{Arc, Weak};

use hcakit_verbs::driver::{EthernetDriver, Kept};
use hcakit_verbs::{Error, Filter, MacAddr, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub(crate) use self::admission::{Guest, Pass};
use self::pair::{Inlet, Pair};
pub(crate) use self::pair::{create, geometry};
use self::spread::Spread;
use self::table::{FlowTable, Target};
use crate::Hca;

/// It leaves over 7000 rules to each specificity.
const LOG_RULES: u8 = 16;

/// What an adapter's rules share. With no rule it has nothing in firmware.
#[derive(Debug, Default)]
pub(crate) struct Steering {
    root: Mutex<Option<FlowTable>>,
    /// By the numbers of their receive queues.
    spreads: Mutex<FxHashMap<Vec<u32>, Weak<Spread>>>,
    admitted: Mutex<admission::Admitted>,
}

/// An entry of the root table, and what it needs until it has gone.
#[derive(Debug)]
struct Rule {
    filter: Filter,
    _passes: Vec<Pass>,
    _target: Kept,
    hca: Arc<Hca>,
}

pub(crate) fn steer(
    hca: &Arc<Hca>,
    filter: &Filter,
    queues: &[Arc<dyn EthernetDriver>],
) -> Result<Kept> {
    let inlets = queues.iter().map(|queue| inlet(hca, queue)).collect::<Result<Vec<_>>>()?;
    let (target, kept): (_, Kept) = match &inlets[..] {
        [only] => (Target::Tir(only.tir), Box::new(inlets)),
        _ => {
            let spread = shared_spread(hca, inlets)?;
            (spread.target(), Box::new(spread))
        }
    };

    let mut guests = match filter.addressee() {
        Some(address) => vec![Guest::To(address)],
        None => [hca.port.address(&hca.firmware)?.0.mac, MacAddr::BROADCAST].map(Guest::To).into(),
    };
    // Not in place of those, as a virtual function may be denied it without a word.
    guests.extend(filter.promiscuous.then_some(Guest::Anyone));
    let passes = guests.into_iter().map(|guest| Pass::new(hca, guest)).collect::<Result<_>>()?;

    let filter = Filter { promiscuous: false, ..*filter };
    let mut root = hca.steering.root.lock();
    let mut table = root.take().map_or_else(|| FlowTable::root(hca, LOG_RULES), Ok)?;
    let inserted = table.insert(&filter, target);
    *root = Some(table).filter(|table| !table.is_empty());
    inserted?;
    Ok(Box::new(Rule { filter, _passes: passes, _target: kept, hca: hca.clone() }))
}

fn inlet(hca: &Arc<Hca>, queue: &Arc<dyn EthernetDriver>) -> Result<Inlet> {
    let wrong = |why| Error::Invalid(format!("the Ethernet pair {} {why}", queue.number()));
    let any: Arc<dyn Any + Send + Sync> = queue.clone();
    let pair = any.downcast::<Pair>().ok().filter(|pair| pair.is_on(hca));
    let pair = pair.ok_or_else(|| wrong("belongs to another adapter"))?;
    pair.inlet().ok_or_else(|| wrong("has no receive queue; give it a `receive_depth`"))
}

fn shared_spread(hca: &Arc<Hca>, inlets: Vec<Inlet>) -> Result<Arc<Spread>> {
    let numbers: Vec<u32> = inlets.iter().map(|inlet| inlet.queue).collect();
    let mut spreads = hca.steering.spreads.lock();
    if let Some(spread) = spreads.get(&numbers).and_then(Weak::upgrade) {
        return Ok(spread);
    }
    let spread = Arc::new(Spread::new(hca, inlets)?);
    spreads.retain(|_, spread| spread.strong_count() > 0);
    spreads.insert(numbers, Arc::downgrade(&spread));
    Ok(spread)
}

impl Drop for Rule {
    fn drop(&mut self) {
        // In a forked child the lock may be held by a thread that is not there.
        if self.hca.firmware.check_process().is_ok() {
            self.hca.steering.root.lock().take_if(|table| {
                table.remove(&self.filter);
                table.is_empty()
            });
        }
    }
}
