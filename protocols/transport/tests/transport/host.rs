//! The simplest adapter: queues and memory in plain vectors.

use std::collections::VecDeque;

use hcakit_transport::*;
use hcakit_wire::{Atomic, Extra, Remote};

pub const RKEY: u32 = 0x1234;
const BASE: u64 = 0x7f00_0000_0000;

/// A place in the peer's [`Host::memory`].
pub fn at(offset: usize) -> Remote {
    Remote { address: BASE + offset as u64, rkey: RKEY }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub length: u32,
    pub data: Vec<u8>,
    pub extra: Extra,
    pub solicited: bool,
}

#[derive(Default)]
pub struct Host {
    pub memory: Vec<u8>,
    /// Each request's local buffer, by its handle.
    pub buffers: Vec<Vec<u8>>,
    pub requests: VecDeque<Request<usize>>,
    /// The capacities of the posted receives.
    pub receives: VecDeque<u32>,
    pub completed: Vec<Result<(), Status>>,
    pub delivered: Vec<Result<Delivery, Status>>,
    pub events: Vec<Event>,
    pub counters: Counters,
    pub invalidated: Vec<u32>,
    pub destination: Option<Datagram>,
    pub key_revoked: bool,
    /// Local memory faults from this offset of a message on.
    pub fault_at: Option<u32>,
    arriving: Vec<u8>,
}

impl Host {
    pub fn post(&mut self, operation: Operation, buffer: Vec<u8>) -> &mut Request<usize> {
        let (handle, length) = (self.buffers.len(), buffer.len() as u32);
        self.buffers.push(buffer);
        self.requests.push_back_mut(Request {
            handle,
            operation,
            length,
            fence: false,
            solicited: false,
        })
    }

    fn region(&mut self, remote: Remote, length: usize) -> Option<&mut [u8]> {
        assert!(length > 0);
        let start = remote
            .address
            .checked_sub(BASE)
            .filter(|_| remote.rkey == RKEY && !self.key_revoked)?;
        self.memory.get_mut(start as usize..)?.get_mut(..length)
    }

    fn touch(&self, offset: u32, length: usize) -> Result<std::ops::Range<usize>, Status> {
        assert!(length > 0);
        let range = offset as usize..offset as usize + length;
        if self.fault_at.is_some_and(|at| range.end > at as usize) {
            Err(Status::LocalProtection)
        } else {
            Ok(range)
        }
    }
}

impl Adapter for Host {
    type Send = usize;
    type Receive = ();

    fn next_request(&mut self) -> Option<Request<usize>> {
        self.requests.pop_front()
    }

    fn destination(&mut self, _: &usize) -> Result<Datagram, Status> {
        self.destination.ok_or(Status::LocalOperation)
    }

    fn gather(
        &mut self,
        &request: &usize,
        offset: u32,
        length: u32,
        frame: &mut Vec<u8>,
    ) -> Result<(), Status> {
        assert!(request >= self.completed.len(), "a completed request's memory was read");
        frame.extend_from_slice(&self.buffers[request][self.touch(offset, length as usize)?]);
        Ok(())
    }

    fn scatter_response(
        &mut self,
        &request: &usize,
        offset: u32,
        data: &[u8],
    ) -> Result<(), Status> {
        assert_eq!(request, self.completed.len());
        let range = self.touch(offset, data.len())?;
        self.buffers[request][range].copy_from_slice(data);
        Ok(())
    }

    fn execute_local(&mut self, &request: &usize) -> Result<(), Status> {
        assert_eq!(request, self.completed.len(), "a local operation ran out of turn");
        Ok(())
    }

    fn complete_request(&mut self, request: Request<usize>, outcome: Result<(), Status>) {
        assert_eq!(request.handle, self.completed.len(), "requests complete once and in order");
        self.completed.push(outcome);
    }

    fn next_receive(&mut self) -> Option<Receive<()>> {
        self.receives.pop_front().map(|capacity| Receive { handle: (), capacity })
    }

    fn scatter(&mut self, (): &(), offset: u32, data: &[u8]) -> Result<(), Status> {
        let range = self.touch(offset, data.len())?;
        self.arriving.resize(self.arriving.len().max(range.end), 0);
        self.arriving[range].copy_from_slice(data);
        Ok(())
    }

    fn complete_receive(&mut self, (): (), outcome: Result<Received<'_>, Status>) {
        let mut data = std::mem::take(&mut self.arriving);
        self.delivered.push(outcome.map(|Received { length, written, extra, packet, .. }| {
            data.resize(if written { 0 } else { length as usize }, 0);
            Delivery { length, data, extra, solicited: packet.headers.solicited }
        }));
    }

    fn permits(&mut self, _: Access, remote: Remote, length: u32) -> bool {
        self.region(remote, length as usize).is_some()
    }

    fn read_remote(&mut self, remote: Remote, length: u32, frame: &mut Vec<u8>) -> bool {
        self.region(remote, length as usize).map(|bytes| frame.extend_from_slice(bytes)).is_some()
    }

    fn write_remote(&mut self, remote: Remote, data: &[u8]) -> bool {
        self.region(remote, data.len()).map(|bytes| bytes.copy_from_slice(data)).is_some()
    }

    fn atomic(&mut self, remote: Remote, atomic: Atomic) -> Option<u64> {
        let bytes = self.region(remote, 8)?.first_chunk_mut()?;
        let original = u64::from_ne_bytes(*bytes);
        *bytes = atomic.apply(original).to_ne_bytes();
        Some(original)
    }

    fn invalidate(&mut self, rkey: u32) -> bool {
        self.invalidated.push(rkey);
        rkey != 0
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }

    fn count(&mut self, counter: Counter) {
        self.counters.count(counter);
    }
}
