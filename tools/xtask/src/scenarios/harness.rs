//! The lab judges itself: a scenario that cannot fail proves nothing.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::lab::{Guest, Lab};

pub fn run(lab: &Lab) -> Result<()> {
    let guest = |role: &str| lab.guest("harness.sh").named(role).env("ROLE", role);
    let wire = lab.socket("wire");
    let server = guest("server").listening_nic(&wire).start()?;
    guest("client").nic(&wire).run()?;
    server.wait()?;

    must_fail(guest("failure"), "status 1")?;
    must_fail(guest("warning"), "the kernel warned")?;
    if lab.full() {
        must_fail(guest("hang").timeout(Duration::from_secs(15)), "timed out")?;
    }
    ensure!(lab.tshark(["-G", "protocols"])?.contains("InfiniBand"), "tshark lacks InfiniBand");
    Ok(())
}

fn must_fail(guest: Guest<'_>, cause: &str) -> Result<()> {
    match guest.run() {
        Err(error) if error.to_string().contains(cause) => Ok(()),
        other => bail!("a guest should have failed with {cause:?}, but gave {other:?}"),
    }
}
