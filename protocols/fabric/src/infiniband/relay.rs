//! The subnet and performance management agents, which are the adapter's own.
//!
//! Firmware may answer requests from the wire by itself. Those that it hands to the host go back to
//! it from here, so the port is managed either way.

use hcakit_verbs::driver::Family;
use hcakit_verbs::{Adapter, Error, Lid};
use hcakit_wire::management::{Class, Hop, Mad, Method, Status};

use crate::MadAddress;

/// Each adapter has one port.
const PORT: u8 = 1;

/// The datagram is not a request that this port should act on.
#[derive(Debug)]
pub(super) struct Unexpected;

/// Acts on a request, and gives the answer if it has one.
pub(super) fn relay<F: Family>(
    adapter: &Adapter<F>,
    mut peer: MadAddress,
    mut request: Mad,
) -> Result<Option<(MadAddress, Mad)>, Unexpected> {
    let directed = request.class() == Class::DIRECTED;
    let asks = matches!(request.method(), Method::GET | Method::SET);
    if !(asks || request.method() == Method::TRAP_REPRESS && request.class().is_subnet()) {
        return Err(Unexpected);
    }
    // An adapter is the end of any route: it forwards nothing, and awaits no answer.
    if directed && (request.is_returning() || request.advance(PORT) != Some(Hop::Arrived)) {
        return Err(Unexpected);
    }
    let mut answer = match adapter.process_mad(&request.0).map(Mad) {
        _ if !asks => return Ok(None),
        Ok(answer) if answer.method() == Method::GET_RESPONSE => answer,
        Err(Error::Unsupported(_)) => {
            let mut refusal = request.with_method(Method::GET_RESPONSE);
            Mad::STATUS.set(&mut refusal.0, Status::Unsupported as u16);
            refusal
        }
        // A wrong management key gets no answer.
        _ => return Err(Unexpected),
    };
    if directed {
        answer.turn_around();
    }
    if answer.ends_directed() {
        peer.route.peer.lid = match answer.advance(PORT) {
            Some(Hop::Port(PORT)) => Lid::PERMISSIVE,
            Some(Hop::Lid(lid)) => lid,
            _ => return Err(Unexpected),
        };
    }
    Ok(Some((peer, answer)))
}
