//! The core loads libibverbs at run time, with layouts of its own. These are the real ones.

use rdma_sys::{ibv_access_flags as Flags, ibv_device_attr, ibv_mr, ibv_pd};
use rdmalloc::Access;
use rdmalloc_core::backend::verbs::{DeviceAttributes, MemoryRegion, ProtectionDomain};
use std::alloc::Layout;
use std::mem::offset_of;

fn layout_of_field<S, F>(_: fn(&S) -> &F) -> Layout {
    Layout::new::<F>()
}

macro_rules! assert_same_layout {
    ($ours:ty, $theirs:ty, $($field:ident),*) => {
        assert_eq!(Layout::new::<$ours>(), Layout::new::<$theirs>());
        $(assert_eq!(
            (offset_of!($ours, $field), layout_of_field(|whole: &$ours| &whole.$field)),
            (offset_of!($theirs, $field), layout_of_field(|whole: &$theirs| &whole.$field)),
            stringify!($field),
        );)*
    };
}

#[test]
fn the_cores_structs_are_those_of_rdma_core() {
    assert_same_layout!(ProtectionDomain, ibv_pd, context, handle);
    assert_same_layout!(MemoryRegion, ibv_mr, context, pd, addr, length, handle, lkey, rkey);
    assert_same_layout!(DeviceAttributes, ibv_device_attr, max_mr_size, max_mr);
}

#[test]
fn access_has_the_bits_of_rdma_core() {
    let local_write = Flags::IBV_ACCESS_LOCAL_WRITE;
    for (ours, theirs) in [
        (Access::LOCAL_READ, Flags(0)),
        (Access::LOCAL_WRITE, local_write),
        (Access::REMOTE_READ, Flags::IBV_ACCESS_REMOTE_READ),
        (Access::REMOTE_WRITE, Flags::IBV_ACCESS_REMOTE_WRITE | local_write),
        (Access::REMOTE_ATOMIC, Flags::IBV_ACCESS_REMOTE_ATOMIC | local_write),
        (Access::RELAXED_ORDERING, Flags::IBV_ACCESS_RELAXED_ORDERING),
    ] {
        assert_eq!(Flags::from(ours).0, theirs.0);
        assert!(Access::try_from(theirs).unwrap().contains(ours));
    }
    assert_eq!(Access::try_from(Flags::IBV_ACCESS_MW_BIND).unwrap_err().errno(), libc::EINVAL);
}
