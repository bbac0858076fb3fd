//! The port's registers, the function's virtual port on it, and the RoCE address table.

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    AccessRegisterIn, MacAddressLayout, ModifyNicVportContextIn, NicVportContext, PaosReg,
    PkeyEntry, PmtuReg, PtysReg, QueryHcaVportPkeyIn, QueryNicVportContextIn,
    QueryNicVportContextOut, QueryRoceAddressIn, QueryRoceAddressOut, QueryVportStateIn,
    QueryVportStateOut, Register, RegisterHostEndianness, RoceAddrLayout, SetRoceAddressIn, Status,
};
use hcakit_model_core::{Context, LinkType};
use hcakit_wire::{Gid, MacAddr, Pkey, RocePath};

use crate::firmware::{Command, Outcome, Refusal};
use crate::{Config, ConnectX5};

pub(crate) const ROCE_ADDRESSES: usize = 256;
pub(crate) const ROCE_V2: u8 = 2;
pub(crate) const MIN_UDP_SOURCE_PORT: u16 = 0xc000;
/// Where a register starts in the input and output of `ACCESS_REG`.
pub(crate) const REGISTER_DATA: usize = AccessRegisterIn::SIZE;

/// An MTU counts the Ethernet header, a VLAN tag and the frame check sequence.
const DEFAULT_MTU: u16 = 1522;
const MAX_MTU: u16 = 10_000;
const FRAME_CHECK_SEQUENCE: usize = 4;
pub(crate) const DESCRIPTION: &[u8] = b"ConnectX-5 emulated by hcakit";
const UP: u8 = 1;
const DOWN: u8 = 2;
const ETHERNET_PROTOCOLS: u8 = 4;
const SPEED_100G_CR4: u32 = 1 << 20;

/// An entry of the RoCE address table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RoceAddress {
    pub(crate) gid: Gid,
    pub(crate) mac: MacAddr,
    pub(crate) vlan: Option<u16>,
}

#[derive(Debug)]
pub(crate) struct Port {
    link: LinkType,
    /// A virtual function's writes to the port's registers succeed, as Linux expects, and do nothing.
    owns_port: bool,
    pub(crate) enabled: bool,
    mtu: u16,
    pub(crate) vport: NicVportContext,
    /// The unicast addresses, multicast addresses and VLAN ids that the virtual port lets in.
    pub(crate) allowed: [Vec<u64>; 3],
    addresses: Vec<Option<RoceAddress>>,
    pub(crate) big_endian_host: bool,
    /// The node's description, padded with zeros.
    pub(crate) description: [u8; 64],
}

/// A MAC address that a layout holds in two fields.
pub(crate) fn join_mac(high: u16, low: u32) -> MacAddr {
    let ([a, b], [c, d, e, f]) = (high.to_be_bytes(), low.to_be_bytes());
    MacAddr([a, b, c, d, e, f])
}

fn split_mac([a, b, c, d, e, f]: [u8; 6]) -> (u16, u32) {
    (u16::from_be_bytes([a, b]), u32::from_be_bytes([c, d, e, f]))
}

pub(crate) fn own_vport(number: u16) -> Outcome {
    require!(number == 0, BadParamErr, "vport {number} is another function's");
    Ok(())
}

/// Refuses a register access that names any port but the only one.
pub(crate) fn own_port(local_port: u8) -> Outcome {
    require!(local_port == 1, BadParamErr, "local_port is {local_port}, not 1");
    Ok(())
}

impl Port {
    pub(crate) fn new(config: &Config, mac: [u8; 6], guid: u64) -> Self {
        let (high, low) = split_mac(if config.virtual_function { [0; 6] } else { mac });
        let mac = MacAddressLayout::ZERO.with_mac_addr_47_32(high).with_mac_addr_31_0(low);
        let vport = NicVportContext::ZERO
            .with_mtu(DEFAULT_MTU)
            .with_min_wqe_inline_mode(config.inline_header.into())
            .with_permanent_address(mac)
            .with_system_image_guid(guid)
            .with_node_guid(if config.virtual_function { 0 } else { guid })
            .with_port_guid(if config.virtual_function { 0 } else { guid });
        Self {
            link: config.link,
            owns_port: !config.virtual_function,
            enabled: false,
            mtu: DEFAULT_MTU,
            vport,
            allowed: Default::default(),
            addresses: Vec::new(),
            big_endian_host: false,
            description: std::array::from_fn(|at| DESCRIPTION.get(at).copied().unwrap_or(0)),
        }
    }

