//! An Ethernet port: its MTUs, its MAC and the table of RoCEv2 addresses.

use std::net::IpAddr;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    AddressVector, CmdOut, MacAddressLayout, ModifyNicVportContextIn, ModifyNicVportFieldSelect,
    NicVportContext, Opcode, PmtuReg, PtysReg, QueryNicVportContextIn, QueryNicVportContextOut,
    QueryVportStateIn, QueryVportStateOut, Register, RoceAddrLayout, SetRoceAddressIn,
};
use hcakit_verbs::{
    Address, Error, Gid, Guid, Lid, LocalAddress, MacAddr, Mtu, PortInfo, PortState, Qpn, Result,
    Route,
};
use parking_lot::Mutex;

use super::PORT;
use crate::Options;
use crate::capabilities::Capabilities;
use crate::firmware::{Command, Firmware};

/// What firmware's MTUs count beyond the IP packet: the header, a tag and the checksum.
const FRAMING: u16 = 22;
/// The most that RoCEv2 puts around a payload, with IPv6.
const ROCE_HEADERS: u16 = 96;
const ROCE_V2: u8 = 2;
const FIRST_SOURCE_PORT: u16 = 0xc000;
/// In a traffic class: congested switches may mark the packet instead of dropping it.
const ECN_CAPABLE: u8 = 2;

#[derive(Debug)]
pub(crate) struct Ethernet {
    mac: MacAddr,
    ip_mtu: u16,
    /// The address table, which only grows, so that an index keeps its meaning.
    table: Mutex<Vec<LocalAddress>>,
    table_size: usize,
    /// What `SET_ROCE_ADDRESS` calls the port.
    table_port: u8,
}

/// A MAC as contexts hold it.
pub(super) fn split(MacAddr([a, b, rest @ ..]): MacAddr) -> (u16, u32) {
    (u16::from_be_bytes([a, b]), u32::from_be_bytes(rest))
}

pub(crate) fn query_vport(firmware: &Firmware) -> Result<NicVportContext> {
    let answer: QueryNicVportContextOut =
        firmware.ask(Opcode::QueryNicVportContext, QueryNicVportContextIn::ZERO)?;
    Ok(answer.nic_vport_context())
}

pub(crate) fn modify_vport(fields: ModifyNicVportFieldSelect, context: NicVportContext) -> Command {
    let input =
        ModifyNicVportContextIn::ZERO.with_field_select(fields).with_nic_vport_context(context);
    Command::new(Opcode::ModifyNicVportContext, input)
}

/// Sets the physical port's MTU, or on a virtual function keeps within it. It gives the IP MTU.
fn set_port_mtu(firmware: &Firmware, options: &Options, virtual_function: bool) -> Result<u16> {
    let key = PmtuReg::ZERO.with_local_port(PORT);
    let port = firmware.read_register(Register::Pmtu, key)?;
    let (what, frame) = match virtual_function {
        true => ("the Ethernet MTU, which the physical function's limits,", port.oper_mtu()),
        false => ("the Ethernet MTU", port.max_mtu()),
    };
    let (least, most) =
        (Mtu::B256.bytes() + u32::from(ROCE_HEADERS), frame.saturating_sub(FRAMING));
    let ip_mtu = options.ethernet_mtu.unwrap_or(options.default_ethernet_mtu.min(most));
    Error::check(what, ip_mtu.into(), least.into(), most.into())?;
    if !virtual_function {
        firmware.write_register(Register::Pmtu, key.with_admin_mtu(ip_mtu + FRAMING))?;
    }
    Ok(ip_mtu)
}

