//! Serves hcakit's emulated adapters to QEMU over vfio-user.
//!
//! The client must share its memory by descriptor, which QEMU does for a `memory-backend-memfd`
//! with `share=on`.

mod backend;
mod shared;

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hcakit_model_core::{Adapter, Error, Host, Report, Result, SocketFile};
use parking_lot::Mutex;

use crate::backend::Backend;

/// How long to wait when the process cannot accept a client, as when it is out of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The adapter, until the server stops.
type Served = Arc<Mutex<Option<Host>>>;

/// Serves one adapter to one client at a time, and resets it when that client leaves.
///
/// Dropping it removes the socket and frees the adapter. To a client that is still there, the
/// adapter has been pulled out of its slot.
#[derive(Debug)]
pub struct Server {
    adapter: Adapter,
    served: Served,
    /// The listener, as the type that can be shut down.
    listener: UnixStream,
    _file: SocketFile,
}

impl Server {
    /// Listens at `path`, in place of a stale socket but never of a live one. The adapter's fabric
    /// should be a threaded one.
    pub fn start(adapter: Adapter, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |cause| Error::os(format!("serve an adapter at {path:?}"), cause);
        let served = Arc::new(Mutex::new(Some(Host::claim(&adapter)?.splitting_stores())));
        let (_file, listener) = SocketFile::bind(path)?;
        let listener = OwnedFd::from(listener);
        let protocol = vfio_user::Server::from_owned_fd(
            listener.try_clone().map_err(failed)?,
            true,
            backend::interrupts(adapter.pci()),
            backend::regions(adapter.pci()),
        );
        let thread = thread::Builder::new().name("hcakit-vfio-user".into());
        let for_thread = Arc::clone(&served);
        thread.spawn(move || serve(&protocol, &for_thread)).map_err(failed)?;
        Ok(Self { adapter, served, listener: listener.into(), _file })
    }

    /// The adapter.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Stops, and gives the verdict on all clients.
    pub fn stop(self) -> Report {
        let adapter = self.adapter.clone();
        drop(self);
        adapter.report()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.served.lock().take();
        // This wakes the thread if it waits for a client. If it has one, it ends with that client.
        let _ = self.listener.shutdown(Shutdown::Both);
    }
}

fn serve(protocol: &vfio_user::Server, served: &Served) {
    loop {
        let mut backend = Backend::new(served);
        // The protocol's parser panics on some malformed messages, which ends only that client.
        let outcome = catch_unwind(AssertUnwindSafe(|| protocol.run(&mut backend)));
        match served.lock().as_ref() {
            Some(host) => host.release(),
            None => return,
        }
        match outcome {
            Ok(Ok(())) => tracing::info!("a vfio-user client has left"),
            Ok(Err(vfio_user::Error::SocketAccept(_))) => thread::sleep(ACCEPT_RETRY),
            Ok(Err(cause)) => tracing::info!("a vfio-user client was lost: {cause}"),
            Err(_) => tracing::warn!("a vfio-user client sent a malformed message"),
        }
    }
}
