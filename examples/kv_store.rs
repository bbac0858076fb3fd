//! A key-value store whose clients only read its memory: `cargo run --example kv_store [DEVICE]`.
//!
//! The server keeps a hash table in a region and updates it in place. A lookup costs it nothing, as
//! its adapter answers alone. But a read can overlap an update, and fetches its cache lines in any
//! order, so a version at each end of a slot would not be enough. Each slot has a checksum, and a
//! client reads a torn one again.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hcakit::{
    Access, Adapter, Completion, CompletionQueue, ConnectOptions, Post, QpOptions, QueuePair,
    Region, Remote, Request, Wake,
};

const SLOTS: usize = 64;
const SLOT_BYTES: usize = 256;
/// A slot starts with the checksum of the rest, and the lengths of the key and value that follow.
const CHECKSUM_BYTES: usize = 4;
const HEADER_BYTES: usize = CHECKSUM_BYTES + 2;

const KEYS: [&str; 4] = ["copper", "nickel", "tin", "zinc"];
const CLIENTS: usize = 2;
const LOOKUPS: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(30);

/// An entry of the table. One that is vacant has an empty key.
struct Slot([u8; SLOT_BYTES]);

impl Slot {
    fn new(key: &[u8], value: &[u8]) -> Result<Self> {
        let room = SLOT_BYTES - HEADER_BYTES;
        ensure!(key.len() + value.len() <= room, "a key and its value must fit in {room} bytes");
        let rest = [&[key.len() as u8, value.len() as u8], key, value].concat();
        let mut slot = Self([0; SLOT_BYTES]);
        slot.0[CHECKSUM_BYTES..][..rest.len()].copy_from_slice(&rest);
        let checksum = slot.checksum();
        slot.0[..CHECKSUM_BYTES].copy_from_slice(&checksum);
        Ok(slot)
    }

    fn checksum(&self) -> [u8; CHECKSUM_BYTES] {
        crc32fast::hash(&self.0[CHECKSUM_BYTES..]).to_le_bytes()
    }

    /// The key and the value, unless it is torn.
    fn entry(&self) -> Option<(&[u8], &[u8])> {
        let [key_len, value_len, data @ ..] = self.0.strip_prefix(&self.checksum())? else {
            return None;
        };
        let (key, rest) = data.split_at_checked(usize::from(*key_len))?;
        Some((key, rest.get(..usize::from(*value_len))?))
    }
}

/// The offsets at which to look for a key, in order. A key never moves once it has a slot.
fn offsets(key: &str) -> impl Iterator<Item = usize> {
    let home = crc32fast::hash(key.as_bytes()) as usize % SLOTS;
    (home..home + SLOTS).map(|index| index % SLOTS * SLOT_BYTES)
}

struct Server {
    table: Region,
}

impl Server {
    fn new(table: Region) -> Result<Self> {
        table.write(0, &Slot::new(b"", b"")?.0.repeat(SLOTS))?;
        Ok(Self { table })
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let (new, mut old) = (Slot::new(key.as_bytes(), value)?, Slot([0; SLOT_BYTES]));
        for offset in offsets(key) {
            self.table.read(offset, &mut old.0)?;
            if old.entry().is_some_and(|(found, _)| found.is_empty() || found == key.as_bytes()) {
                return Ok(self.table.write(offset, &new.0)?);
            }
        }
        bail!("the table is full; give it more than {SLOTS} slots")
    }
}

struct Client {
    qp: QueuePair,
    cq: CompletionQueue,
    /// Where reads land.
    scratch: Region,
    table: Remote,
    torn_reads: u64,
}

