//! The thread that does an adapter's background work.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use hcakit_verbs::driver::Signal;
use rustix::thread::{CpuSet, sched_setaffinity};
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use crate::{Error, Result, Service};

const STOP: u64 = 1;

/// Keeps the calling thread on one CPU.
pub fn pin_thread(cpu: usize) -> Result<()> {
    Error::check("the CPU", cpu as u64, 0, CpuSet::MAX_CPU as u64 - 1)?;
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set)
        .map_err(|cause| os(&format!("run on CPU {cpu}, which may be offline or not ours"), cause))
}

fn os(action: &str, cause: impl Into<io::Error>) -> Error {
    hcakit_hal::Error::os(action, cause).into()
}

/// Dropping it ends the thread.
pub(crate) struct ServiceThread {
    stop: Signal,
    thread: Option<JoinHandle<()>>,
}

impl ServiceThread {
    pub fn start(service: Arc<dyn Service>, cpu: Option<usize>) -> Result<Self> {
        let stop = Signal::new()?;
        let watch = || {
            let epoll = Epoll::new()?;
            let work = service.descriptors().into_iter().map(|fd| (fd, 0));
            for (fd, token) in work.chain([(stop.as_fd().as_raw_fd(), STOP)]) {
                epoll.ctl(ControlOperation::Add, fd, EpollEvent::new(EventSet::IN, token))?;
            }
            io::Result::Ok(epoll)
        };
        let epoll = watch().map_err(|cause| os("watch the adapter's interrupts", cause))?;
        let (started, outcome) = mpsc::channel();
        let thread = thread::Builder::new().name("hcakit-service".into()).spawn(move || {
            if started.send(cpu.map_or(Ok(()), pin_thread)).is_ok() {
                serve(&*service, &epoll);
            }
        });
        let thread = Some(thread.map_err(|cause| os("start the adapter's thread", cause))?);
        let running = Self { stop, thread };
        outcome.recv().unwrap_or(Ok(())).map(|()| running)
    }
}

fn serve(service: &dyn Service, epoll: &Epoll) {
    let mut ready = [EpollEvent::default(); 4];
    loop {
        let sleep = i32::try_from(service.run().as_nanos().div_ceil(1_000_000)).unwrap_or(-1);
        match epoll.wait(sleep, &mut ready) {
            Ok(count) if ready[..count].iter().any(|event| event.data() == STOP) => return,
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                return service.fail(format!("its thread cannot wait: {error}"));
            }
            _ => {}
        }
    }
}

impl Drop for ServiceThread {
    fn drop(&mut self) {
        self.stop.raise();
        // A panic there has been printed, and teardown must go on regardless.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
