//! One port's PortInfo, with its state machine, and its tables.

use super::attribute::{capability, port_info::*};
use super::{Field, PortCounter, PortCounters, Status};
use crate::{Gid, Guid, Lid, Mtu, Pkey};

/// How far a port is on its way to carrying data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    /// There is no link.
    Down = 1,
    /// It carries subnet management only.
    Initialize,
    /// It also receives data.
    Armed,
    /// It also sends data.
    Active,
}

impl PortState {
    /// The state with this number in PortInfo.
    #[inline]
    pub fn from_code(code: u64) -> Option<Self> {
        [Self::Down, Self::Initialize, Self::Armed, Self::Active]
            .into_iter()
            .find(|state| *state as u64 == code)
    }
}

/// The state of a port's physical link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PhysicalState {
    /// It looks for a partner.
    Polling = 2,
    /// It has been turned off.
    Disabled = 3,
    /// It has a partner.
    LinkUp = 5,
}

/// Something about a port that its host must be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It has entered this state.
    State(PortState),
    /// Its LIDs or its manager's have changed.
    Lid,
    /// Its partition table has changed.
    Pkeys,
    /// Its subnet prefix or its GUIDs have changed.
    Gids,
    /// The manager asks every client to register again.
    Reregister,
}

const WIDTH_4X: u64 = 2;
/// SDR, DDR and QDR; and among the extended speeds, FDR and EDR.
const SPEEDS: u64 = 7;
const EXTENDED_SPEEDS: u64 = 3;
/// Lanes 0 to 7.
const EIGHT_LANES: u64 = 4;

/// The fields that a manager's Set stores as they come.
const STORED: [Field; 18] = [
    M_KEY,
    GID_PREFIX,
    LID,
    MASTER_SM_LID,
    M_KEY_LEASE_PERIOD,
    M_KEY_PROTECT_BITS,
    LMC,
    MASTER_SM_SL,
    VL_HIGH_LIMIT,
    INIT_TYPE_REPLY,
    VL_STALL_COUNT,
    HOQ_LIFE,
    M_KEY_VIOLATIONS,
    P_KEY_VIOLATIONS,
    Q_KEY_VIOLATIONS,
    SUBNET_TIMEOUT,
    LOCAL_PHY_ERRORS,
    OVERRUN_ERRORS,
];

/// A 4x EDR port with an MTU of 4096.
#[derive(Clone, Debug)]
pub struct Port {
    pub(super) info: [u8; 64],
    pub(super) guids: [[u8; 8]; Self::GIDS],
    pub(super) pkeys: [[u8; 2]; Self::PKEYS],
    /// The low-priority table, then the high-priority one.
    pub(super) arbitration: [[u8; 16]; 2],
    /// Its traffic and errors.
    pub counters: PortCounters,
    carrier: bool,
    changes: Vec<Change>,
}

impl Port {
    /// The entries in its GID table.
    pub const GIDS: usize = 8;
    /// The entries in its partition table.
    pub const PKEYS: usize = 128;

    pub(super) fn new(guid: Guid, capabilities: u32) -> Self {
        let mut port = Self {
            info: [0; 64],
            guids: [[0; 8]; Self::GIDS],
            pkeys: [[0; 2]; Self::PKEYS],
            arbitration: [[0; 16]; 2],
            counters: PortCounters::default(),
            carrier: false,
            changes: Vec::new(),
        };
        (port.guids[0], port.pkeys[0]) = (guid.0.to_be_bytes(), Pkey::DEFAULT.0.to_be_bytes());
        for (field, value) in [
            (GID_PREFIX, Gid::DEFAULT_PREFIX),
            (CAPABILITY_MASK, capabilities.into()),
            (PORT_STATE, PortState::Down as u64),
            (PORT_PHYSICAL_STATE, PhysicalState::Polling as u64),
            (LINK_DOWN_DEFAULT_STATE, PhysicalState::Polling as u64),
            (LINK_WIDTH_SUPPORTED, 1 | WIDTH_4X),
            (LINK_WIDTH_ENABLED, 1 | WIDTH_4X),
            (LINK_WIDTH_ACTIVE, WIDTH_4X),
            (LINK_SPEED_SUPPORTED, SPEEDS),
            (LINK_SPEED_ENABLED, SPEEDS),
            (LINK_SPEED_ACTIVE, 4),
            (LINK_SPEED_EXT_SUPPORTED, EXTENDED_SPEEDS),
            (LINK_SPEED_EXT_ENABLED, EXTENDED_SPEEDS),
            (LINK_SPEED_EXT_ACTIVE, 2),
            (MTU_CAP, Mtu::B4096.code().into()),
            (NEIGHBOR_MTU, Mtu::B4096.code().into()),
            (VL_CAP, EIGHT_LANES),
            (OPERATIONAL_VLS, EIGHT_LANES),
            (VL_ARBITRATION_HIGH_CAP, 8),
            (VL_ARBITRATION_LOW_CAP, 8),
            (GUID_CAP, Self::GIDS as u64),
            (RESP_TIME_VALUE, 16),
        ] {
            field.set(&mut port.info, value);
        }
        port
    }

