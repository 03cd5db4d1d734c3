//! Atomics that are valid as zeros, as the core needs, and that become loom's at their first use.

use crate::execution::{self, Handle};
pub use core::sync::atomic::Ordering;

/// loom takes a `SeqCst` access for acquire and release alone, so fences give it the rest.
fn ordered<T>(ordering: Ordering, access: impl FnOnce() -> T) -> T {
    let fence = || (ordering == Ordering::SeqCst).then(|| loom::sync::atomic::fence(ordering));
    fence();
    (access(), fence()).0
}

macro_rules! atomic {
    ($name:ident, $value:ty, $from:expr) => {
        #[derive(Default)]
        pub struct $name(Handle);

        impl $name {
            pub fn load(&self, ordering: Ordering) -> $value {
                $from(ordered(ordering, || execution::atomic(&self.0).load(ordering)))
            }

            pub fn store(&self, value: $value, ordering: Ordering) {
                ordered(ordering, || execution::atomic(&self.0).store(value as u64, ordering));
            }

            pub fn compare_exchange(&self, old: $value, new: $value, ordering: Ordering, failure: Ordering) -> Result<$value, $value> {
                let exchange = || execution::atomic(&self.0).compare_exchange(old as u64, new as u64, ordering, failure);
                ordered(ordering, exchange).map($from).map_err($from)
            }

            pub fn fetch_update(&self, ordering: Ordering, failure: Ordering, mut change: impl FnMut($value) -> Option<$value>) -> Result<$value, $value> {
                let change = |old| change($from(old)).map(|new| new as u64);
                ordered(ordering, || execution::atomic(&self.0).fetch_update(ordering, failure, change)).map($from).map_err($from)
            }

            atomic!(@each $value, $from, swap fetch_add fetch_and fetch_or fetch_xor);
        }
    };
    (@each $value:ty, $from:expr, $($operation:ident)*) => {$(
        pub fn $operation(&self, value: $value, ordering: Ordering) -> $value {
            $from(ordered(ordering, || execution::atomic(&self.0).$operation(value as u64, ordering)))
        }
    )*};
}

atomic!(AtomicBool, bool, |value: u64| value != 0);
atomic!(AtomicU32, u32, |value: u64| value as u32);
atomic!(AtomicU64, u64, |value: u64| value);
atomic!(AtomicUsize, usize, |value: u64| value as usize);
