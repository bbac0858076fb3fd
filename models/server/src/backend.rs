//! The protocol's requests, as calls on the adapter's host.

use std::fs::File;
use std::io::{self, ErrorKind};

use hcakit_hal::{DmaAccess, Iova};
use hcakit_model_core::{CONFIG_SIZE, Host, PciDescription};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::Served;
use crate::shared::{SharedFiles, event_from};

/// No region can be mapped: a model must see every store to a doorbell.
pub(crate) fn regions(pci: &PciDescription) -> Vec<ServerRegion> {
    let region = |index| {
        let size = if index == CONFIG { CONFIG_SIZE as u64 } else { pci.bar_size(index as u8) };
        let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
        let region_info = vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: if size == 0 { 0 } else { access },
            index,
            size,
            ..Default::default()
        };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

pub(crate) fn interrupts(pci: &PciDescription) -> Vec<IrqInfo> {
    let kind = |index| {
        let count = if index == MSIX { pci.msix.vectors.into() } else { 0 };
        IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
    };
    (0..VFIO_PCI_NUM_IRQS).map(kind).collect()
}

/// One client's session.
pub(crate) struct Backend<'a> {
    served: &'a Served,
    files: SharedFiles,
    warned_of_private_memory: bool,
}

impl<'a> Backend<'a> {
    pub(crate) fn new(served: &'a Served) -> Self {
        Self { served, files: SharedFiles::default(), warned_of_private_memory: false }
    }

    /// Succeeds even when the adapter has gone, as an error would reach the client without a cause.
    fn with_host(&self, call: impl FnOnce(&Host)) -> io::Result<()> {
        self.served.lock().as_ref().map(call);
        Ok(())
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        data.fill(0xff);
        self.with_host(|host| match (region, u16::try_from(offset)) {
            (CONFIG, Ok(offset)) => host.read_config(offset, data),
            _ => host.read_bar(region as u8, offset, data),
        })
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        self.with_host(|host| match (region, u16::try_from(offset)) {
            (CONFIG, Ok(offset)) => host.write_config(offset, data),
            _ => host.write_bar(region as u8, offset, data),
        })
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        /// A machine has ROMs and video memory that it does not share. RAM is larger.
        const LARGEST_ROM: u64 = 32 << 20;
        let Some(file) = file else {
            if size > LARGEST_ROM && !std::mem::replace(&mut self.warned_of_private_memory, true) {
                tracing::error!(
                    "the adapter cannot reach the guest's memory; give QEMU `-machine \
                     memory-backend=ram -object memory-backend-memfd,id=ram,size=SIZE,share=on`"
                );
            }
            return Ok(());
        };
        let writable = flags.contains(DmaMapFlags::WRITE);
        let access = if writable { DmaAccess::ReadWrite } else { DmaAccess::Read };
        let mapping = self.files.mapping(file, offset, Iova(address), size, access)?;
        match self.served.lock().as_ref().is_none_or(|host| host.map(mapping)) {
            true => Ok(()),
            false => Err(ErrorKind::AlreadyExists.into()),
        }
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if all { (0, u64::MAX) } else { (address, size) };
        self.with_host(|host| host.unmap(Iova(address), size))
    }

    fn reset(&mut self) -> io::Result<()> {
        self.with_host(Host::reset)
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != MSIX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        self.with_host(|host| {
            // No count disables every vector, and a vector without a descriptor is disabled too.
            let chosen =
                |vector: &u16| count == 0 || u32::from(*vector).wrapping_sub(start) < count;
            let mut events = files.into_iter().map(event_from);
            for vector in (0..host.adapter().pci().msix.vectors).filter(chosen) {
                host.set_vector(vector, events.next());
            }
        })
    }
}
