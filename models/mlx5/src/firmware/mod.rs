//! The commands: which may run when, and who carries each out.

#[macro_use]
mod command;
mod capabilities;
mod mailbox;
mod pages;
pub(crate) mod queue;

use hcakit_layouts::Layout;
use hcakit_layouts::mlx5::{
    AccessRegisterIn, DisableHcaIn, EnableHcaIn, InitHcaIn, NopIn, Opcode, QueryAdapterIn,
    QueryAdapterOut, QueryAdapterParamBlock, QueryIssiIn, QueryIssiOut, Register,
    SetDriverVersionIn, SetIssiIn, Status, TeardownHcaIn,
};
use hcakit_model_core::{Context, LinkType};

pub(crate) use self::capabilities::Capabilities;
pub(crate) use self::command::{Command, Outcome, Refusal};
pub(crate) use self::pages::Pages;
use crate::objects::Objects;
use crate::qp::QueuePairs;
use crate::{BOARD_ID, ConnectX5, ethernet, infiniband};

/// How far a driver has brought the function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Disabled,
    /// After `ENABLE_HCA`, and again after `TEARDOWN_HCA`.
    Enabled,
    /// After `INIT_HCA`.
    Running,
}

impl ConnectX5 {
    fn execute(&mut self, context: &mut Context, command: &mut Command<'_>) -> Outcome {
        self.admit(command.opcode)?;
        let by_link = match self.config.link {
            LinkType::Ethernet => ethernet::execute(self, context, command),
            LinkType::InfiniBand => infiniband::execute(self, context, command),
        };
        if let Some(outcome) = by_link {
            return outcome;
        }
        let (objects, port) = (&mut self.objects, &mut self.port);
        let takes_op_mod = matches!(
            command.opcode,
            Opcode::QueryPages
                | Opcode::ManagePages
                | Opcode::QueryHcaCap
                | Opcode::SetHcaCap
                | Opcode::AccessReg
                | Opcode::QueryVportState
        );
        let op_mod = command.op_mod();
        require!(takes_op_mod || op_mod == 0, BadOpErr, "op_mod {op_mod} is not supported");
        match command.opcode {
            Opcode::Nop => command.input::<NopIn>().map(drop),
            Opcode::EnableHca => self.enable(command),
            Opcode::DisableHca => self.disable(command),
            Opcode::QueryIssi => self.query_issi(command),
            Opcode::SetIssi => self.set_issi(command),
            Opcode::QueryPages => self.query_pages(command),
            Opcode::ManagePages => self.manage_pages(context, command),
            Opcode::QueryHcaCap => self.capabilities.query(command),
            Opcode::SetHcaCap => self.capabilities.set(command),
            Opcode::InitHca => self.init(context, command),
            Opcode::TeardownHca => self.teardown(context, command),
            Opcode::QueryAdapter => query_adapter(command),
            Opcode::SetDriverVersion => note_driver_version(command),
            Opcode::AccessReg => self.access_register(context, command),

            Opcode::QueryVportState => port.query_state(context, command),
            Opcode::QueryNicVportContext => port.query_vport(command),
            Opcode::ModifyNicVportContext => port.modify_vport(command),
            Opcode::QueryHcaVportPkey => self.query_pkey(command),
            Opcode::SetRoceAddress => port.set_roce_address(command),
            Opcode::QueryRoceAddress => port.query_roce_address(command),

            Opcode::AllocUar => objects.uars.allocate(command),
            Opcode::DeallocUar => objects.uars.free(command),
            Opcode::AllocPd => objects.allocate_pd(command),
            Opcode::DeallocPd => objects.free_pd(command),
            Opcode::AllocQCounter => objects.allocate_counters(command),
            Opcode::DeallocQCounter => objects.free_counters(command),
            Opcode::QueryQCounter => objects.query_counters(command),
            Opcode::CreateEq => objects.create_eq(context, command),
            Opcode::DestroyEq => objects.destroy_eq(command),
            Opcode::QueryEq => objects.query_eq(command),
            Opcode::CreateCq => objects.create_cq(context, command),
            Opcode::DestroyCq => objects.destroy_cq(command),
            Opcode::QueryCq => objects.query_cq(command),
            Opcode::ModifyCq => objects.modify_cq(command),
            Opcode::CreateMkey => objects.create_key(command),
            Opcode::DestroyMkey => objects.destroy_key(command),
            Opcode::QueryMkey => objects.query_key(command),
            Opcode::CreateRmp => objects.create_srq(command),
            Opcode::DestroyRmp => objects.destroy_srq(command),
            Opcode::QueryRmp => objects.query_srq(context, command),
            Opcode::ModifyRmp => objects.modify_srq(command),

            Opcode::CreateQp => self.create_qp(command),
            Opcode::DestroyQp => self.destroy_qp(command),
            Opcode::QueryQp => self.query_qp(command),
            Opcode::Rst2InitQp
            | Opcode::Init2InitQp
            | Opcode::Init2RtrQp
            | Opcode::Rtr2RtsQp
            | Opcode::Rts2RtsQp
            | Opcode::Sqerr2RtsQp => self.advance_qp(context, command),
            Opcode::ToErrQp | Opcode::ToRstQp => self.stop_qp(context, command),
            Opcode::AttachToMcg | Opcode::DetachFromMcg => self.change_membership(command),

            _ => Err(Refusal::misuse(Status::BadOpErr, "the command is not supported")),
        }
    }

