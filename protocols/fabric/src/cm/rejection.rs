//! What a peer's refusal means.

use hcakit_verbs::Error;
use hcakit_wire::cm::Reason;

use super::ConnectionInfo;

pub(super) fn rejected(info: &ConnectionInfo, reason: Reason, private_data: Vec<u8>) -> Error {
    let advice = match reason {
        Reason::INVALID_SERVICE_ID => "nothing listens there; start the server, or check the port",
        Reason::CONSUMER => "its application refused or never answered; look at its log",
        Reason::NO_RESOURCES => "it has too many connections waiting; try again later",
        Reason::TIMEOUT => "it gave up waiting; answer sooner, or look for lost packets",
        Reason::INVALID_COMM_ID => "it no longer knows the connection; connect again",
        Reason::STALE_CONNECTION => {
            "it still had a connection to this queue pair, which it is closing; connect again"
        }
        Reason::INVALID_TRANSPORT => "it wants another transport; use RC or UC at both ends",
        Reason::INVALID_GID => "it has no such address or no way back; check its addresses",
        Reason::INVALID_MTU => "it takes none of the MTUs offered; check its port's MTU",
        _ => "look the reason up in section 12.6.7.2 of the InfiniBand specification",
    };
    Error::Rejected {
        peer: info.peer_name().into(),
        reason: reason.0,
        advice,
        private_data: private_data.into(),
    }
}
