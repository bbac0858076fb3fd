use hcakit::{CompletionQueue, Request, SendQueue};

fn posted_from_two_threads(mut queue: SendQueue) {
    let first = || queue.nothing(Request::signalled(1));
    let second = || queue.nothing(Request::signalled(2));
    std::thread::scope(|scope| drop((scope.spawn(first), scope.spawn(second))));
}

fn polled_through_a_shared_reference(cq: &CompletionQueue) {
    cq.poll_each(1, |_| {});
}

fn two_batches(queue: &mut SendQueue) {
    let _first = queue.batch();
    let _second = queue.batch();
}

fn main() {}