    /// Refuses a command that comes too early or too late.
    fn admit(&self, opcode: Opcode) -> Outcome {
        use Opcode::*;
        let (phases, needs_boot_pages) = match opcode {
            Nop => (Phase::Disabled..=Phase::Running, false),
            EnableHca => (Phase::Disabled..=Phase::Disabled, false),
            DisableHca | SetIssi => (Phase::Enabled..=Phase::Enabled, false),
            QueryIssi | QueryPages | ManagePages => (Phase::Enabled..=Phase::Running, false),
            QueryHcaCap | QueryAdapter | AccessReg => (Phase::Enabled..=Phase::Running, true),
            SetHcaCap | InitHca => (Phase::Enabled..=Phase::Enabled, true),
            _ => (Phase::Running..=Phase::Running, true),
        };
        require!(phases.contains(&self.phase), BadSysStateErr, "the function is {:?}", self.phase);
        let booted = !needs_boot_pages || self.startup_deficit(false) == 0;
        require!(booted, BadSysStateErr, "firmware has not had its boot pages");
        Ok(())
    }

    fn enable(&mut self, command: &Command<'_>) -> Outcome {
        supported!(command.input::<EnableHcaIn>()? => opcode);
        self.phase = Phase::Enabled;
        Ok(())
    }

    fn disable(&mut self, command: &Command<'_>) -> Outcome {
        supported!(command.input::<DisableHcaIn>()? => opcode);
        let held = self.pages.held();
        require!(held == 0, BadSysStateErr, "{held} firmware pages have not been reclaimed");
        self.phase = Phase::Disabled;
        self.issi = 0;
        self.capabilities.restore_defaults();
        Ok(())
    }

    fn query_issi(&self, command: &mut Command<'_>) -> Outcome {
        command.input::<QueryIssiIn>()?;
        command
            .reply(QueryIssiOut::ZERO.with_current_issi(self.issi).with_supported_issi_dw0(1 << 1))
    }

    fn set_issi(&mut self, command: &Command<'_>) -> Outcome {
        let level = command.input::<SetIssiIn>()?.current_issi();
        require!(level == 1, BadParamErr, "interface level {level} is not supported");
        self.issi = level;
        Ok(())
    }

    fn init(&mut self, context: &mut Context, command: &Command<'_>) -> Outcome {
        // The owner's id at the end is optional, and without its capability it means nothing.
        command.input::<NopIn>()?;
        supported!(InitHcaIn::read(command.input) => opcode, sw_owner_id);
        require!(self.issi == 1, BadSysStateErr, "SET_ISSI has not chosen level 1");
        let missing = self.startup_deficit(true);
        require!(missing == 0, BadSysStateErr, "firmware lacks {missing} of its init pages");
        self.objects = Objects::new(&self.capabilities.current.general);
        self.qps = QueuePairs::new(self.capabilities.current.general.log_max_qp());
        self.phase = Phase::Running;
        self.port.raise(context);
        Ok(())
    }

    fn teardown(&mut self, context: &mut Context, command: &Command<'_>) -> Outcome {
        const GRACEFUL: u16 = 0;
        const PREPARE_FAST: u16 = 2;
        match command.input::<TeardownHcaIn>()?.profile() {
            GRACEFUL => self.stop_running(context),
            // The driver goes on to disable the interface, and that ends everything.
            PREPARE_FAST => {}
            other => require!(false, BadParamErr, "teardown profile {other} is not supported"),
        }
        Ok(())
    }

    /// Destroys whatever the driver has left, and lowers the port.
    pub(crate) fn stop_running(&mut self, context: &mut Context) {
        self.phase = Phase::Enabled;
        self.pages.forget_requests();
        self.objects = Objects::new(&self.capabilities.current.general);
        self.qps = QueuePairs::new(0);
        self.port = crate::port::Port::new(&self.config, context.mac(), context.guid());
        self.ethernet = ethernet::Ethernet::default();
        self.infiniband = infiniband::Infiniband::new(context.guid());
        context.enable_port(false);
    }

    fn access_register(&mut self, context: &mut Context, command: &mut Command<'_>) -> Outcome {
        let input: AccessRegisterIn = command.input()?;
        supported!(input => opcode, op_mod, register_id);
        require!(input.op_mod() <= 1, BadParamErr, "op_mod is neither write nor read");
        let (id, write) = (input.register_id(), input.op_mod() == 0);
        let Some(register) = Register::from_code(id) else {
            return Err(Refusal::misuse(Status::BadParamErr, format_args!("no register {id:#x}")));
        };
        let ready = self.phase == Phase::Running || register == Register::HostEndianness;
        require!(ready, BadSysStateErr, "{} was accessed before INIT_HCA", register.name());
        let by_link = match self.config.link {
            LinkType::Ethernet => ethernet::access(self, context, command, register, write),
            LinkType::InfiniBand => infiniband::access(self, context, command, register, write),
        };
        by_link.unwrap_or_else(|| self.port.access(context, command, register, write))
    }
}

fn query_adapter(command: &mut Command<'_>) -> Outcome {
    command.input::<QueryAdapterIn>()?;
    let mut psid = [0; 16];
    psid[..BOARD_ID.len()].copy_from_slice(BOARD_ID.as_bytes());
    let block = QueryAdapterParamBlock::ZERO
        .with_ieee_vendor_id(crate::model::VENDOR_OUI)
        .with_vsd_vendor_id(crate::model::VENDOR)
        .with_vsd_contd_psid(psid);
    command.reply(QueryAdapterOut::ZERO.with_query_adapter_struct(block))
}

fn note_driver_version(command: &Command<'_>) -> Outcome {
    let version = command.input::<SetDriverVersionIn>()?.driver_version();
    let version = String::from_utf8_lossy(&version);
    tracing::debug!("the driver is {:?}", version.trim_end_matches('\0'));
    Ok(())
}
