//! One round: each operation of a kind once, in both directions.

use anyhow::{Result, bail, ensure};
use hcakit::{Completion, Post, PostDatagram, Received, Request, Wake};

use crate::PATIENCE;
use crate::connection::{Connection, Sender};
use crate::kind::{Kind, Operation};

/// A region has an area for the source, one for what each operation brings, and a word for atomics.
pub const AREA: usize = 1 << 20;
const WORD: usize = 5 * AREA;
pub const REGION: usize = WORD + 8;

/// The operations, each with the start of its area and the index of its queue pair.
fn steps(connection: &Connection) -> Vec<(Operation, usize, usize)> {
    let operations = connection.kind.operations().iter().enumerate();
    let pairs = connection.controls.len();
    operations.map(|(index, &operation)| (operation, (index + 1) * AREA, index % pairs)).collect()
}

/// What one end sends in a round. The period is prime, so a packet in another's place shows.
#[derive(Clone, Copy)]
struct Pattern(usize);

impl Pattern {
    fn bytes(self, size: usize) -> Vec<u8> {
        (self.0..self.0 + size).map(|at| (at % 251) as u8).collect()
    }

    fn word(self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.bytes(8)[index]))
    }

    fn immediate(self) -> u32 {
        self.word() as u32
    }
}

pub fn play(connection: &mut Connection, turn: usize, size: u32) -> Result<()> {
    connection.channel.say(&size.to_be_bytes())?;
    let (own, theirs, size) = (Pattern(2 * turn), Pattern(2 * turn + 1), size as usize);
    connection.region.write(0, &own.bytes(size))?;
    connection.region.store(WORD, own.word())?;
    let receives = post_receives(connection, size)?;
    connection.channel.meet()?;

    post_requests(connection, size, own, theirs)?;
    let messages = complete(connection, connection.controls.len() + receives)?;
    connection.channel.meet()?;

    if connection.kind == Kind::Atomic {
        check_words(connection, own.word(), theirs.word())?;
    } else {
        check_bytes(connection, &theirs.bytes(size))?;
    }
    check_messages(connection, &messages, size, theirs.immediate())?;
    ensure!(connection.channel.hear()? == [1], "the peer found damage");
    Ok(())
}

/// Says how many it posted. The tag of each is where it starts.
fn post_receives(connection: &mut Connection, size: usize) -> hcakit::Result<usize> {
    let mut steps = steps(connection);
    steps.retain(|(operation, ..)| operation.takes_a_receive());
    for &(_, area, pair) in &steps {
        let room = connection.region.span(area..area + connection.kind.header() + size)?;
        match &mut connection.shared {
            Some(shared) => shared.post(room, area as u64)?,
            None => connection.receivers[pair].post(room, area as u64)?,
        }
    }
    Ok(steps.len())
}

/// Only the last on each queue pair is signalled.
fn post_requests(
    connection: &mut Connection,
    size: usize,
    own: Pattern,
    theirs: Pattern,
) -> hcakit::Result<()> {
    let silent = connection.kind.operations().len() - connection.controls.len();
    for (index, (operation, area, pair)) in steps(connection).into_iter().enumerate() {
        let region = &connection.region;
        let (source, target) = (region.span(..size)?, region.span(area..area + size)?);
        let immediate = operation.has_immediate().then(|| own.immediate());
        let request =
            Request { immediate, ..Request::silent(area as u64).signal_if(index >= silent) };
        match &mut connection.senders[pair] {
            Sender::Datagram(queue, peer) => queue.send_to(source, peer, request)?,
            Sender::Connected(queue, peer) => {
                let (there, word) = (peer.offset(area as u64), peer.offset(WORD as u64));
                match operation {
                    Operation::Send | Operation::SendImmediate => queue.send(source, request),
                    Operation::Write | Operation::WriteImmediate => {
                        queue.write(source, there, request)
                    }
                    Operation::Read => queue.read(target, *peer, request),
                    Operation::CompareSwap => {
                        queue.compare_swap(target, word, theirs.word(), own.word(), request)
                    }
                    Operation::FetchAdd => queue.fetch_add(target, word, own.word(), request),
                }?
            }
        }
    }
    Ok(())
}

/// Waits for `count` completions, and gives those that are messages.
fn complete(connection: &mut Connection, count: usize) -> Result<Vec<Received>> {
    let (mut done, mut messages, mut failure) = (0, Vec::new(), None);
    while done < count && failure.is_none() {
        if !connection.cq.wait(Wake::Any, Some(PATIENCE))? {
            bail!("only {done} of {count} completions came, {} for messages", messages.len());
        }
        done += connection.cq.poll_each(16, |completion| match completion {
            Completion::Scattered(message, _) => messages.push(message),
            Completion::Failed(failed, _) => failure = failure.take().or(Some(failed)),
            _ => {}
        }) as usize;
    }
    failure.map_or(Ok(messages), |failure| Err(failure.into()))
}

fn check_bytes(connection: &Connection, expected: &[u8]) -> Result<()> {
    let header = connection.kind.header();
    let mut found = vec![0; expected.len()];
    for (operation, area, _) in steps(connection) {
        connection.region.read(area + header, &mut found)?;
        ensure!(found == expected, "the {operation:?} arrived damaged");
    }
    Ok(())
}

/// Each word went from its owner's pattern to the other's, was doubled, and was then left alone.
fn check_words(connection: &Connection, own: u64, theirs: u64) -> Result<()> {
    let places = steps(connection).into_iter().map(|(_, area, _)| area).chain([WORD]);
    let found: Vec<_> = places.map(|at| connection.region.load(at)).collect::<Result<_, _>>()?;
    let expected = [theirs, own, own.wrapping_mul(2), theirs.wrapping_mul(2)];
    ensure!(found == expected, "the results and the word are {found:x?}, not {expected:x?}");
    Ok(())
}

fn check_messages(
    connection: &Connection,
    messages: &[Received],
    size: usize,
    immediate: u32,
) -> Result<()> {
    let len = (connection.kind.header() + size) as u32;
    for (pair, (control, peer)) in connection.controls.iter().zip(&connection.peers).enumerate() {
        let expected: Vec<_> = steps(connection)
            .into_iter()
            .filter(|(operation, _, on)| operation.takes_a_receive() && *on == pair)
            .map(|(operation, ..)| {
                let written = operation == Operation::WriteImmediate;
                (len, operation.has_immediate().then_some(immediate), written)
            })
            .collect();
        let here = messages.iter().filter(|message| message.qp == control.number());
        let found: Vec<_> = here.clone().map(|one| (one.len, one.immediate, one.written)).collect();
        ensure!(found == expected, "the messages were {found:x?}, not {expected:x?}");

        for message in here.filter(|_| connection.kind.is_datagram()) {
            let mut header = [0; hcakit::DATAGRAM_HEADER];
            connection.region.read(message.tag as usize, &mut header)?;
            let gid = connection.domain.route_to_sender(message, &header)?.peer.gid;
            let qp = message.source_qp;
            ensure!(
                (gid, qp) == (peer.address.gid, peer.qp),
                "a datagram is from QP {qp} at {gid}"
            );
        }
    }
    Ok(())
}
