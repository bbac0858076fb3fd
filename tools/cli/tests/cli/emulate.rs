//! `hcakit emulate`.

use std::fs;

use hcakit::hal::PciId;
use rustix::process::Signal;

use crate::program::{emulator, run};

const CONFIG_SPACE: u32 = 7;

#[test]
fn it_serves_each_adapter_until_a_signal_and_removes_its_sockets() {
    for signal in [Signal::INT, Signal::TERM] {
        let (running, folder) = emulator("mlx5 emu:mlx5,vf=on");
        for (socket, device) in [("0.sock", 0x1017), ("1.sock", 0x1018)] {
            let mut client = vfio_user::Client::new(&folder.path().join(socket)).unwrap();
            let mut ids = [0; 4];
            client.region_read(CONFIG_SPACE, 0, &mut ids).unwrap();
            let id = |at: usize| u16::from_le_bytes([ids[at], ids[at + 1]]);
            assert_eq!(PciId { vendor: id(0), device: id(2) }, PciId { vendor: 0x15b3, device });
        }
        running.signal(signal);
        let report = running.wait().json(0);
        assert_eq!(report["emulated"], true);
        assert_eq!(report["adapters"][1]["violation_count"], 0);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

#[test]
fn a_violation_makes_it_exit_1() {
    let (running, folder) = emulator("mlx5");
    let mut client = vfio_user::Client::new(&folder.path().join("0.sock")).unwrap();
    // Memory decoding and bus mastering on, then a command's doorbell with no command queue.
    client.region_write(CONFIG_SPACE, 4, &[6, 0]).unwrap();
    client.region_write(0, 0x18, &1_u32.to_be_bytes()).unwrap();
    running.signal(Signal::TERM);
    assert!(running.wait().json(1)["adapters"][0]["violations"][0].is_string());
}

#[test]
fn it_leaves_another_emulators_sockets_alone() {
    let (_running, folder) = emulator("mlx5");
    let call = format!("emulate --dir {} mlx5", folder.path().display());
    run(&call).exits(1).complains("another program is serving");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
