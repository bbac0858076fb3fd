//! Posting and polling allocate nothing, make no system call and run no locked instruction.
//!
//! The queues are the real driver's, with their doorbells in plain memory. It takes a process of its
//! own, for its allocator and its signal handler.
#![allow(unsafe_code)]

#[path = "../benches/rig/device.rs"]
#[allow(missing_docs, missing_debug_implementations)]
pub mod device;
#[path = "../benches/rig/doorbells.rs"]
mod doorbells;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hcakit::emu::{Fabric, Spec};
use hcakit::{
    Access, Adapter, Completion, ConnectOptions, Inline, OpenOptions, Post, PostDatagram,
    QpOptions, Request, ServiceMode,
};
use parking_lot::Mutex;

use crate::device::{FakeCq, FakeQp};
use crate::doorbells::PlainDoorbells;

/// Enough for every ring to wrap many times.
const TURNS: u32 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Costs {
    allocator_calls: u32,
    system_calls: u32,
    /// Only x86-64 is watched, and for the first `STEPS` instructions.
    locked_instructions: u32,
}

const FREE: Costs = Costs { allocator_calls: 0, system_calls: 0, locked_instructions: 0 };

thread_local!(static COSTS: Cell<Costs> = const { Cell::new(FREE) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count_allocator_call() {
    COSTS.set(Costs { allocator_calls: COSTS.get().allocator_calls + 1, ..COSTS.get() });
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count_allocator_call();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count_allocator_call();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

extern "C" fn count_system_call(_: libc::c_int) {
    COSTS.set(Costs { system_calls: COSTS.get().system_calls + 1, ..COSTS.get() });
}

/// From now on this thread's system calls are counted and not made, but for `exit`.
fn trap_system_calls() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_rt_sigreturn as u32, 2),
        step(BPF_JMP | BPF_JEQ, libc::SYS_exit as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_TRAP, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the handler touches only a counter, and the kernel copies the program.
    unsafe {
        libc::signal(libc::SIGSYS, count_system_call as *const () as libc::sighandler_t);
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

/// Single-steps this thread, and looks at each instruction.
#[cfg(target_arch = "x86_64")]
mod stepping {
    use super::{COSTS, Cell, Costs};

    /// Enough for every ring to wrap.
    const STEPS: u32 = 300_000;
    const TRAP_FLAG: i64 = 0x100;

    thread_local!(static LEFT: Cell<u32> = const { Cell::new(STEPS) });

    /// A lock prefix, an exchange with memory, or MFENCE.
    fn is_locked(mut code: impl Iterator<Item = u8>) -> bool {
        let is_other_prefix = |byte: &u8| matches!(byte, 0x40..=0x4f | 0x64..=0x67 | 0x2e);
        match code.find(|byte| !is_other_prefix(byte)) {
            Some(0xf0) => true,
            Some(0x86 | 0x87) => code.next().is_some_and(|operands| operands < 0xc0),
            Some(0x0f) => code.next() == Some(0xae) && code.next() == Some(0xf0),
            _ => false,
        }
    }

    extern "C" fn step(_: libc::c_int, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
        let registers = &mut context.uc_mcontext.gregs;
        let next = registers[libc::REG_RIP as usize] as *const u8;
        // SAFETY: no byte past the next instruction is read.
        let locked = is_locked((0..).map(|offset| unsafe { next.add(offset).read() }));
        let locked_instructions = COSTS.get().locked_instructions + u32::from(locked);
        COSTS.set(Costs { locked_instructions, ..COSTS.get() });
        if LEFT.replace(LEFT.get().saturating_sub(1)) <= 1 {
            registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
        }
    }

    pub fn install() {
        // SAFETY: the handler touches only counters and its context.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (step as *const () as usize, libc::SA_SIGINFO);
            assert_eq!(libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()), 0);
        }
    }

    pub fn start() {
        // SAFETY: the handler for the traps is installed.
        unsafe { std::arch::asm!("pushfq", "or qword ptr [rsp], {}", "popfq", const TRAP_FLAG) };
    }
}

/// Runs `work` on a thread of its own, and gives its result and what it cost.
fn measure(work: impl FnMut() -> u32 + Send + 'static) -> (u32, Costs) {
    let shared = Arc::new((Mutex::new(Some(work)), OnceLock::new()));
    let (work, outcome) = &*shared.clone();
    std::thread::spawn(move || {
        let mut work = shared.0.lock();
        #[cfg(target_arch = "x86_64")]
        stepping::install();
        trap_system_calls();
        COSTS.set(FREE);
        #[cfg(target_arch = "x86_64")]
        stepping::start();
        let outcome = (work.as_mut().unwrap()(), COSTS.get());
        drop(work);
        shared.1.get_or_init(|| outcome);
        // SAFETY: nothing refers to this thread's stack. An orderly end would need system calls.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    });
    let start = Instant::now();
    while outcome.get().is_none() {
        assert!(start.elapsed() < Duration::from_secs(60), "the measured thread failed");
        std::thread::sleep(Duration::from_millis(1));
    }
    drop(work.lock().take());
    *outcome.wait()
}

#[test]
fn the_counters_count() {
    let (_, costs) = measure(|| *black_box(Box::new(std::os::unix::process::parent_id())));
    assert!(costs.allocator_calls == 2 && costs.system_calls >= 1, "{costs:?}");
    let (_, costs) = measure(|| black_box(&AtomicU32::new(0)).fetch_add(1, Ordering::Relaxed));
    assert_eq!(costs.locked_instructions, u32::from(cfg!(target_arch = "x86_64")));
}

#[test]
fn posting_and_polling_neither_allocate_nor_lock_nor_call_the_system() -> hcakit::Result<()> {
    let card = Spec::default().plug(&Fabric::virtual_clock(1).unwrap())?;
    let function = PlainDoorbells::new(card.open("emu:mlx5").unwrap());
    let options = OpenOptions { service: ServiceMode::Manual, ..Default::default() };
    let adapter = options.open_function(function.clone())?;
    function.divert();
    let (completions, costs) = measure_queues(&adapter)?;
    assert_eq!((completions, costs), (6 * TURNS, FREE));
    drop((adapter, function));
    assert!(card.report().is_clean() && card.mappings() == 0, "{}", card.report());
    Ok(())
}

fn measure_queues(adapter: &Adapter) -> hcakit::Result<(u32, Costs)> {
    let (domain, mut cq) = (adapter.domain()?, adapter.completion_queue(1023)?);
    let mut srq = domain.shared_queue(cq.handle(), 16, 1)?;
    let sizes = QpOptions { send_depth: 16, receive_depth: 16, ..Default::default() };
    let sharing = QpOptions { shared: Some(srq.handle().clone()), ..sizes.clone() };
    let mut rc = domain.queue_pair(cq.handle(), cq.handle(), &sizes)?;
    let mut lending = domain.queue_pair(cq.handle(), cq.handle(), &sizes)?;
    let mut ud = domain.datagram_pair(cq.handle(), cq.handle(), &sharing)?;
    let peer = lending.control.endpoint()?;
    rc.control.connect(&peer, &ConnectOptions::default())?;
    let to = domain.destination(peer.address, peer.qp, sizes.qkey)?;
    let (mut pool, region) = (domain.pool(64, 8)?, domain.region(8, Access::READ)?);
    lending.receive.lend(&mut pool)?;
    // The first poll after a queue pair is made enters it in the poller's table.
    cq.poll_each(1, |_| {});

    let mut fake_cq = FakeCq::of(&cq);
    let mut fakes = [
        FakeQp::of(&rc, None, false),
        FakeQp::of(&lending, None, false),
        FakeQp::of(&ud, Some(&srq), true),
    ];
    Ok(measure(move || {
        let (at, signalled, silent) = (region.remote(), Request::signalled(0), Request::silent(0));
        let mut turn = || {
            let mut take = || pool.take().unwrap();
            rc.receive.post(take(), 0).unwrap();
            srq.post(take(), 0).unwrap();
            rc.send.send(take(), signalled).unwrap();
            rc.send.send(Inline(&[0; 64]), silent).unwrap();
            ud.send.send_to(take(), &to, signalled).unwrap();
            let mut batch = rc.send.batch();
            batch.write([take(), take()], at, silent).unwrap();
            batch.read(region.span(..).unwrap(), at, silent).unwrap();
            batch.fetch_add(take(), at, 1, signalled).unwrap();
            drop(batch);
            assert!(rc.send.send(Inline(&[0; 999]), silent).is_err());
            for fake in &mut fakes {
                fake.drain_sends(Some(&mut fake_cq), None);
                fake.complete_receive(&mut fake_cq, 8);
            }
            cq.poll_each(u32::MAX, |completion| match completion {
                Completion::Sent(_, freed) => pool.put_all(freed),
                Completion::Received(_, buf) => pool.put(buf),
                other => drop(black_box(other)),
            })
        };
        (0..TURNS).map(|_| turn()).sum()
    }))
}
