//! A Linux guest in QEMU, under software emulation. Its only network is UNIX sockets.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Lab, Process};

/// Numbers NICs across guests, so that their addresses differ on one wire.
static NICS: AtomicU16 = AtomicU16::new(1);

/// A guest that has yet to boot.
#[derive(Debug)]
#[must_use]
pub struct Guest<'a> {
    lab: &'a Lab,
    script: String,
    label: String,
    environment: String,
    cpus: u32,
    memory: String,
    timeout: Duration,
    kernel_arguments: String,
    iommu: Option<String>,
    adapters: u32,
    devices: Vec<OsString>,
    tolerated: Vec<String>,
}

/// A path inside one of QEMU's comma-separated options.
fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

impl<'a> Guest<'a> {
    pub(super) fn new(lab: &'a Lab, script: &str) -> Self {
        let guest = Self {
            lab,
            script: script.to_owned(),
            label: "guest".to_owned(),
            environment: String::new(),
            cpus: 1,
            memory: "1G".to_owned(),
            timeout: Duration::from_secs(if lab.full() { 1200 } else { 300 }),
            kernel_arguments: "console=ttyS0 loglevel=5 log_buf_len=4M panic=-1 mitigations=off"
                .to_owned(),
            iommu: None,
            adapters: 0,
            devices: Vec::new(),
            tolerated: Vec::new(),
        };
        guest.env("FULL", if lab.full() { "1" } else { "0" })
    }

    /// Logs its console to `LABEL.log`, not `guest.log`.
    pub fn named(self, label: &str) -> Self {
        Self { label: label.to_owned(), ..self }
    }

    /// Sets a variable for its script.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment += &format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
        self
    }

    /// Sets its processors. The default is 1.
    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    /// Sets its memory, as QEMU writes it. The default is `1G`.
    pub fn memory(self, size: &str) -> Self {
        Self { memory: size.to_owned(), ..self }
    }

    /// Sets its time limit. The default is 5 minutes, or 20 under `--full`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Adds to its kernel's command line.
    pub fn kernel_arguments(mut self, arguments: &str) -> Self {
        self.kernel_arguments += &format!(" {arguments}");
        self
    }

    /// Gives it an Intel IOMMU with interrupt remapping.
    pub fn iommu(self) -> Self {
        self.iommu_with("intremap=on")
    }

    /// Gives it an Intel IOMMU with these properties, such as `intremap=on,aw-bits=39`.
    pub fn iommu_with(self, properties: &str) -> Self {
        // Caching mode is how a vfio-user server learns of mappings.
        let iommu = Some(format!("intel-iommu,caching-mode=on,{properties}"));
        Self { iommu, ..self }.kernel_arguments("intel_iommu=on")
    }

    /// Plugs in a vfio-user device. The first is `0000:01:00.0`, the second `0000:02:00.0`.
    pub fn adapter(mut self, socket: impl AsRef<Path>) -> Self {
        self.adapters += 1;
        let (slot, port) = (self.adapters, format!("port{}", self.adapters));
        self.qemu(["-device", &format!("pcie-root-port,id={port},chassis={slot}")])
            .adapter_on(&port, 0, socket)
    }

    /// Plugs a vfio-user device into a bus that [`qemu`](Self::qemu) has added.
    pub fn adapter_on(self, bus: &str, slot: u8, socket: impl AsRef<Path>) -> Self {
        // Only the JSON form can name a socket.
        let socket = json!({ "type": "unix", "path": socket.as_ref().to_string_lossy() });
        let slot = format!("{slot:x}");
        let device =
            json!({ "driver": "vfio-user-pci", "bus": bus, "addr": slot, "socket": socket });
        self.qemu(["-device", &device.to_string()])
    }

    /// Adds a virtio NIC that connects to a socket, such as an emulator's wire.
    pub fn nic(self, socket: impl AsRef<Path>) -> Self {
        self.stream_nic(socket.as_ref(), "server=off,reconnect-ms=200")
    }

    /// Adds a virtio NIC that listens on a socket.
    pub fn listening_nic(self, socket: impl AsRef<Path>) -> Self {
        self.stream_nic(socket.as_ref(), "server=on")
    }

    fn stream_nic(self, socket: &Path, mode: &str) -> Self {
        let number = NICS.fetch_add(1, Ordering::Relaxed);
        let (path, [high, low]) = (escaped(socket), number.to_be_bytes());
        let mac = format!("52:54:00:00:{high:02x}:{low:02x}");
        self.qemu([
            "-netdev",
            &format!("stream,id=net{number},{mode},addr.type=unix,addr.path={path}"),
            "-device",
            &format!("virtio-net-pci,netdev=net{number},mac={mac},romfile="),
        ])
    }

    /// Adds arguments for QEMU.
    pub fn qemu(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.devices.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Lets the kernel print warnings that contain `text`. Any other fails the guest.
    pub fn tolerate(mut self, text: &str) -> Self {
        self.tolerated.push(text.to_owned());
        self
    }

    /// Boots it, waits for its script to succeed, and returns what its console showed.
    pub fn run(self) -> Result<String> {
        self.start()?.wait()
    }

    /// Boots it in the background.
    pub fn start(self) -> Result<RunningGuest> {
        let scenarios = crate::workspace().join("tools/xtask/scenarios");
        ensure!(scenarios.join(&self.script).is_file(), "there is no scenarios/{}", self.script);
        let log = self.lab.unused(&self.label, "log");
        let job = log.with_extension("");
        fs::create_dir(&job)?;
        fs::write(job.join("run"), include_str!("../../lab/run"))?;
        fs::write(job.join("script"), &self.script)?;
        fs::write(job.join("environment"), &self.environment)?;

        let mut qemu = self.machine();
        for (tag, folder, read_only) in [
            ("root", &*self.lab.image().root(), "on"),
            ("programs", self.lab.programs()?, "on"),
            ("scenarios", &scenarios, "on"),
            ("share", &self.lab.share(), "off"),
            ("job", &job, "off"),
        ] {
            let options = format!("security_model=none,multidevs=remap,readonly={read_only}");
            qemu.arg("-virtfs")
                .arg(format!("local,mount_tag={tag},{options},path={}", escaped(folder)));
        }
        let qemu = Process::start(log, &qemu, self.timeout)?;
        Ok(RunningGuest { qemu, job, tolerated: self.tolerated })
    }

    fn machine(&self) -> Command {
        let (image, memory) = (self.lab.image(), &self.memory);
        let mut qemu = image.command("usr/bin/qemu-system-x86_64");
        qemu.env("QEMU_MODULE_DIR", image.libraries().join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(image.root().join(firmware));
        }
        qemu.args(["-nodefaults", "-no-user-config", "-nic", "none", "-display", "none"]);
        qemu.args(["-serial", "stdio", "-no-reboot", "-accel", "tcg", "-cpu", "max"]);
        qemu.args(["-smp", &self.cpus.to_string(), "-m", memory]);
        // Memory is shared, so that a vfio-user server can map it.
        qemu.args(["-machine", "q35,memory-backend=ram", "-object"]);
        qemu.arg(format!("memory-backend-memfd,id=ram,size={memory},share=on"));
        qemu.arg("-kernel").arg(image.kernel()).arg("-initrd").arg(image.initrd());
        qemu.args(["-append", &self.kernel_arguments]);
        // QEMU wants the IOMMU before every other device.
        qemu.args(self.iommu.iter().flat_map(|iommu| ["-device", iommu])).args(&self.devices);
        qemu
    }
}

