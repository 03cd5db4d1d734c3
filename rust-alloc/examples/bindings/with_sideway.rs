//! rdmalloc under `sideway`, a safe verbs binding: a queue pair that is connected to itself writes one
//! `Vec` into another.

use rdmalloc::{Access, Domain, Options};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::AddressHandleAttribute;
use sideway::ibverbs::completion::{GenericCompletionQueue, PollCompletionQueueError, WorkCompletionStatus};
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::{DeviceContext, Mtu};
use sideway::ibverbs::queue_pair::{
    PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState, SetScatterGatherEntry, WorkRequestFlags,
};
use std::sync::Arc;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PORT: u8 = 1;
const WORDS: u32 = 1 << 16;

fn main() -> Result<()> {
    let context = DeviceList::new()?.get(0).ok_or("there is no verbs device")?.open()?;
    let pd = context.alloc_pd()?;
    let completions = GenericCompletionQueue::from(context.create_cq_builder().setup_cqe(4).build()?);
    let mut pair =
        pd.create_qp_builder().setup_send_cq(completions.clone()).setup_recv_cq(completions.clone()).build()?;
    connect_to_itself(&context, &mut pair)?;

    // SAFETY: the PD and its context live as long as the `Arc`, which the domain keeps.
    let domain = unsafe { Domain::verbs_raw(pd.pd().as_ptr().cast(), Arc::clone(&pd), Options::new()) }?;
    let source = domain.register((0..WORDS).collect::<Vec<u32>>())?.in_flight();
    let target = domain.expose(vec![0u32; WORDS as usize], Access::REMOTE_WRITE)?;

    let mut posting = pair.start_post_send();
    let write = posting.construct_wr(0, WorkRequestFlags::Signaled);
    let write = write.setup_write(target.keys().rkey().try_into()?, target.address());
    // SAFETY: the source is in flight until the completion.
    unsafe { write.setup_sge(source.keys().lkey(), source.elements().addr() as u64, target.size().try_into()?) };
    posting.post()?;
    let status = wait(&completions)?;
    // SAFETY: the write has ended.
    let source = unsafe { source.finish() }.into_inner();

    assert_eq!(status, WorkCompletionStatus::Success);
    assert!(target.into_inner()? == source, "the bytes differ");
    domain.close()?;
    println!("wrote {WORDS} words with no copy");
    Ok(())
}

fn wait(completions: &GenericCompletionQueue) -> Result<WorkCompletionStatus> {
    loop {
        match completions.start_poll().map(|mut poller| poller.next().map(|done| done.status())) {
            Ok(Some(status)) => return Ok(status.into()),
            Ok(None) | Err(PollCompletionQueueError::CompletionQueueEmpty) => std::thread::yield_now(),
            Err(error) => return Err(error.into()),
        }
    }
}

fn connect_to_itself(context: &DeviceContext, pair: &mut impl QueuePair) -> Result<()> {
    // On RoCE the GID of an IPv4 address always has a route; InfiniBand has only link-local ones.
    let gids = context.query_gid_table()?.into_iter().filter(|entry| entry.port_num() == u32::from(PORT));
    let gid = gids.min_by_key(|entry| entry.gid().is_unicast_link_local()).ok_or("the port has no GID")?;
    let mut address = AddressHandleAttribute::new();
    address.setup_port(PORT).setup_dest_lid(context.query_port(PORT)?.lid()).setup_grh_hop_limit(1);
    address.setup_grh_src_gid_index(gid.gid_index().try_into()?).setup_grh_dest_gid(&gid.gid());

    let mut init = QueuePairAttribute::new();
    init.setup_state(QueuePairState::Init).setup_pkey_index(0).setup_port(PORT);
    pair.modify(init.setup_access_flags(AccessFlags::RemoteWrite))?;

    let mut receive = QueuePairAttribute::new();
    receive.setup_state(QueuePairState::ReadyToReceive).setup_path_mtu(Mtu::Mtu1024).setup_address_vector(&address);
    receive.setup_dest_qp_num(pair.qp_number()).setup_rq_psn(0).setup_max_dest_read_atomic(0);
    pair.modify(receive.setup_min_rnr_timer(12))?;

    let mut send = QueuePairAttribute::new();
    send.setup_state(QueuePairState::ReadyToSend).setup_sq_psn(0).setup_timeout(19).setup_retry_cnt(7);
    Ok(pair.modify(send.setup_rnr_retry(7).setup_max_read_atomic(0))?)
}
