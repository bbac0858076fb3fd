//! The server, with the protocol's own client. The lab runs it with QEMU.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use hcakit_hal::config::PciId;
use hcakit_hal::{EventFd, Iova};
use hcakit_model_core::{
    Adapter, Context, Deadline, Error, Fabric, LinkOptions, LinkType, Model, Msix, PciDescription,
};
use hcakit_model_server::Server;
use tempfile::TempDir;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX as MSIX,
};
use vfio_user::Client;

/// Writes a greeting to each address that is stored in it, and reads as the number of greetings.
#[derive(Default)]
struct Greeter(u8);

impl Model for Greeter {
    fn pci(&self) -> PciDescription {
        let id = PciId { vendor: 0x1234, device: 0x5678 };
        let msix = Msix { vectors: 2, bar: 0, table: 0x2000, pending: 0x3000 };
        PciDescription {
            id,
            subsystem: id,
            class: 0,
            revision: 0,
            bar_sizes: vec![1 << 16],
            msix,
            vendor_capability: false,
        }
    }

    fn link_type(&self) -> LinkType {
        LinkType::Ethernet
    }

    fn reset(&mut self, _: &mut Context) {
        self.0 = 0;
    }

    fn read_bar(&mut self, _: &mut Context, _: u8, _: u64, data: &mut [u8]) {
        data.fill(self.0);
    }

    fn write_bar(&mut self, context: &mut Context, _: u8, _: u64, data: &[u8]) {
        if context.write(Iova(u64::from_le_bytes(data.try_into().unwrap())), b"hello").is_ok() {
            self.0 += 1;
            context.interrupt(1);
        }
    }

    fn receive(&mut self, _: &mut Context, _: &[u8]) {}

    fn step(&mut self, _: &mut Context) -> Deadline {
        None
    }

    fn link_changed(&mut self, _: &mut Context) {}

    fn firmware_pages(&self) -> usize {
        0
    }
}

fn adapter() -> Adapter {
    Fabric::threaded().unwrap().plug(Greeter::default(), LinkOptions::default()).unwrap()
}

fn serve() -> (Server, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("0.sock");
    (Server::start(adapter(), &path).unwrap(), path, folder)
}

fn connect(path: &std::path::Path) -> Client {
    let mut client = Client::new(path).unwrap();
    client.region_write(CONFIG, 4, &[6]).unwrap();
    client
}

fn greet(client: &mut Client, address: u64) -> u8 {
    client.region_write(0, 0, &address.to_le_bytes()).unwrap();
    let mut count = [0];
    client.region_read(0, 0, &mut count).unwrap();
    count[0]
}

#[test]
fn each_client_gets_a_fresh_adapter_with_dma_and_interrupts() {
    let (server, path, _folder) = serve();
    for _ in 0..2 {
        let mut client = connect(&path);
        assert_eq!([0, 1].map(|bar| client.region(bar).unwrap().size), [1 << 16, 0]);
        assert_eq!(server.adapter().mappings(), 0);
        let (memory, event) = (tempfile::tempfile().unwrap(), EventFd::new(0).unwrap());
        memory.set_len(0x4000).unwrap();
        client.dma_map(0x1000, 0x10_0000, 0x3000, memory.as_raw_fd()).unwrap();
        let flags = VFIO_IRQ_SET_ACTION_TRIGGER | VFIO_IRQ_SET_DATA_EVENTFD;
        client.set_irqs(MSIX, flags, 1, 1, &[event.as_raw_fd()]).unwrap();

        assert_eq!((greet(&mut client, 0x10_1008), event.read().unwrap()), (1, 1));
        let mut greeting = [0; 5];
        memory.read_exact_at(&mut greeting, 0x2008).unwrap();
        assert_eq!(&greeting, b"hello");

        client.dma_unmap(0x10_1000, 0x1000).unwrap();
        assert_eq!([0x10_1008, 0x10_2008].map(|address| greet(&mut client, address)), [1, 2]);
    }
    assert_eq!(server.stop().violation_count, 2);
}

#[test]
fn memory_beyond_its_file_is_not_mapped() {
    let (server, path, _folder) = serve();
    let (mut client, memory) = (connect(&path), tempfile::tempfile().unwrap());
    memory.set_len(0x1000).unwrap();
    // This client does not look at the reply's status.
    let _ = client.dma_map(0, 0, 0x2000, memory.as_raw_fd());
    assert_eq!((greet(&mut client, 0x1000), server.adapter().mappings()), (0, 0));
}

#[test]
fn a_malformed_client_ends_only_itself() {
    let (_server, path, _folder) = serve();
    let mut stream = UnixStream::connect(&path).unwrap();
    // A version request whose text lacks its terminator.
    stream.write_all(b"\0\0\x01\0\x15\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0x").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(connect(&path).get_irq_info(MSIX).unwrap().count, 2);
}

#[test]
fn stopping_pulls_the_adapter_from_its_client_and_frees_the_path() {
    let (server, path, _folder) = serve();
    let (mut client, first) = (connect(&path), server.adapter().clone());
    assert!(matches!(Server::start(adapter(), &path), Err(Error::SocketInUse(_))));
    assert!(matches!(first.open("greeter"), Err(Error::AlreadyOpen)));
    assert!(server.stop().is_clean());
    assert_eq!((greet(&mut client, 0), path.exists()), (0xff, false));
    let _again = Server::start(first, &path).unwrap();
    assert_eq!(connect(&path).region(CONFIG).unwrap().size, 4096);
}
