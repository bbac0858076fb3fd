//! Random requests on a bad wire, against a reference that does them one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;
use hcakit::{
    Access, Buf, Error, FastKey, Inline, Post, Psn, QpOptions, Remote, RemoteKey, Request, Why,
};
use hcakit_verbs::driver::Family;

use crate::rig::{BUFFER, BUFFERS, Done, End, Rig, Subject, contents, filled, pattern};

cases!(random_requests_on_a_bad_wire_match_the_reference);

const MEMORY: usize = 4 * BUFFER;
const REQUESTS: u64 = 400;

/// What the two ends must see.
struct Reference {
    memory: Vec<u8>,
    /// Each outstanding request, and what its buffers hold when it is done.
    requests: VecDeque<(Request, Vec<Vec<u8>>)>,
    /// Each message's length, immediate data and bytes.
    messages: VecDeque<(usize, Option<u32>, Vec<u8>)>,
    /// The sender's own key, and whether it is bound.
    key: (FastKey, bool),
    /// The receiver's key to its memory, until the sender has invalidated it.
    lent: Option<RemoteKey>,
    /// The messages that are to arrive before the one that does so.
    invalidation: Option<(usize, RemoteKey)>,
}

impl Reference {
    /// Posts a random request, and does it here too unless the queue is full.
    fn post(
        &mut self,
        queue: &mut impl Post,
        pool: &mut hcakit::Pool,
        (base, max_inline): (Remote, usize),
        mut request: Request,
        random: &mut Rng,
    ) -> Result<(), Why> {
        let lens: Vec<_> = (0..random.usize(1..=3))
            .map(|_| {
                random.choice([0, 9, 200, BUFFER / 3]).map(|most| random.usize(..=most)).unwrap()
            })
            .collect();
        let list: Vec<Buf> = lens.iter().map(|&len| filled(pool, random.u64(..), len)).collect();
        let mut held: Vec<Vec<u8>> = list.iter().map(|buf| buf.to_vec()).collect();
        let mut bytes = held.concat();
        let offset = random.usize(..MEMORY - BUFFER) & !7;
        let at = Remote { key: self.lent.unwrap_or(base.key), ..base.offset(offset as u64) };
        let kind = random.u32(..6);
        if random.u32(..4) == 0 {
            return self.post_rarity(queue, list, request, random);
        }
        let memory = &mut self.memory[offset..];
        // Without a fence, a write may overtake an earlier read of the same bytes.
        request.fenced = kind >= 3 || kind == 1;

        if kind < 2 {
            request.immediate = random.bool().then(|| random.u32(..));
            if random.bool() {
                (bytes, held) = (pattern(random.u64(..), random.usize(..=max_inline)), Vec::new());
                let inline = Inline(&bytes);
                if kind == 0 {
                    queue.send(inline, request)
                } else {
                    queue.write(inline, at, request)
                }
                .map_err(|refused| refused.0)?;
            } else {
                if kind == 0 { queue.send(list, request) } else { queue.write(list, at, request) }
                    .map_err(|refused| refused.0)?;
            }
            if kind == 0 {
                self.messages.push_back((bytes.len(), request.immediate, bytes));
            } else {
                memory[..bytes.len()].copy_from_slice(&bytes);
                self.messages
                    .extend(request.immediate.map(|word| (bytes.len(), Some(word), vec![])));
            }
        } else if kind < 4 {
            queue.read(list, at, request).map_err(|refused| refused.0)?;
            let mut rest = memory.iter().copied();
            held = lens.iter().map(|&len| rest.by_ref().take(len).collect()).collect();
        } else {
            let (word, operand) = (memory.first_chunk_mut::<8>().unwrap(), random.u64(..));
            let (old, target) = (u64::from_ne_bytes(*word), filled(pool, 0, 8));
            let expected = old ^ u64::from(random.bool());
            let (posted, new) = match kind {
                4 => (queue.fetch_add(target, at, operand, request), old.wrapping_add(operand)),
                _ => (
                    queue.compare_swap(target, at, expected, operand, request),
                    if expected == old { operand } else { old },
                ),
            };
            posted.map_err(|refused| refused.0)?;
            held = vec![std::mem::replace(word, new.to_ne_bytes()).to_vec()];
        }
        self.requests.push_back((request, held));
        Ok(())
    }

    /// Posts a rehearsal, or changes a key at either end.
    fn post_rarity(
        &mut self,
        queue: &mut impl Post,
        list: Vec<Buf>,
        request: Request,
        random: &mut Rng,
    ) -> Result<(), Why> {
        let mut held: Vec<Vec<u8>> = list.iter().map(|buf| buf.to_vec()).collect();
        match (random.u32(..20), self.lent, &mut self.key) {
            (0, Some(key), _) => {
                // A read that is repeated needs its key again.
                queue.send_invalidate(list, key, request.fenced()).map_err(|refused| refused.0)?;
                (self.lent, self.invalidation) = (None, Some((self.messages.len(), key)));
                self.messages.push_back((held.concat().len(), None, held.concat()));
            }
            (..10, ..) => {
                queue.send(list, request.rehearse_if(true)).map_err(|refused| refused.0)?
            }
            (_, _, (key, bound)) => {
                let posted = match *bound {
                    true => queue.invalidate(key, request),
                    false => {
                        queue.bind(key, random.usize(..BUFFER).., Access::READ, request).map(drop)
                    }
                };
                if let Err(Error::Refused(why)) = posted {
                    return Err(why);
                }
                posted.unwrap();
                *bound ^= true;
                held.clear();
            }
        }
        self.requests.push_back((request, held));
        Ok(())
    }