    /// Reads a field of its PortInfo.
    #[inline]
    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.info)
    }

    /// Its state.
    #[inline]
    pub fn state(&self) -> PortState {
        PortState::from_code(self.get(PORT_STATE)).unwrap_or(PortState::Down)
    }

    /// Whether its manager has turned it off.
    pub fn is_disabled(&self) -> bool {
        self.get(PORT_PHYSICAL_STATE) == PhysicalState::Disabled as u64
    }

    /// Its base LID.
    #[inline]
    pub fn lid(&self) -> Lid {
        Lid(self.get(LID) as u16)
    }

    /// The low bits of a LID that choose among the port's own.
    #[inline]
    pub fn path_mask(&self) -> u16 {
        (1 << self.get(LMC)) - 1
    }

    /// Whether a LID is one of its own.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        (lid.0 ^ self.lid().0) & !self.path_mask() == 0
    }

    /// The MTU that the manager has set.
    pub fn mtu(&self) -> Mtu {
        Mtu::from_code(self.get(NEIGHBOR_MTU) as u8).unwrap_or(Mtu::B4096)
    }

    /// An entry of its GID table. An unused one has a zero GUID.
    pub fn gid(&self, index: usize) -> Option<Gid> {
        Some(Gid::new(self.get(GID_PREFIX), Guid(u64::from_be_bytes(*self.guids.get(index)?))))
    }

    /// An entry of its partition table. An unused one is zero.
    #[inline]
    pub fn pkey(&self, index: usize) -> Option<Pkey> {
        self.pkeys.get(index).map(|key| Pkey(u16::from_be_bytes(*key)))
    }

    /// The first entry of its partition table that admits a packet with this key.
    pub fn pkey_index(&self, presented: Pkey) -> Option<usize> {
        (0..Self::PKEYS).find(|&index| self.pkey(index).is_some_and(|own| own.admits(presented)))
    }

    /// Adds one to a count of key violations, which stops at its largest value.
    pub fn count_violation(&mut self, field: Field) {
        let count = self.get(field).saturating_add(1).min(field.max());
        field.set(&mut self.info, count);
    }

    /// Takes the oldest change that the host has not been told.
    #[inline]
    pub fn take_change(&mut self) -> Option<Change> {
        (!self.changes.is_empty()).then(|| self.changes.remove(0))
    }

    /// Keeps the latest of each kind, so that the list stays short if nobody takes from it.
    pub(super) fn note(&mut self, change: Change) {
        self.changes.retain(|earlier| *earlier != change);
        self.changes.push(change);
    }

    pub(super) fn enter(&mut self, state: PortState) {
        if state != self.state() {
            PORT_STATE.set(&mut self.info, state as u64);
            self.note(Change::State(state));
        }
    }

    /// Returns whether the link has come or gone.
    pub(super) fn set_carrier(&mut self, carrier: bool) -> bool {
        let before = self.state();
        if std::mem::replace(&mut self.carrier, carrier) != carrier {
            self.train(self.is_disabled());
        }
        self.state() != before
    }

    /// Takes the link down, and up again if it can.
    fn train(&mut self, disabled: bool) {
        if self.state() != PortState::Down {
            self.counters.add(PortCounter::LinkDowned, 1);
        }
        self.enter(PortState::Down);
        let physical = match (disabled, self.carrier) {
            (true, _) => PhysicalState::Disabled,
            (false, false) => PhysicalState::Polling,
            (false, true) => PhysicalState::LinkUp,
        };
        PORT_PHYSICAL_STATE.set(&mut self.info, physical as u64);
        if physical == PhysicalState::LinkUp {
            self.enter(PortState::Initialize);
        }
    }

    /// Applies a manager's PortInfo, all or nothing. Returns whether the link was trained anew.
    pub(super) fn set_info(&mut self, wanted: &[u8]) -> Result<bool, Status> {
        let mut info = self.info;
        for field in STORED {
            field.set(&mut info, field.get(wanted));
        }
        // In these fields zero changes nothing, and in the first three all ones enable everything.
        for (field, limit, has_all) in [
            (LINK_WIDTH_ENABLED, LINK_WIDTH_SUPPORTED, true),
            (LINK_SPEED_ENABLED, LINK_SPEED_SUPPORTED, true),
            (LINK_SPEED_EXT_ENABLED, LINK_SPEED_EXT_SUPPORTED, true),
            (NEIGHBOR_MTU, MTU_CAP, false),
            (OPERATIONAL_VLS, VL_CAP, false),
        ] {
            match field.get(wanted) {
                0 => {}
                all if has_all && all == field.max() => field.set(&mut info, self.get(limit)),
                value if value <= self.get(limit) => field.set(&mut info, value),
                _ => return Err(Status::InvalidValue),
            }
        }
        let state = match (PORT_STATE.get(wanted), self.state()) {
            (0, _) => None,
            (1, _) => Some(PortState::Down),
            // Asking for the present state is how a Set looks when its first answer was lost.
            (3, PortState::Initialize | PortState::Armed) => Some(PortState::Armed),
            (4, PortState::Armed | PortState::Active) => Some(PortState::Active),
            _ => return Err(Status::InvalidValue),
        };
        let physical = PORT_PHYSICAL_STATE.get(wanted);
        let unicast = |field: Field| field.get(wanted) < Lid::FIRST_MULTICAST.0.into();
        if physical > PhysicalState::Disabled as u64 || !unicast(LID) || !unicast(MASTER_SM_LID) {
            return Err(Status::InvalidValue);
        }

        let before = std::mem::replace(&mut self.info, info);
        for (field, change) in [
            (LID, Change::Lid),
            (LMC, Change::Lid),
            (MASTER_SM_LID, Change::Lid),
            (GID_PREFIX, Change::Gids),
        ] {
            if field.get(&before) != self.get(field) {
                self.note(change);
            }
        }
        let reregisters = self.get(CAPABILITY_MASK) as u32 & capability::CLIENT_REREGISTRATION != 0;
        if reregisters && CLIENT_REREGISTER.get(wanted) != 0 {
            self.note(Change::Reregister);
        }
        let trains = physical != 0 || state == Some(PortState::Down);
        if trains {
            self.train(
                physical == PhysicalState::Disabled as u64 || physical == 0 && self.is_disabled(),
            );
        } else if let Some(state) = state {
            self.enter(state);
        }
        Ok(trains)
    }
}
