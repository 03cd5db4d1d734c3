//! Which definition of a symbol the dynamic loader chose.

use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A symbol's address in the global offset table. Naming it in Rust would bind it to our own definition.
macro_rules! bound {
    ($symbol:expr) => {{
        let address: *const core::ffi::c_void;
        #[allow(unused_unsafe)]
        // SAFETY: it reads an entry of the table, which the loader filled before any of our code ran.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                concat!("mov {0}, [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address, options(pure, nomem, nostack, preserves_flags)
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                concat!("adrp {0}, :got:", $symbol), concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
                out(reg) address, options(pure, nomem, nostack, preserves_flags)
            );
        }
        address
    }};
}

/// Calls the C function at an address.
macro_rules! call {
    ($address:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {
        core::mem::transmute::<*const core::ffi::c_void, unsafe extern "C" fn($($type),*) -> $result>($address)($($argument),*)
    };
}
pub(super) use {bound, call};

/// Whether a function is this library's.
pub(super) fn is_ours(function: *const c_void) -> bool {
    unsafe extern "C" {
        // The linker's names for the start of this library, and for a table that follows its code.
        static __ehdr_start: u8;
        static _DYNAMIC: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _DYNAMIC).addr()).contains(&function.addr())
}

/// Relaxed, since the other way is right at any time.
static DIRECT: AtomicBool = AtomicBool::new(false);

/// Whether operators may go straight to the heap.
#[inline(always)]
pub(super) fn is_direct() -> bool {
    DIRECT.load(Relaxed)
}

#[used]
#[unsafe(link_section = ".init_array")]
static DECIDE: extern "C" fn() = decide;

extern "C" fn decide() {
    let basic = [
        bound!("malloc"),
        bound!("free"),
        bound!("_Znwm"),
        bound!("_Znam"),
        bound!("_ZnwmSt11align_val_t"),
        bound!("_ZnamSt11align_val_t"),
        bound!("_ZdlPv"),
        bound!("_ZdaPv"),
        bound!("_ZdlPvSt11align_val_t"),
        bound!("_ZdaPvSt11align_val_t"),
    ];
    DIRECT.store(basic.into_iter().all(is_ours), Relaxed);
}