impl Client {
    fn new(adapter: &Adapter, table: Remote) -> Result<Self> {
        let (domain, cq) = (adapter.domain()?, adapter.completion_queue(1024)?);
        let qp = domain.queue_pair(cq.handle(), cq.handle(), &without_receives())?;
        let scratch = domain.region(SLOT_BYTES, Access::LOCAL)?;
        Ok(Self { qp, cq, scratch, table, torn_reads: 0 })
    }

    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let start = Instant::now();
        for offset in offsets(key) {
            loop {
                match self.fetch(offset)?.entry() {
                    Some(([], _)) => return Ok(None),
                    Some((found, value)) if found == key.as_bytes() => {
                        return Ok(Some(value.into()));
                    }
                    Some(_) => break,
                    None => self.torn_reads += 1,
                }
                ensure!(start.elapsed() < PATIENCE, "a slot stays torn; has the server died?");
            }
        }
        Ok(None)
    }

    fn fetch(&mut self, offset: usize) -> Result<Slot> {
        let (here, there) = (self.scratch.span(..)?, self.table.offset(offset as u64));
        self.qp.send.read(here, there, Request::signalled(0)).map_err(|refused| refused.0)?;
        let mut outcome = Ok(());
        let mut note_failure = |completion: Completion<'_>| {
            if let Completion::Failed(failure, _) = completion {
                outcome = Err(failure);
            }
        };
        // A client with a core to itself would spin instead of waiting.
        while self.cq.poll_each(1, &mut note_failure) == 0 {
            ensure!(self.cq.wait(Wake::Any, Some(PATIENCE))?, "a read never completed");
        }
        outcome?;
        let mut slot = Slot([0; SLOT_BYTES]);
        self.scratch.read(0, &mut slot.0)?;
        Ok(slot)
    }
}

fn without_receives() -> QpOptions {
    QpOptions { receive_depth: 0, ..QpOptions::default() }
}

/// A value repeats its version over several cache lines, so that a mixture of two would show.
fn value_of(version: u64) -> Vec<u8> {
    version.to_le_bytes().repeat(28)
}

fn look_up(client: &mut Client) -> Result<()> {
    let mut newest = [0; KEYS.len()];
    for index in (0..KEYS.len()).cycle().take(LOOKUPS) {
        let key = KEYS[index];
        let value = client.get(key)?.with_context(|| format!("{key} is missing"))?;
        let version = u64::from_le_bytes(*value.first_chunk().context("a value is too short")?);
        ensure!(value == value_of(version), "{key} has a mixture of two values");
        ensure!(version >= newest[index], "{key} has gone back to an older value");
        newest[index] = version;
    }
    ensure!(client.get("gold")?.is_none(), "a key that was never stored has a value");
    Ok(())
}

fn main() -> Result<()> {
    let adapter = hcakit::open(&std::env::args().nth(1).unwrap_or("emu:mlx5".into()))?;
    let (domain, cq) = (adapter.domain()?, adapter.completion_queue(2048)?);
    let mut server = Server::new(domain.region(SLOTS * SLOT_BYTES, Access::READ)?)?;
    let table = server.table.remote();
    let mut update = |version| KEYS.iter().try_for_each(|key| server.put(key, &value_of(version)));
    update(0)?;

    // Between hosts, the endpoints and the table's `Remote` would go over any channel. The server
    // never posts to its queue pairs, and only keeps them.
    let (mut clients, mut connections) = (Vec::new(), Vec::new());
    for _ in 0..CLIENTS {
        let client = Client::new(&adapter, table)?;
        let own = domain.queue_pair(cq.handle(), cq.handle(), &without_receives())?.control;
        own.connect(&client.qp.control.endpoint()?, &ConnectOptions::default())?;
        client.qp.control.connect(&own.endpoint()?, &ConnectOptions::default())?;
        clients.push(client);
        connections.push(own);
    }

    let (start, mut version) = (Instant::now(), 0);
    thread::scope(|scope| {
        let readers: Vec<_> = clients.iter_mut().map(|one| scope.spawn(|| look_up(one))).collect();
        while !readers.iter().all(|reader| reader.is_finished()) {
            version += 1;
            update(version)?;
        }
        readers.into_iter().try_for_each(|reader| reader.join().expect("a client panicked"))
    })?;

    let source =
        if hcakit::is_emulated(&adapter) { " (emulated, not a card's figure)" } else { "" };
    let torn_reads: u64 = clients.iter().map(|client| client.torn_reads).sum();
    println!("{} correct lookups in {:.1?}{source}", CLIENTS * LOOKUPS, start.elapsed());
    println!("each value changed {version} times meanwhile; {torn_reads} torn reads were repeated");
    Ok(())
}