/// A guest that is running its script. Dropping it ends it.
#[derive(Debug)]
#[must_use]
pub struct RunningGuest {
    qemu: Process,
    job: PathBuf,
    tolerated: Vec<String>,
}

impl RunningGuest {
    /// Waits for its script to succeed with no kernel warning, and returns what its console showed.
    pub fn wait(mut self) -> Result<String> {
        let console = self.qemu.wait()?;
        let Ok(status) = fs::read_to_string(self.job.join("status")) else {
            return Err(self.qemu.failure("died before its script ended"));
        };
        if status.trim() != "0" {
            return Err(self
                .qemu
                .failure(&format!("its script ended with status {}", status.trim())));
        }
        let dmesg = fs::read(self.job.join("dmesg"))?;
        match warnings(&String::from_utf8_lossy(&dmesg), &self.tolerated).as_slice() {
            [] => Ok(console),
            all @ [first, ..] => Err(self
                .qemu
                .failure(&format!("the kernel warned on {} lines, first {first}", all.len()))),
        }
    }
}

/// The lines of `dmesg --decode` at the level of a warning or worse.
fn warnings<'a>(dmesg: &'a str, tolerated: &[String]) -> Vec<&'a str> {
    // A guest under software emulation loses time whenever the host is busy.
    const SLOW_HOST: [&str; 3] = ["hrtimer: interrupt took", "clocksource", "TSC"];
    // Linux says these whenever it resets a function that is bound to vfio-pci.
    const RESET: [&str; 2] = [".0: resetting", ".0: reset done"];
    let tolerated = || tolerated.iter().map(String::as_str).chain(SLOW_HOST).chain(RESET);
    let is_warning = |line: &&str| {
        let level = line.split(':').nth(1).map(str::trim);
        matches!(level, Some("warn" | "err" | "crit" | "alert" | "emerg"))
    };
    dmesg
        .lines()
        .filter(is_warning)
        .filter(|line| !tolerated().any(|text| line.contains(text)))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_untolerated_warnings_count() {
        let dmesg = "kern  :info  : [1.0] a: err : fine\nkern  :warn  : [2.0] known\nkern  :err   : [3.0] new";
        assert_eq!(super::warnings(dmesg, &["known".to_owned()]), ["kern  :err   : [3.0] new"]);
    }
}
