//! Plain `Vec`s over verbs, with the `rdma-sys` feature: a SEND, and an RDMA WRITE into half a buffer.

mod link;

use link::Link;
use rdma_sys::{ibv_wc_status::IBV_WC_SUCCESS, ibv_wr_opcode::IBV_WR_RDMA_WRITE};
use rdmalloc::{Access, Domain, Options};
use std::io;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

fn main() -> io::Result<()> {
    let link = Link::open()?;
    let domain = Domain::verbs(link.pd.clone(), Options::new())?;

    // A SEND, received into spare capacity.
    let message = domain.register(b"no pool, no copy".to_vec())?.in_flight();
    let mut inbox = domain.register(Vec::<u8>::with_capacity(4096))?.in_flight();
    let (from, to) = (message.keys().sge(message.elements())?, inbox.keys().sge(inbox.spare_capacity_mut())?);
    // SAFETY: both are in flight until `send` has seen both completions.
    let inbox = unsafe {
        let received = link.send(from, to);
        inbox.finish_receiving(received)
    };
    println!("received: {}", String::from_utf8_lossy(&inbox));

    // An RDMA WRITE, with a key that opens only the second half.
    let (first, second) = domain.register(vec![b'.'; 32])?.into_split(16);
    let second = domain.expose(second, Access::REMOTE_WRITE)?;
    // SAFETY: the message is in flight until `rdma` has seen the completion.
    unsafe {
        assert_eq!(link.rdma(IBV_WR_RDMA_WRITE, from, second.address(), second.keys().rkey()), IBV_WC_SUCCESS);
        drop(message.finish());
    }
    let both = first.join(second.into_inner()?).expect("they are neighbours");
    println!("written: {}", String::from_utf8_lossy(&both));
    Ok(())
}