/// A virtual function has no MAC until its physical function gives it one, so it picks its own.
fn choose_mac(firmware: &Firmware, vport: &NicVportContext) -> Result<MacAddr> {
    let [_, _, permanent @ ..] = vport.permanent_address().0;
    if permanent != [0; 6] {
        return Ok(MacAddr(permanent));
    }
    let mut mac = MacAddr(std::array::from_fn(|_| fastrand::u8(..)));
    mac.0[0] = mac.0[0] & !1 | 2;
    let (high, low) = split(mac);
    let entry = MacAddressLayout::ZERO.with_mac_addr_47_32(high).with_mac_addr_31_0(low);
    let fields = ModifyNicVportFieldSelect::ZERO.with_addresses_list(true);
    let command = modify_vport(fields, NicVportContext::ZERO.with_allowed_list_size(1));
    firmware.run::<CmdOut>(&command.with_body(&entry, MacAddressLayout::SIZE))?;
    Ok(mac)
}

impl Ethernet {
    pub fn configure(
        firmware: &Firmware,
        caps: &Capabilities,
        virtual_function: bool,
        options: &Options,
    ) -> Result<(Self, Guid)> {
        if caps.roce.roce_version() & 1 << ROCE_V2 == 0 {
            return Err(Error::Unsupported(
                "RoCEv2 on this function; enable RoCE in its firmware's configuration".into(),
            ));
        }
        let ip_mtu = set_port_mtu(firmware, options, virtual_function)?;
        let fields = ModifyNicVportFieldSelect::ZERO.with_mtu(true).with_roce_en(true);
        let context = NicVportContext::ZERO.with_mtu(ip_mtu + FRAMING).with_roce_en(true);
        firmware.run::<CmdOut>(&modify_vport(fields, context))?;
        // Some firmware accepts the command and leaves RoCE off.
        let vport = query_vport(firmware)?;
        if !vport.roce_en() {
            return Err(Error::Failed("firmware has left RoCE off on the port".into()));
        }

        let port = Self {
            mac: choose_mac(firmware, &vport)?,
            ip_mtu,
            table: Mutex::default(),
            table_size: caps.roce.roce_address_table_size().min(256).into(),
            table_port: if caps.general.num_vhca_ports() > 0 { PORT } else { 0 },
        };
        port.add_address(firmware, Gid::link_local(port.mac).to_ip().into())?;
        Ok((port, Guid(vport.node_guid())))
    }

    pub fn add_address(&self, firmware: &Firmware, address: LocalAddress) -> Result<()> {
        let address = LocalAddress { ip: address.ip.to_canonical(), ..address };
        let LocalAddress { ip, vlan } = address;
        if ip.is_unspecified() || ip.is_multicast() {
            return Err(Error::Invalid(format!("{ip} cannot be a port's own address")));
        }
        Error::check("the VLAN", vlan.unwrap_or(0).into(), 0, 4094)?;
        let mut table = self.table.lock();
        match table.iter().find(|own| own.ip == ip) {
            Some(own) if own.vlan == vlan => return Ok(()),
            Some(_) => return Err(Error::Invalid(format!("the port has {ip} on another VLAN"))),
            None => {}
        }
        Error::check("the number of addresses", table.len() as u64 + 1, 1, self.table_size as u64)?;
        let (high, low) = split(self.mac);
        let entry = RoceAddrLayout::ZERO
            .with_source_l3_address(Gid::from(ip).0)
            .with_vlan_valid(vlan.is_some())
            .with_vlan_id(vlan.unwrap_or(0))
            .with_source_mac_47_32(high)
            .with_source_mac_31_0(low)
            .with_roce_l3_type(ip.is_ipv6().into())
            .with_roce_version(ROCE_V2);
        let input = SetRoceAddressIn::ZERO
            .with_roce_address_index(table.len() as u16)
            .with_vhca_port_num(self.table_port)
            .with_roce_address(entry);
        firmware.tell(Opcode::SetRoceAddress, input).map(|()| table.push(address))
    }

    fn mtu(&self) -> Mtu {
        let room = u32::from(self.ip_mtu - ROCE_HEADERS);
        Mtu::ALL.into_iter().rfind(|mtu| mtu.bytes() <= room).unwrap_or(Mtu::B256)
    }

