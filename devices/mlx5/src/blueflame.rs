//! Finding out whether a 64-byte store reaches the adapter whole.
//!
//! The probe's requests are silent in the ring and signalled in the copy that is pushed. A copy that
//! arrives in pieces acts as a plain doorbell, so only one that arrives whole completes.

use std::sync::Arc;
use std::time::Duration;

use hcakit_hal::WideStore;
use hcakit_verbs::{Adapter, Completion, Error, Push, QpOptions, Result};

use crate::Mlx5;

/// A busy adapter may fetch a request from the ring even though it was pushed, so try several.
const TRIES: u64 = 32;
const TIMEOUT: Duration = Duration::from_secs(1);

/// How queues push their requests.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    pub store: WideStore,
    pub probing: bool,
}

/// Turns BlueFlame on if it works. Nothing else may hold the adapter yet.
pub(crate) fn enable(mut adapter: Mlx5) -> Result<Mlx5> {
    let has_register = adapter.0.caps.general.bf() && adapter.0.uars.register_bytes >= 128;
    let (mode, push) = match WideStore::detect() {
        _ if !has_register => (None, Push::NoRegister),
        None => (None, Push::NoInstruction),
        Some(store) => {
            set(&mut adapter, Some(Mode { store, probing: true }), Push::ArrivedInPieces)?;
            let push = if store.is_movdir64b() { Push::Movdir64b } else { Push::Avx512 };
            match arrives_whole(&adapter)? {
                true => (Some(Mode { store, probing: false }), push),
                false => (None, Push::ArrivedInPieces),
            }
        }
    };
    set(&mut adapter, mode, push).map(|()| adapter)
}

fn set(adapter: &mut Mlx5, mode: Option<Mode>, push: Push) -> Result<()> {
    let hca = Arc::get_mut(&mut adapter.0)
        .ok_or_else(|| Error::Failed("the BlueFlame probe could not be cleaned up".into()))?;
    (hca.blueflame, hca.info.push) = (mode, push);
    Ok(())
}

fn arrives_whole(mlx5: &Mlx5) -> Result<bool> {
    let adapter = Adapter::new(mlx5.clone());
    let mut cq = adapter.completion_queue(1023)?;
    let options = QpOptions { receive_depth: 0, ..QpOptions::default() };
    let mut qp = adapter.domain()?.datagram_pair(cq.handle(), cq.handle(), &options)?;
    for tag in 0..TRIES {
        qp.send.nothing(hcakit_verbs::Request::silent(tag).signal_if(tag == TRIES - 1))?;
    }

    let (mut whole, mut last, mut failure) = (false, false, None);
    let finished = mlx5.0.firmware.wait(TIMEOUT, |_| {
        cq.poll_each(u32::MAX, |completion| match completion {
            Completion::Sent(sent, _) if sent.tag == TRIES - 1 => last = true,
            Completion::Failed(failed, _) => failure = Some(failed),
            _ => whole = true,
        });
        match failure.take() {
            Some(failure) => Err(Error::Failed(format!("in the BlueFlame probe, {failure}"))),
            None => Ok(last),
        }
    })?;
    let cure = "open the adapter without BlueFlame";
    finished.then_some(whole).ok_or(Error::Timeout {
        what: "the probe's end".into(),
        after: TIMEOUT,
        cure,
    })
}
