//! Two adapters on one switch, and the ends of a connection between them.

use std::ops::Deref;
use std::time::Duration;

use hcakit::emu::{Card, Fabric, Spec};
use hcakit::{
    Buf, Cause, Completion, ConnectOptions, Connected, Datagram, Destination, Event, Failure,
    OpenOptions, Pool, QpOptions, Received, Region, Result, Sent, ServiceMode,
};
use hcakit_verbs::driver::Family;
use hcakit_verbs::{
    Adapter, CompletionQueue, Domain, QpControl, QueuePair, ReceiveQueue, SendQueue,
};

/// The buffers of each end's pool.
pub const BUFFERS: usize = 64;
/// The size of each.
pub const BUFFER: usize = 16 * 1024;
/// Longer than any of a driver's own time limits.
const PATIENCE: Duration = Duration::from_secs(90);

/// A driver and the emulated adapter that it is tested on.
pub struct Subject<F: Family> {
    pub spec: &'static str,
    pub open: fn(OpenOptions, &Card) -> Result<Adapter<F>>,
    /// Stops the adapter's data path for a while.
    pub delay_dma: fn(&Card, Duration),
}

impl<F: Family> Subject<F> {
    /// Two adapters on a virtual clock.
    pub fn rig(&self) -> Rig<F> {
        self.rig_with("")
    }

    /// The same, with more keys in each adapter's specification.
    pub fn rig_with(&self, keys: &str) -> Rig<F> {
        self.rig_on(Fabric::virtual_clock(1).unwrap(), keys, ServiceMode::Manual)
    }

    /// Two adapters on the real clock, each with its thread.
    pub fn threaded_rig(&self) -> Rig<F> {
        self.rig_on(Fabric::threaded().unwrap(), "", ServiceMode::Thread)
    }

    fn rig_on(&self, fabric: Fabric, keys: &str, service: ServiceMode) -> Rig<F> {
        let [a, b] = [(); 2].map(|()| {
            let card = Judged::plug(&fabric, &format!("{},{keys}", self.spec));
            let adapter = (self.open)(OpenOptions { service, ..Default::default() }, &card);
            Node::new(adapter, card)
        });
        Rig { a, b }
    }
}

/// A card that, when dropped, must have seen no misuse and must hold no memory.
pub struct Judged(pub Card);

impl Judged {
    pub fn plug(fabric: &Fabric, spec: &str) -> Self {
        Self(spec.parse::<Spec>().unwrap().plug(fabric).unwrap())
    }

    /// Judges a driver that has gone, and that may have ended with a reset.
    #[track_caller]
    pub fn expect_reset(&self) {
        let report = self.take_report();
        assert_eq!((report.violation_count, report.firmware_pages), (0, 0), "{report}");
        assert_eq!(self.mappings(), 0, "memory is still mapped");
    }
}

impl Deref for Judged {
    type Target = Card;

    fn deref(&self) -> &Card {
        &self.0
    }
}

impl Drop for Judged {
    fn drop(&mut self) {
        let report = self.report();
        if std::thread::panicking() {
            return eprintln!("the model's report: {report}");
        }
        assert!(report.is_clean(), "{report}");
        assert_eq!(self.mappings(), 0, "memory is still mapped");
    }
}

/// An open adapter. The card comes last, so that it is judged after the adapter has closed.
pub struct Node<F: Family> {
    pub domain: Domain<F>,
    pub adapter: Adapter<F>,
    pub card: Judged,
}

impl<F: Family> Node<F> {
    pub fn new(adapter: Result<Adapter<F>>, card: Judged) -> Self {
        let adapter = adapter.unwrap();
        adapter.wait_for_port(PATIENCE).unwrap();
        let node = Self { domain: adapter.domain().unwrap(), adapter, card };
        node.events();
        node
    }