    pub fn address(&self) -> (Address, Mtu) {
        let gid = self.table.lock().last().map(|own| own.ip.into()).unwrap_or_default();
        (Address { gid, mac: self.mac, lid: Lid(0) }, self.mtu())
    }

    pub fn is_own(&self, address: &Address) -> bool {
        address.mac == self.mac
    }

    pub fn query(&self, firmware: &Firmware) -> Result<PortInfo> {
        const UP: u8 = 1;
        const ETHERNET: u8 = 1 << 2;
        let link: QueryVportStateOut =
            firmware.ask(Opcode::QueryVportState, QueryVportStateIn::ZERO)?;
        let key = PtysReg::ZERO.with_local_port(PORT).with_proto_mask(ETHERNET);
        let up = link.state() == UP;
        Ok(PortInfo {
            state: if up { PortState::Active } else { PortState::Down },
            mtu: self.mtu(),
            ethernet_mtu: Some(self.ip_mtu),
            speed_mbps: if up { speed(firmware.read_register(Register::Ptys, key)?) } else { None },
            mac: Some(self.mac),
            lid: None,
            sm_lid: None,
            sm_service_level: None,
            gids: self.table.lock().iter().map(|own| own.ip.into()).collect(),
        })
    }

    /// The newest address of the peer's kind, as a link-local one would not cross a router.
    fn source_index(&self, route: &Route) -> Result<u8> {
        let peer = route.peer.gid.to_ip();
        let link_local = |ip: IpAddr| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let table = self.table.lock();
        let same_family = |own: &LocalAddress| own.ip.is_ipv4() == peer.is_ipv4();
        let index = match route.source {
            Some(source) => {
                table.iter().position(|own| own.ip == source.to_ip() && same_family(own))
            }
            None => table
                .iter()
                .rposition(|own| same_family(own) && link_local(own.ip) == link_local(peer))
                .or_else(|| table.iter().rposition(same_family)),
        };
        index.map(|index| index as u8).ok_or_else(|| {
            let source = route.source.map_or("address".into(), |gid| gid.to_ip().to_string());
            Error::Invalid(format!("the port has no {source} to reach {peer} from; add one"))
        })
    }

    pub fn address_vector(&self, route: &Route, flow: Qpn) -> Result<AddressVector> {
        Error::check("an Ethernet priority", route.priority.into(), 0, 7)?;
        let ip = route.peer.gid.to_ip();
        let mac = match MacAddr::of_group(ip) {
            Some(group) => group.0,
            None if route.peer.mac.0 == [0; 6] => {
                return Err(Error::Invalid(format!("the way to {ip} needs a MAC address")));
            }
            _ => route.peer.mac.0,
        };
        Ok(AddressVector::ZERO
            .with_src_addr_index(self.source_index(route)?)
            .with_rmac(mac)
            .with_rgid(route.peer.gid.0)
            .with_udp_sport(FIRST_SOURCE_PORT | (flow.get() ^ flow.get() >> 14) as u16)
            .with_sl(route.priority << 1)
            .with_tclass(route.traffic_class & !0b11 | if route.ecn { ECN_CAPABLE } else { 0 })
            .with_hop_limit(route.hop_limit))
    }
}

/// Newer cards give the rate itself, and older ones a bit for the link's kind.
fn speed(link: PtysReg) -> Option<u32> {
    if link.data_rate_oper() != 0 {
        return Some(u32::from(link.data_rate_oper()) * 100);
    }
    Some(match link.eth_proto_oper().checked_ilog2()? {
        24 => 100,
        0 | 1 | 25 => 1000,
        2..=4 | 12..=14 | 26 => 10_000,
        5 => 20_000,
        27..=29 => 25_000,
        6 | 7 | 15 | 16 => 40_000,
        18 | 30 | 31 => 50_000,
        8 => 56_000,
        20..=23 => 100_000,
        _ => return None,
    })
}
