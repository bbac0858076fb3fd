//! The built-in manager's subnet administrator: paths between its ports, and multicast groups.

use std::collections::{BTreeMap, BTreeSet};

use hcakit_wire::management::administration::{
    COMPONENTS, MemberRecord, PathRecord, RECORDS, Record, STRIDE, status,
};
use hcakit_wire::management::rmpp::Rmpp;
use hcakit_wire::management::{Mad, Method, Status};
use hcakit_wire::{Gid, Guid, Lid, Mtu, Pkey, Qkey};

const GROUPS: u16 = 1024;
/// The most segments that one acknowledgement sets off.
const BURST: usize = 64;
/// IPoIB's broadcast group, which a manager is expected to have made.
const BROADCAST: Gid = Gid::new(0xff12_401b_ffff_0000, Guid(0xffff_ffff));

#[derive(Debug)]
pub(super) struct Administrator {
    /// Each group with its members' GUIDs, by LID.
    groups: BTreeMap<u16, (MemberRecord, BTreeSet<u64>)>,
}

impl Administrator {
    pub(super) fn new() -> Self {
        let (lid, mtu, qkey) = (Lid::FIRST_MULTICAST, Some(Mtu::B2048), Qkey(0xb1b));
        let broadcast = MemberRecord { group: BROADCAST, lid, mtu, qkey, ..Default::default() };
        Self { groups: [(lid.0, (broadcast, BTreeSet::new()))].into() }
    }

    pub(super) fn members(&self, group: Gid) -> Vec<Guid> {
        let found = self.groups.values().filter(|(record, _)| record.group == group);
        found.flat_map(|(_, members)| members).map(|guid| Guid(*guid)).collect()
    }

    /// Takes a port out of one group or all. A group ends with its last member.
    pub(super) fn remove(&mut self, port: Guid, group: Option<Gid>) {
        self.groups.retain(|_, (record, members)| {
            if group.is_none_or(|group| group == record.group) {
                members.remove(&port.0);
            }
            !members.is_empty() || record.group == BROADCAST
        });
    }

    /// The datagrams that answer a request. `lid_of` knows the active ports.
    pub(super) fn answer(
        &mut self,
        request: &Mad,
        lid_of: impl Fn(Gid) -> Option<Lid>,
    ) -> Vec<Mad> {
        let (method, components) = (request.method(), request.get(COMPONENTS));
        let asked = &request.0[RECORDS..];
        let mut answer = request.with_method(method.answer());
        answer.0[RECORDS..].fill(0);
        let data = &mut answer.0[RECORDS..];
        let outcome = match (request.get(Mad::ATTRIBUTE) as u16, method) {
            _ if method.is_answer() => return Vec::new(),
            (PathRecord::ID, Method::GET) => {
                path(PathRecord::read(asked), components, lid_of).map(|path| path.write(data))
            }
            (MemberRecord::ID, Method::GET_TABLE) if components == 0 => return self.table(request),
            (MemberRecord::ID, Method::SET | Method::DELETE) => {
                let wanted = MemberRecord::read(asked);
                let complete = components & MemberRecord::MEMBERSHIP == MemberRecord::MEMBERSHIP;
                match (lid_of(wanted.port), method) {
                    _ if !complete => Err(status::INCOMPLETE),
                    (None, _) => Err(status::INVALID),
                    (_, Method::SET) => self.join(wanted, components),
                    _ => self.leave(wanted),
                }
                .map(|record| record.write(data))
            }
            _ => Err(Status::Unsupported as u16),
        };
        Mad::STATUS.set(&mut answer.0, outcome.err().unwrap_or(0));
        vec![answer]
    }

    fn join(&mut self, wanted: MemberRecord, components: u64) -> Result<MemberRecord, u16> {
        let creates = components & MemberRecord::CREATION == MemberRecord::CREATION;
        let first = Lid::FIRST_MULTICAST.0;
        let lid = match self.groups.values().find(|(own, _)| own.group == wanted.group) {
            Some((own, _)) if creates && own.qkey != wanted.qkey => return Err(status::INVALID),
            Some((own, _)) => own.lid.0,
            None if !wanted.group.is_multicast() => return Err(status::INVALID_GID),
            None if !creates => return Err(status::INCOMPLETE),
            None => (first..first + GROUPS)
                .find(|lid| !self.groups.contains_key(lid))
                .ok_or(status::NO_RESOURCES)?,
        };
        let new = MemberRecord { lid: Lid(lid), mtu: Some(Mtu::B4096), ..wanted };
        let (record, members) = self.groups.entry(lid).or_insert((new, BTreeSet::new()));
        members.insert(wanted.port.guid().0);
        Ok(MemberRecord { port: wanted.port, join_state: wanted.join_state, ..*record })
    }

    fn leave(&mut self, wanted: MemberRecord) -> Result<MemberRecord, u16> {
        if !self.members(wanted.group).contains(&wanted.port.guid()) {
            return Err(status::INVALID);
        }
        self.remove(wanted.port.guid(), Some(wanted.group));
        Ok(wanted)
    }

    /// It keeps nothing of a transfer: each acknowledgement says which segments to send.
    fn table(&self, request: &Mad) -> Vec<Mad> {
        let mut table = vec![0; self.groups.len() * MemberRecord::SIZE];
        for ((record, _), bytes) in self.groups.values().zip(table.chunks_mut(MemberRecord::SIZE)) {
            MemberRecord { port: Gid::default(), join_state: 0, ..*record }.write(bytes);
        }
        let numbers = match Rmpp::of(request) {
            None => 1..=1,
            Some(Rmpp::Ack { number, window }) => number.saturating_add(1)..=window,
            Some(_) => return Vec::new(),
        };
        let mut request = request.clone();
        STRIDE.set(&mut request.0, MemberRecord::SIZE as u64 / 8);
        numbers.take(BURST).map_while(|number| Rmpp::segment(&request, &table, number)).collect()
    }
}

/// The switch enforces no partitions, so there is a path in whichever is asked for.
fn path(
    wanted: PathRecord,
    components: u64,
    lid_of: impl Fn(Gid) -> Option<Lid>,
) -> Result<PathRecord, u16> {
    if components & PathRecord::ENDS != PathRecord::ENDS {
        return Err(status::INCOMPLETE);
    }
    Ok(PathRecord {
        destination: wanted.destination,
        source: wanted.source,
        destination_lid: lid_of(wanted.destination).ok_or(status::NO_RECORDS)?,
        source_lid: lid_of(wanted.source).ok_or(status::NO_RECORDS)?,
        pkey: if components & PathRecord::PKEY == 0 { Pkey::DEFAULT } else { wanted.pkey },
        mtu: Some(Mtu::B4096),
        ..PathRecord::default()
    })
}
