use hcakit::{Completion, CompletionQueue};

fn lent_data(cq: &mut CompletionQueue) {
    let mut kept = None;
    cq.poll_each(1, |completion| {
        if let Completion::Lent(_, data) = completion {
            kept = Some(data);
        }
    });
}

fn freed_buffers(cq: &mut CompletionQueue) {
    let mut kept = None;
    cq.poll_each(1, |completion| {
        if let Completion::Sent(_, freed) = completion {
            kept = Some(freed);
        }
    });
}

fn main() {}