    pub(crate) fn raise(&mut self, context: &mut Context) {
        self.enabled = true;
        context.enable_port(true);
    }

    /// The virtual port's permanent address.
    pub(crate) fn mac(&self) -> MacAddr {
        let address = self.vport.permanent_address();
        join_mac(address.mac_addr_47_32(), address.mac_addr_31_0())
    }

    /// Whether an Ethernet frame fits both MTUs.
    #[inline]
    pub(crate) fn fits(&self, frame: &[u8]) -> bool {
        frame.len() + FRAME_CHECK_SEQUENCE <= self.mtu.min(self.vport.mtu()).into()
    }

    /// An entry of the address table, while RoCE is enabled.
    pub(crate) fn roce_address(&self, index: u8) -> Result<RoceAddress, &'static str> {
        if !self.vport.roce_en() {
            return Err("RoCE is not enabled on the vport");
        }
        let entry = self.addresses.get(usize::from(index)).copied().flatten();
        entry.ok_or("the source's entry in the RoCE address table is empty")
    }

    /// Whether a packet is for an entry of the address table.
    #[inline]
    pub(crate) fn is_addressed_by(&self, path: &RocePath) -> bool {
        let vlan = path.vlan.map(|tag| tag & 0xfff).filter(|id| *id != 0);
        let wanted = RoceAddress { gid: path.global.destination, mac: path.destination_mac, vlan };
        self.addresses.contains(&Some(wanted))
    }

    pub(crate) fn has_gid(&self, gid: Gid) -> bool {
        self.addresses.iter().flatten().any(|entry| entry.gid == gid)
    }

    pub(crate) fn query_state(&self, context: &Context, command: &mut Command<'_>) -> Outcome {
        let input: QueryVportStateIn = command.input()?;
        own_vport(input.vport_number())?;
        require!(input.op_mod() == 0, BadParamErr, "only the function's own vport has a state");
        let state = QueryVportStateOut::ZERO.with_admin_state(UP);
        command.reply(state.with_state(context.link_up().into()))
    }

    pub(crate) fn query_vport(&self, command: &mut Command<'_>) -> Outcome {
        let input: QueryNicVportContextIn = command.input()?;
        own_vport(input.vport_number())?;
        let kind = input.allowed_list_type();
        let list = &self.allowed[list_index(kind)?];
        let vport =
            self.vport.with_allowed_list_type(kind).with_allowed_list_size(list.len() as u16);
        command.reply(QueryNicVportContextOut::ZERO.with_nic_vport_context(vport))?;
        // The list is cut to the room that the driver has left for it.
        for (entry, offset) in list.iter().zip((QueryNicVportContextOut::SIZE..).step_by(8)) {
            if command.reply_at(offset, &entry.to_be_bytes()).is_err() {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn modify_vport(&mut self, command: &Command<'_>) -> Outcome {
        let input: ModifyNicVportContextIn = command.input()?;
        own_vport(input.vport_number())?;
        let (selected, wanted) = (input.field_select(), input.nic_vport_context());
        supported!(selected => mtu, promisc, permanent_address, addresses_list, roce_en);
        let mut vport = self.vport;
        if selected.mtu() {
            vport.set_mtu(valid_mtu(wanted.mtu())?);
        }
        if selected.promisc() {
            vport.set_promisc_uc(wanted.promisc_uc());
            vport.set_promisc_mc(wanted.promisc_mc());
            vport.set_promisc_all(wanted.promisc_all());
        }
        if selected.permanent_address() {
            vport.set_permanent_address(wanted.permanent_address());
        }
        if selected.roce_en() {
            require!(self.link == LinkType::Ethernet, BadParamErr, "RoCE needs an Ethernet port");
            vport.set_roce_en(wanted.roce_en());
        }
        if selected.addresses_list() {
            self.allowed[list_index(wanted.allowed_list_type())?] =
                command.list(ModifyNicVportContextIn::SIZE, wanted.allowed_list_size().into())?;
        }
        self.vport = vport;
        Ok(())
    }

    fn address_index(&self, index: u16, vhca_port_num: u8) -> Outcome<usize> {
        require!(self.link == LinkType::Ethernet, BadOpErr, "RoCE needs an Ethernet port");
        require!(vhca_port_num == 0, BadParamErr, "vhca_port_num is set without num_vhca_ports");
        require!(usize::from(index) < ROCE_ADDRESSES, BadParamErr, "there is no entry {index}");
        Ok(index.into())
    }

    pub(crate) fn set_roce_address(&mut self, command: &Command<'_>) -> Outcome {
        let input: SetRoceAddressIn = command.input()?;
        let index = self.address_index(input.roce_address_index(), input.vhca_port_num())?;
        let given = input.roce_address();
        let gid = Gid(given.source_l3_address());
        let entry = (gid != Gid::default()).then(|| RoceAddress {
            gid,
            mac: join_mac(given.source_mac_47_32(), given.source_mac_31_0()),
            vlan: given.vlan_valid().then_some(given.vlan_id()),
        });
        if let Some(RoceAddress { mac, .. }) = entry {
            require!(given.roce_version() == ROCE_V2, BadParamErr, "only RoCEv2 is offered");
            let agrees = given.roce_l3_type() == u8::from(gid.to_ip().is_ipv6());
            require!(agrees, BadParamErr, "the L3 type is not that of {gid}");
            let usable = mac != MacAddr::default() && !mac.is_multicast();
            require!(usable, BadParamErr, "{mac} cannot be a source address");
        }
        self.addresses.resize(self.addresses.len().max(index + 1), None);
        self.addresses[index] = entry;
        Ok(())
    }

    pub(crate) fn query_roce_address(&self, command: &mut Command<'_>) -> Outcome {
        let input: QueryRoceAddressIn = command.input()?;
        let index = self.address_index(input.roce_address_index(), input.vhca_port_num())?;
        let entry = self.addresses.get(index).copied().flatten();
        let address = entry.map_or(RoceAddrLayout::ZERO, |RoceAddress { gid, mac, vlan }| {
            let (high, low) = split_mac(mac.0);
            RoceAddrLayout::ZERO
                .with_source_l3_address(gid.0)
                .with_source_mac_47_32(high)
                .with_source_mac_31_0(low)
                .with_vlan_valid(vlan.is_some())
                .with_vlan_id(vlan.unwrap_or(0))
                .with_roce_l3_type(gid.to_ip().is_ipv6().into())
                .with_roce_version(ROCE_V2)
        });
        command.reply(QueryRoceAddressOut::ZERO.with_roce_address(address))
    }

    /// Reads a register, after writing it if `write`.
    pub(crate) fn access(
        &mut self,
        context: &mut Context,
        command: &mut Command<'_>,
        register: Register,
        write: bool,
    ) -> Outcome {
        let of_function = matches!(register, Register::HostEndianness | Register::NodeDesc);
        let write = write && (self.owns_port || of_function);
        match (register, self.link) {
            (Register::HostEndianness, _) => {
                if write {
                    self.big_endian_host =
                        command.input_at::<RegisterHostEndianness>(REGISTER_DATA)?.he();
                }
                let now = RegisterHostEndianness::ZERO.with_he(self.big_endian_host);
                command.reply_at(REGISTER_DATA, now.bytes())
            }
            (Register::NodeDesc, _) => {
                if write {
                    let text = command.bytes(REGISTER_DATA, self.description.len())?;
                    self.description.copy_from_slice(text);
                }
                command.reply_at(REGISTER_DATA, &self.description)
            }
            (Register::Paos, _) => self.access_state(context, command, write),
            (Register::Pmtu, LinkType::Ethernet) => self.access_mtu(command, write),
            (Register::Ptys, LinkType::Ethernet) => access_speed(context, command, write),
            _ => Err(Refusal::misuse(
                Status::BadParamErr,
                format_args!("register {} is not supported", register.name()),
            )),
        }
    }

    fn access_state(
        &mut self,
        context: &mut Context,
        command: &mut Command<'_>,
        write: bool,
    ) -> Outcome {
        let wanted: PaosReg = command.input_at(REGISTER_DATA)?;
        own_port(wanted.local_port())?;
        // Without `ase` a card reports success and changes nothing.
        if write && wanted.ase() {
            let state = wanted.admin_status();
            require!(state == UP || state == DOWN, BadParamErr, "a port has no state {state}");
            self.enabled = state == UP;
            context.enable_port(self.enabled);
        }
        let status = |up| if up { UP } else { DOWN };
        let now = PaosReg::ZERO
            .with_local_port(1)
            .with_admin_status(status(self.enabled))
            .with_oper_status(status(self.enabled && context.link_up()));
        command.reply_at(REGISTER_DATA, now.bytes())
    }

    fn access_mtu(&mut self, command: &mut Command<'_>, write: bool) -> Outcome {
        let wanted: PmtuReg = command.input_at(REGISTER_DATA)?;
        own_port(wanted.local_port())?;
        if write {
            self.mtu = valid_mtu(wanted.admin_mtu())?;
        }
        let now = wanted.with_max_mtu(MAX_MTU).with_admin_mtu(self.mtu).with_oper_mtu(self.mtu);
        command.reply_at(REGISTER_DATA, now.bytes())
    }
}

impl ConnectX5 {
    /// An entry of the partition table. An Ethernet port has only the default partition.
    pub(crate) fn pkey(&self, index: u16) -> Outcome<Pkey> {
        self.find_pkey(index)
            .ok_or_else(|| Refusal::bad_parameter(format_args!("there is no P_Key {index}")))
    }

    fn find_pkey(&self, index: u16) -> Option<Pkey> {
        match self.config.link {
            LinkType::Ethernet => (index == 0).then_some(Pkey::DEFAULT),
            LinkType::InfiniBand => self.infiniband.pkey(index),
        }
    }

    pub(crate) fn query_pkey(&self, command: &mut Command<'_>) -> Outcome {
        let pkeys = match command.input::<QueryHcaVportPkeyIn>()?.pkey_index() {
            u16::MAX => (0..).map_while(|index| self.find_pkey(index)).collect(),
            index => vec![self.pkey(index)?],
        };
        let entries: Vec<u8> =
            pkeys.iter().flat_map(|pkey| PkeyEntry::ZERO.with_pkey(pkey.0).0).collect();
        command.reply_at(QueryHcaVportPkeyIn::SIZE, &entries)
    }
}

/// The link has one speed, which a driver may confirm but not change.
fn access_speed(context: &Context, command: &mut Command<'_>, write: bool) -> Outcome {
    let wanted: PtysReg = command.input_at(REGISTER_DATA)?;
    own_port(wanted.local_port())?;
    require!(wanted.proto_mask() == ETHERNET_PROTOCOLS, BadParamErr, "the port is Ethernet");
    require!(!write || wanted.eth_proto_admin() == SPEED_100G_CR4, BadParamErr, "no such speed");
    let in_use = if context.link_up() { SPEED_100G_CR4 } else { 0 };
    let now = PtysReg::ZERO
        .with_local_port(1)
        .with_proto_mask(ETHERNET_PROTOCOLS)
        .with_eth_proto_capability(SPEED_100G_CR4)
        .with_eth_proto_admin(SPEED_100G_CR4)
        .with_eth_proto_oper(in_use)
        .with_eth_proto_lp_advertise(in_use);
    command.reply_at(REGISTER_DATA, now.bytes())
}

fn valid_mtu(mtu: u16) -> Outcome<u16> {
    require!((64..=MAX_MTU).contains(&mtu), BadParamErr, "an MTU cannot be {mtu}");
    Ok(mtu)
}

fn list_index(kind: u8) -> Outcome<usize> {
    require!(kind < 3, BadParamErr, "there is no list of type {kind}");
    Ok(kind.into())
}
