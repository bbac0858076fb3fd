//! The requests that each kind of send queue takes.
#![allow(unsafe_code)]

use std::ops::RangeBounds;

use super::send::{Connected, Datagram, Ethernet, Push};
use crate::driver::Operation;
use crate::{
    Access, Destination, FastKey, Payload, Refused, Remote, RemoteKey, Request, Target, Why,
};

/// The requests of a connected send queue or batch. A refused one hands its payload back.
///
/// Reads and atomics need a reliable connection, and fail on an unreliable one.
pub trait Post: Push<Kind = Connected> {
    /// Sends `payload` into the peer's oldest receive.
    #[inline(always)]
    fn send<P: Payload>(&mut self, payload: P, request: Request) -> Result<(), Refused<P>> {
        // SAFETY: it suits a connection, and only reads local memory.
        unsafe { self.push(Operation::Send, payload, request) }
    }

    /// Sends `payload` and invalidates one of the peer's [`FastKey`]s, in place of immediate data.
    #[inline(always)]
    fn send_invalidate<P: Payload>(
        &mut self,
        payload: P,
        key: RemoteKey,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: as in `send`.
        unsafe { self.push(Operation::SendInvalidate(key), payload, request) }
    }

    /// Writes `payload` into the peer's memory.
    #[inline(always)]
    fn write<P: Payload>(
        &mut self,
        payload: P,
        to: Remote,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: as in `send`.
        unsafe { self.push(Operation::Write(to), payload, request) }
    }

    /// Fills `target`, to its length, from the peer's memory.
    #[inline(always)]
    fn read<T: Target>(
        &mut self,
        target: T,
        from: Remote,
        request: Request,
    ) -> Result<(), Refused<T>> {
        // SAFETY: it suits a connection, and has a target.
        unsafe { self.push(Operation::Read(from), target, request) }
    }

    /// Replaces the peer's word with `new` if it is `expected`. The 8 bytes of `target` get what it
    /// was, in the host's byte order.
    #[inline(always)]
    fn compare_swap<T: Target>(
        &mut self,
        target: T,
        at: Remote,
        expected: u64,
        new: u64,
        request: Request,
    ) -> Result<(), Refused<T>> {
        let target = word(target)?;
        // SAFETY: as in `read`.
        unsafe { self.push(Operation::CompareSwap { at, expected, new }, target, request) }
    }

    /// Adds to the peer's word. The 8 bytes of `target` get what it was, in the host's byte order.
    #[inline(always)]
    fn fetch_add<T: Target>(
        &mut self,
        target: T,
        at: Remote,
        add: u64,
        request: Request,
    ) -> Result<(), Refused<T>> {
        let target = word(target)?;
        // SAFETY: as in `read`.
        unsafe { self.push(Operation::FetchAdd { at, add }, target, request) }
    }

    /// Makes an invalid `key` valid for `range` of its region, and gives the range's first byte as a
    /// peer names it. Later requests wait for this one, so the next can tell the peer.
    ///
    /// The queue pair needs [`fast_keys`](crate::QpOptions::fast_keys). A key's numbers repeat after
    /// 128 bindings.
    fn bind(
        &mut self,
        key: &mut FastKey,
        range: impl RangeBounds<usize>,
        access: Access,
        request: Request,
    ) -> crate::Result<Remote> {
        key.bind(self, range, access, request)
    }

    /// Makes `key` invalid. Peers have lost their access once this has completed.
    fn invalidate(&mut self, key: &mut FastKey, request: Request) -> crate::Result<()> {
        key.invalidate(self, request)
    }
}

impl<Q: Push<Kind = Connected>> Post for Q {}

/// An adapter writes 8 bytes for an atomic, whatever the length that it is given.
#[inline(always)]
fn word<T: Target>(target: T) -> Result<T, Refused<T>> {
    if target.parts().map(|part| part.len).eq([8]) {
        Ok(target)
    } else {
        Err(Refused(Why::NotOneWord, target))
    }
}

/// The requests of a datagram send queue or batch.
pub trait PostDatagram: Push<Kind = Datagram> {
    /// Sends one packet, of at most the port's MTU.
    #[inline(always)]
    fn send_to<P: Payload>(
        &mut self,
        payload: P,
        to: &Destination,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: it suits datagrams, and only reads local memory.
        unsafe { self.push(Operation::SendTo(to), payload, request) }
    }
}

impl<Q: Push<Kind = Datagram>> PostDatagram for Q {}

/// What the adapter does to a frame as it sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// Nothing.
    None,
    /// It fills in the IPv4 header's checksum, and TCP's or UDP's.
    Checksums,
}

impl Offload {
    #[inline(always)]
    pub(super) fn operation(self) -> Operation<'static> {
        Operation::Frame { checksums: self == Self::Checksums, header: &[] }
    }
}

/// The requests of an Ethernet send queue or batch.
pub trait PostFrame: Push<Kind = Ethernet> {
    /// Sends a frame, from its destination MAC up to but without its frame check sequence.
    #[inline(always)]
    fn send_frame<P: Payload>(
        &mut self,
        frame: P,
        offload: Offload,
        request: Request,
    ) -> Result<(), Refused<P>> {
        // SAFETY: it suits Ethernet, and only reads local memory.
        unsafe { self.push(offload.operation(), frame, request) }
    }
}

impl<Q: Push<Kind = Ethernet>> PostFrame for Q {}