    /// Lets time pass until `look` finds something.
    #[track_caller]
    pub fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let fabric = self.card.fabric();
        let start = fabric.now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            let waited = fabric.now() - start;
            assert!(waited < PATIENCE, "nothing happened");
            self.run((waited / 4).max(Duration::from_micros(20)));
        }
    }

    pub fn run(&self, time: Duration) {
        self.card.fabric().advance(time);
        self.adapter.service().run();
    }

    /// The events so far.
    pub fn events(&self) -> Vec<Event> {
        self.run(Duration::from_millis(1));
        std::iter::from_fn(|| self.adapter.next_event()).collect()
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.adapter.counters().unwrap().iter().find(|each| each.name == name).unwrap().value
    }

    pub fn cq(&self) -> CompletionQueue<F> {
        self.adapter.completion_queue(1023).unwrap()
    }

    /// An RC queue pair that is not connected.
    pub fn end(&self, options: &QpOptions) -> End<'_, F> {
        let cq = self.cq();
        self.seat(self.domain.queue_pair(cq.handle(), cq.handle(), options), cq)
    }

    pub fn unreliable_end(&self, options: &QpOptions) -> End<'_, F> {
        let cq = self.cq();
        self.seat(self.domain.unreliable_pair(cq.handle(), cq.handle(), options), cq)
    }

    pub fn datagram_end(&self, options: &QpOptions) -> End<'_, F, Datagram> {
        let cq = self.cq();
        self.seat(self.domain.datagram_pair(cq.handle(), cq.handle(), options), cq)
    }

    pub fn seat<K>(&self, qp: Result<QueuePair<F, K>>, cq: CompletionQueue<F>) -> End<'_, F, K> {
        let QueuePair { control, send, receive } = qp.unwrap();
        let pool = self.domain.pool(BUFFERS, BUFFER).unwrap();
        End { control, send, receive, pool, cq: self.poller(cq) }
    }

    pub fn poller(&self, queue: CompletionQueue<F>) -> Poller<'_, F> {
        Poller { queue, node: self }
    }

    /// The way to a datagram queue pair that has the default key.
    pub fn destination(&self, to: &QpControl<F>) -> Destination {
        let peer = to.endpoint().unwrap();
        self.domain.destination(peer.address, peer.qp, QpOptions::default().qkey).unwrap()
    }
}

pub struct Rig<F: Family> {
    pub a: Node<F>,
    pub b: Node<F>,
}

impl<F: Family> Rig<F> {
    /// An RC connection with the default options.
    pub fn pair(&self) -> (End<'_, F>, End<'_, F>) {
        self.pair_with(&QpOptions::default(), &ConnectOptions::default())
    }

    pub fn pair_with(&self, qp: &QpOptions, how: &ConnectOptions) -> (End<'_, F>, End<'_, F>) {
        let (a, b) = (self.a.end(qp), self.b.end(qp));
        connect_with(&a.control, &b.control, how);
        (a, b)
    }

    pub fn sized_pair(&self, options: QpOptions) -> (End<'_, F>, End<'_, F>) {
        self.pair_with(&options, &ConnectOptions::default())
    }
}

pub fn connect<F: Family>(a: &QpControl<F>, b: &QpControl<F>) {
    connect_with(a, b, &ConnectOptions::default());
}

pub fn connect_with<F: Family>(a: &QpControl<F>, b: &QpControl<F>, options: &ConnectOptions) {
    a.connect(&b.endpoint().unwrap(), options).unwrap();
    b.connect(&a.endpoint().unwrap(), options).unwrap();
}

/// Options for rings of `depth`, whose requests all have the smallest size.
pub fn shallow(depth: u32) -> QpOptions {
    QpOptions { send_depth: depth, receive_depth: depth, max_inline: 0, ..Default::default() }
}

/// A queue pair, with a completion queue and a pool of its own.
pub struct End<'a, F: Family, K = Connected> {
    pub control: QpControl<F>,
    pub send: SendQueue<F, K>,
    pub receive: ReceiveQueue<F>,
    pub pool: Pool,
    pub cq: Poller<'a, F>,
}

