//! `operator delete`.

use super::binding::{bound, call, is_direct};
use rdmalloc_core::heap;

#[cold]
fn rarely() {}

/// Each form, the heap's function for it, and the call by which the standard defines it.
macro_rules! operators {
    ($($name:ident($block:ident $(, $parameter:ident)*) => $free:ident($($size:ident)?) or $base:literal($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($block: *mut u8, $($parameter: usize),*) {
            // SAFETY: the caller gives up a block of the matching `new`, and `$base` has this signature.
            unsafe {
                if is_direct() {
                    heap::$free($block $(, $size)?)
                } else {
                    rarely();
                    call!(bound!($base), ($block: *mut u8 $(, $argument: usize)*) -> ())
                }
            }
        }
    )*};
}

operators! {
    _ZdlPv(block) => free() or "free"();
    _ZdlPvm(block, size) => free_sized(size) or "_ZdlPv"();
    _ZdlPvRKSt9nothrow_t(block, _tag) => free() or "_ZdlPv"();
    _ZdaPv(block) => free() or "_ZdlPv"();
    _ZdaPvm(block, size) => free_sized(size) or "_ZdaPv"();
    _ZdaPvRKSt9nothrow_t(block, _tag) => free() or "_ZdaPv"();

    _ZdlPvSt11align_val_t(block, _alignment) => free() or "free"();
    _ZdlPvmSt11align_val_t(block, _size, alignment) => free() or "_ZdlPvSt11align_val_t"(alignment);
    _ZdlPvSt11align_val_tRKSt9nothrow_t(block, alignment, _tag) => free() or "_ZdlPvSt11align_val_t"(alignment);
    _ZdaPvSt11align_val_t(block, alignment) => free() or "_ZdlPvSt11align_val_t"(alignment);
    _ZdaPvmSt11align_val_t(block, _size, alignment) => free() or "_ZdaPvSt11align_val_t"(alignment);
    _ZdaPvSt11align_val_tRKSt9nothrow_t(block, alignment, _tag) => free() or "_ZdaPvSt11align_val_t"(alignment);
}