    /// Checks what has completed, and says whether anything had.
    fn check<F: Family>(&mut self, a: &mut End<'_, F>, b: &mut End<'_, F>) -> bool {
        let before = self.requests.len() + self.messages.len();
        while let Some(done) = a.cq.try_next() {
            let Done::Sent(sent, bufs) = done else { panic!("{done:?}") };
            let silent = self.requests.iter().position(|(own, _)| own.tag == sent.tag).unwrap();
            assert!(self.requests.iter().take(silent).all(|(own, _)| !own.signalled));
            let expected = self.requests.drain(..=silent).flat_map(|(_, held)| held);
            assert!(bufs.iter().map(|buf| buf.to_vec()).eq(expected), "up to {}", sent.tag);
        }
        while let Some(done) = b.cq.try_next() {
            let Done::Received(message, buf) = done else { panic!("{done:?}") };
            let got = (message.len as usize, message.immediate, buf.to_vec());
            assert!(self.messages.pop_front() == Some(got), "{message:?}");
            let invalidation = self.invalidation.take_if(|(before, _)| *before == 0);
            assert_eq!(message.invalidated, invalidation.map(|(_, key)| key));
            self.invalidation.iter_mut().for_each(|(before, _)| *before -= 1);
            b.receive.post(buf, 0).unwrap();
        }
        self.requests.len() + self.messages.len() < before
    }
}

fn run<F: Family>(rig: &Rig<F>, seed: u64) {
    println!("seed {seed}");
    let mut random = Rng::with_seed(seed);
    let (mut a, mut b) = rig.sized_pair(QpOptions {
        send_depth: random.u32(1..=4),
        max_inline: random.u32(..=200),
        max_parts: 3,
        fast_keys: true,
        first_psn: Psn::new(Psn::MAX.get() - random.u32(..200)),
        ..Default::default()
    });
    b.post_receives(0..random.u64(1..8));
    let all = Access::READ | Access::WRITE | Access::ATOMIC;
    let region = Arc::new(rig.b.domain.register(vec![0; MEMORY], all).unwrap());
    let mut lent = rig.b.domain.fast_key(&region).unwrap();
    b.send.bind(&mut lent, .., all, Request::signalled(0)).unwrap();
    b.cq.sent(0);
    let own = Arc::new(rig.a.domain.region(BUFFER, Access::LOCAL).unwrap());
    let mut reference = Reference {
        memory: vec![0; MEMORY],
        requests: [].into(),
        messages: [].into(),
        key: (rig.a.domain.fast_key(&own).unwrap(), false),
        lent: Some(lent.key()),
        invalidation: None,
    };
    let limits = (region.remote(), a.send.max_inline() as usize);

    let mut tag = 0;
    while tag < REQUESTS {
        if random.u32(..8) == 0 {
            let bytes = pattern(tag, random.usize(..=limits.1));
            let (request, fire) = (Request::silent(tag).signal_if(random.bool()), random.bool());
            if let Ok(mut prepared) = a.send.prepare_send(&vec![0; bytes.len()], request)
                && fire
            {
                prepared.write(0, &bytes).unwrap();
                prepared.fire();
                reference.requests.push_back((request, Vec::new()));
                reference.messages.push_back((bytes.len(), None, bytes));
                tag += 1;
            }
        }
        let mut batch = a.send.batch();
        let posted = (0..random.u32(1..4)).try_for_each(|_| {
            let request = Request::silent(tag).signal_if(random.u32(..4) == 0);
            reference.post(&mut batch, &mut a.pool, limits, request, &mut random).map(|()| tag += 1)
        });
        drop(batch);
        if posted.is_err() || a.pool.available() < 12 {
            assert!(matches!(posted, Ok(()) | Err(Why::Full)), "{posted:?}");
            drain(rig, &mut reference, &mut a, &mut b, posted.is_ok());
        }
    }
    drain(rig, &mut reference, &mut a, &mut b, true);
    assert!(reference.messages.is_empty());
    assert!(contents(&region, 0, MEMORY) == reference.memory);
    assert_eq!(a.pool.available(), BUFFERS);
}

/// Waits for some progress, or with `wholly` for every request.
fn drain<F: Family>(
    rig: &Rig<F>,
    reference: &mut Reference,
    a: &mut End<'_, F>,
    b: &mut End<'_, F>,
    wholly: bool,
) {
    let mut marker = wholly.then_some(Request::signalled(u64::MAX));
    rig.a.until(|| {
        let posted = marker.take_if(|marker| a.send.nothing(*marker).is_ok());
        reference.requests.extend(posted.map(|marker| (marker, Vec::new())));
        let progress = reference.check(a, b);
        (if wholly { marker.is_none() && reference.requests.is_empty() } else { progress })
            .then_some(())
    });
}

fn random_requests_on_a_bad_wire_match_the_reference<F: Family>(subject: &Subject<F>) {
    let rig = subject.rig_with("loss=1%,reorder=1%,duplicate=1%");
    (0..8).for_each(|seed| run(&rig, seed));
    for counter in ["packet_seq_err", "local_ack_timeout_err"] {
        assert!(rig.a.counter(counter) > 0, "{counter}");
    }
    assert!(rig.b.counter("duplicate_request") > 0);
}
