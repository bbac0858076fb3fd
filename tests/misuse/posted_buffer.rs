use hcakit::{Buf, Post, ReceiveQueue, Region, Request, SendQueue};

fn written_after_a_send(queue: &mut SendQueue, mut buf: Buf) {
    queue.send(buf, Request::signalled(0)).unwrap();
    buf[0] = 1;
}

fn read_after_a_receive(queue: &mut ReceiveQueue, buf: Buf) -> u8 {
    let bytes = &buf[..];
    queue.post(buf, 0).unwrap();
    bytes[0]
}

fn posted_after_its_region(queue: &mut SendQueue, region: Region) {
    let span = region.span(..).unwrap();
    drop(region);
    queue.send(span, Request::signalled(0)).unwrap();
}

fn main() {}