impl<F: Family, K> End<'_, F, K> {
    pub fn post_receives(&mut self, tags: impl IntoIterator<Item = u64>) {
        for tag in tags {
            self.receive.post(self.pool.take().unwrap(), tag).unwrap();
        }
    }
}

/// A completion that has outlived its handler.
#[derive(Debug)]
pub enum Done {
    Sent(Sent, Vec<Buf>),
    Received(Received, Buf),
    Lent(Received, Vec<u8>),
    Scattered(Received, Vec<Buf>),
    Failed(Failure, Vec<Buf>),
}

impl From<Completion<'_>> for Done {
    fn from(completion: Completion<'_>) -> Self {
        match completion {
            Completion::Sent(sent, freed) => Self::Sent(sent, freed.collect()),
            Completion::Received(message, buf) => Self::Received(message, buf),
            Completion::Lent(message, data) => Self::Lent(message, data.to_vec()),
            Completion::Scattered(message, parts) => Self::Scattered(message, parts.collect()),
            Completion::Failed(failure, freed) => Self::Failed(failure, freed.collect()),
        }
    }
}

/// Takes completions one at a time. Each method fails the test if the next is not as it says.
pub struct Poller<'a, F: Family> {
    pub queue: CompletionQueue<F>,
    pub node: &'a Node<F>,
}

impl<F: Family> Poller<'_, F> {
    pub fn try_next(&mut self) -> Option<Done> {
        let mut done = None;
        let count = self.queue.poll_each(1, |completion| done = Some(completion.into()));
        assert_eq!(count, u32::from(done.is_some()));
        done
    }

    #[track_caller]
    pub fn next(&mut self) -> Done {
        self.node.until(|| self.try_next())
    }

    #[track_caller]
    pub fn sent(&mut self, tag: u64) -> Vec<Buf> {
        match self.next() {
            Done::Sent(sent, bufs) if sent.tag == tag => bufs,
            other => panic!("expected request {tag} to succeed, but got {other:?}"),
        }
    }

    #[track_caller]
    pub fn received(&mut self, tag: u64) -> (Received, Buf) {
        match self.next() {
            Done::Received(message, buf) if message.tag == tag => (message, buf),
            other => panic!("expected receive {tag}, but got {other:?}"),
        }
    }

    #[track_caller]
    pub fn failed(&mut self, tag: u64, cause: Cause) -> (Failure, Vec<Buf>) {
        match self.next() {
            Done::Failed(failure, bufs) if (failure.tag, failure.cause) == (tag, cause) => {
                (failure, bufs)
            }
            other => panic!("expected {tag} to fail with {cause:?}, but got {other:?}"),
        }
    }

    /// Everything that completes within a virtual second.
    pub fn rest(&mut self) -> Vec<Done> {
        self.node.run(Duration::from_secs(1));
        std::iter::from_fn(|| self.try_next()).collect()
    }

    #[track_caller]
    pub fn expect_nothing(&mut self) {
        let rest = self.rest();
        assert!(rest.is_empty(), "expected nothing, but got {rest:?}");
    }
}

/// Bytes that depend on `seed`, and of which a shorter run is the start of a longer.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len.next_multiple_of(8)];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.truncate(len);
    bytes
}

/// A buffer that holds [`pattern`].
pub fn filled(pool: &mut Pool, seed: u64, len: usize) -> Buf {
    let mut buf = pool.take().unwrap();
    buf.copy_from(&pattern(seed, len)).unwrap();
    buf
}

pub fn contents(region: &Region, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    region.read(offset, &mut bytes).unwrap();
    bytes
}

/// The message of the error that a call must have returned.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> String {
    result.map(drop).unwrap_err().to_string()
}

#[track_caller]
pub fn assert_says(message: impl ToString, phrases: &[&str]) {
    let message = message.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} does not say {phrase:?}");
    }
}
