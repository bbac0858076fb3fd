//! Random work in both directions over a bad wire, against doing each operation in turn.

use std::ops::Range;

use fastrand::Rng;
use hcakit_transport::{Counter, Operation, State};
use hcakit_wire::{Atomic, Extra, Service};

use crate::host::{Delivery, Host, at};
use crate::wire::{MTU, Wire};

#[derive(Default)]
struct Reference {
    memory: Vec<u8>,
    buffers: Vec<Vec<u8>>,
    delivered: Vec<Delivery>,
    invalidated: Vec<u32>,
}

fn message(random: &mut Rng) -> Vec<u8> {
    let length = match random.u8(..4) {
        0 => MTU * random.usize(..4),
        1 => random.usize(..20 * MTU),
        _ => random.usize(..2 * MTU),
    };
    (0..length).map(|_| random.u8(..)).collect()
}

fn post_work(host: &mut Host, random: &mut Rng, count: usize) -> Reference {
    let mut expected = Reference { memory: host.memory.clone(), ..Reference::default() };
    let mut unfenced_reads: Vec<Range<usize>> = Vec::new();
    for _ in 0..count {
        let mut buffer = message(random);
        let start = random.usize(..=expected.memory.len() - buffer.len().max(8)) & !7;
        let (mut range, length) = (start..start + buffer.len(), buffer.len() as u32);
        let (solicited, mut result) = (random.bool(), buffer.clone());
        let operation = match random.u8(..9) {
            0..2 => {
                let extra = [
                    Extra::None,
                    Extra::Immediate(random.u32(..)),
                    Extra::Invalidate(random.u32(1..)),
                ];
                let extra = random.choice(extra).unwrap();
                if let Extra::Invalidate(rkey) = extra {
                    expected.invalidated.push(rkey);
                }
                expected.delivered.push(Delivery {
                    length,
                    data: buffer.clone(),
                    extra,
                    solicited,
                });
                Operation::Send(extra)
            }
            2..4 => {
                let immediate = random.bool().then(|| random.u32(..));
                expected.memory[range.clone()].copy_from_slice(&buffer);
                let delivery = |data| Delivery {
                    length,
                    data: vec![],
                    extra: Extra::Immediate(data),
                    solicited,
                };
                expected.delivered.extend(immediate.map(delivery));
                Operation::Write(at(start), immediate)
            }
            4..6 => {
                result = expected.memory[range.clone()].to_vec();
                Operation::Read(at(start))
            }
            6..8 => {
                (range, buffer) = (start..start + 8, vec![0; 8]);
                result = expected.memory[range.clone()].to_vec();
                let (original, value) =
                    (u64::from_ne_bytes(result[..].try_into().unwrap()), random.u64(..));
                let (atomic, new) = match random.u8(..3) {
                    0 => (Atomic::FetchAdd(value), original.wrapping_add(value)),
                    1 => (Atomic::CompareSwap { compare: original, swap: value }, value),
                    _ => (Atomic::CompareSwap { compare: !original, swap: value }, original),
                };
                expected.memory[range.clone()].copy_from_slice(&new.to_ne_bytes());
                Operation::Atomic(at(start), atomic)
            }
            _ => Operation::Local,
        };
        // Only a fence keeps a store from overtaking an earlier read.
        let fence = matches!(operation, Operation::Write(..) | Operation::Atomic(..))
            && unfenced_reads.iter().any(|read| read.start < range.end && range.start < read.end);
        if fence {
            unfenced_reads.clear();
        } else if matches!(operation, Operation::Read(_)) {
            unfenced_reads.push(range);
        }
        expected.buffers.push(result);
        let request = host.post(operation, buffer);
        (request.fence, request.solicited) = (fence, solicited);
    }
    expected
}

fn bad_wire(seed: u64, loss: f64) -> Wire {
    let mut random = Rng::with_seed(seed);
    let mut wire = Wire::new(Service::Rc, 0xff_ffff - random.u32(..300));
    wire.burst = random.usize(1..40);
    let depth = random.u8(1..6);
    for attributes in [&mut wire.a.qp.attributes, &mut wire.b.qp.attributes] {
        (attributes.initiator_depth, attributes.responder_depth) = (depth, depth);
        attributes.window = random.choice([1, 3, 16, 128]).unwrap();
        // The wire is bad enough to beat seven retries now and then.
        attributes.retries = if loss > 0.02 { 100 } else { 7 };
    }
    wire.fate = Box::new(move |_| match random.f64() / loss {
        ..1.0 => vec![],
        ..2.0 => vec![0, random.u64(..50)],
        ..3.0 => vec![random.u64(1..10)],
        _ => vec![0],
    });
    wire
}

