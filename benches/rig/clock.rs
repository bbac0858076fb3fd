//! Times one short call, as `peers/measure.h` does.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::time::{Duration, Instant};

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn ticks() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _mm_mfence, _rdtsc};
    // SAFETY: every x86-64 processor has these.
    unsafe {
        // Stores that are still in the store buffer belong to what came before.
        _mm_mfence();
        _mm_lfence();
        let ticks = _rdtsc();
        _mm_lfence();
        ticks
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

#[inline(never)]
fn ticks_of<T>(call: fn(&mut T), on: &mut T) -> f64 {
    let call = black_box(call);
    let start = ticks();
    call(on);
    (ticks() - start) as f64
}

#[derive(Clone, Copy)]
pub struct Clock {
    ns_per_tick: f64,
    overhead: f64,
}

impl Clock {
    pub fn calibrate() -> Self {
        let (start, first) = (Instant::now(), ticks());
        std::thread::sleep(Duration::from_millis(100));
        let ns_per_tick = start.elapsed().as_nanos() as f64 / (ticks() - first) as f64;
        // The mean of the middle half: the counter moves in steps too coarse for a median.
        let mut empty: Vec<f64> = (0..1000).map(|_| ticks_of(|()| (), &mut ())).collect();
        empty.sort_by(f64::total_cmp);
        Self { ns_per_tick, overhead: empty[250..750].iter().sum::<f64>() / 500.0 }
    }

    /// The nanoseconds that `call` takes.
    pub fn time<T>(&self, call: fn(&mut T), on: &mut T) -> f64 {
        (ticks_of(call, on) - self.overhead) * self.ns_per_tick
    }
}