#[test]
fn a_reliable_connection_does_everything_once_and_in_order() {
    let mut seen = [0; Counter::ALL.len()];
    for seed in 0..400 {
        let loss = [0.0, 0.01, 0.05, 0.2][seed as usize % 4];
        let (mut wire, mut random) = (bad_wire(seed, loss), Rng::with_seed(!seed));
        let expected =
            [&mut wire.a.host, &mut wire.b.host].map(|host| post_work(host, &mut random, 60));
        while wire.step() {
            for host in [&mut wire.a.host, &mut wire.b.host] {
                if host.receives.len() < 2 && random.u8(..3) == 0 {
                    host.receives.push_back(20 * MTU as u32);
                }
            }
        }
        for ((from, to), expected) in
            [(&wire.a, &wire.b), (&wire.b, &wire.a)].into_iter().zip(expected)
        {
            assert_eq!(from.host.completed, [Ok(()); 60], "seed {seed}");
            assert!(from.host.buffers == expected.buffers, "seed {seed}: what was fetched");
            assert!(to.host.memory == expected.memory, "seed {seed}: what was stored");
            let delivered = to.host.delivered.iter().map(|delivery| delivery.as_ref().unwrap());
            assert!(delivered.eq(&expected.delivered), "seed {seed}: what was received");
            assert_eq!(to.host.invalidated, expected.invalidated, "seed {seed}");
            assert_eq!(
                (from.qp.state(), from.qp.send_psn()),
                (State::ReadyToSend, to.qp.expected_psn())
            );
            assert!(
                loss > 0.0 || from.host.counters[Counter::LocalAckTimeoutErr] == 0,
                "seed {seed}"
            );
            for &counter in Counter::ALL {
                seen[counter as usize] += from.host.counters[counter];
            }
        }
    }
    // Every kind of recovery took part.
    assert!(
        seen[..=Counter::LocalAckTimeoutErr as usize].iter().all(|&count| count > 100),
        "{seen:?}"
    );
}

#[test]
fn an_unreliable_connection_delivers_whole_messages_or_nothing() {
    for seed in 0..50 {
        let (mut wire, mut random) = (Wire::new(Service::Uc, 0xff_ff00), Rng::with_seed(seed));
        for index in 0..100 {
            wire.a.host.post(Operation::Send(Extra::Immediate(index)), message(&mut random));
        }
        wire.b.host.receives.extend([20 * MTU as u32; 100]);
        wire.fate = Box::new(move |_| if random.u8(..20) == 0 { vec![] } else { vec![0] });
        wire.settle();
        assert_eq!(wire.a.host.completed, [Ok(()); 100]);
        assert!((50..100).contains(&wire.b.host.delivered.len()) && wire.b.sent.is_empty());
        for delivery in wire.b.host.delivered.iter().map(|delivery| delivery.as_ref().unwrap()) {
            let Extra::Immediate(index) = delivery.extra else { panic!("no immediate data") };
            assert!(delivery.data == wire.a.host.buffers[index as usize], "seed {seed}");
        }
    }
}

/// Whatever a confused peer sends, every entry comes back exactly once.
#[test]
fn packets_of_another_conversation_lose_no_entry() {
    for seed in 0..300 {
        let (mut other, mut wire) = (bad_wire(seed, 0.05), bad_wire(seed, 0.05));
        let mut random = Rng::with_seed(seed);
        for wire in [&mut other, &mut wire] {
            for host in [&mut wire.a.host, &mut wire.b.host] {
                post_work(host, &mut random, 20);
                host.receives.extend([20 * MTU as u32; 20]);
            }
        }
        other.settle();
        for frame in &other.b.frames {
            wire.step();
            let _ = wire.a.receive(wire.now, frame);
        }
        wire.settle();
        wire.a.qp.fail(&mut wire.a.host);
        assert_eq!(
            (wire.a.host.completed.len(), wire.a.host.delivered.len()),
            (20, 20),
            "seed {seed}"
        );
    }
}
