//! `operator new`.

use super::binding::{bound, call, is_direct};
use super::runtime::Operator;
use core::ffi::c_void;
use rdmalloc_core::heap::{self, classes};

/// What an operator does when the calling thread has no block at hand.
enum Outcome {
    Block(*mut u8),
    /// Another operator with the same parameters takes over.
    JumpTo(*const c_void),
}

/// A basic form asks the process's malloc, as the runtime's does.
fn basic(size: usize, alignment: usize, runtime: &Operator) -> Outcome {
    // SAFETY: both functions have these signatures, and no preconditions.
    let block = unsafe {
        if alignment <= classes::MIN_ALIGNMENT {
            call!(bound!("malloc"), (size: usize) -> *mut u8)
        } else {
            call!(bound!("memalign"), (alignment: usize, size: usize) -> *mut u8)
        }
    };
    if block.is_null() { Outcome::JumpTo(runtime.address()) } else { Outcome::Block(block) }
}

/// A nothrow form must catch what a replacement or the new-handler throws, which only the runtime can.
fn nothrow(size: usize, alignment: usize, runtime: &Operator) -> Outcome {
    if is_direct() { basic(size, alignment, runtime) } else { Outcome::JumpTo(runtime.address()) }
}

macro_rules! operators {
    ($($name:ident($size:ident $(, $parameter:ident)*), $alignment:expr => |$runtime:ident| $outcome:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($size: usize, $($parameter: usize),*) -> *mut u8 {
            /// Apart from `slowly`, which must keep nothing on its stack if it is to end in a jump.
            #[inline(never)]
            #[allow(unused_variables)]
            fn outcome($size: usize, $($parameter: usize),*) -> Outcome {
                static OPERATOR: Operator = Operator::new(concat!(stringify!($name), "\0"));
                let $runtime = &OPERATOR;
                $outcome
            }

            #[cold]
            #[inline(never)]
            extern "C" fn slowly($size: usize, $($parameter: usize),*) -> *mut u8 {
                match outcome($size, $($parameter),*) {
                    Outcome::Block(block) => block,
                    // SAFETY: that operator has this signature.
                    Outcome::JumpTo(other) => unsafe { call!(other, ($size: usize $(, $parameter: usize)*) -> *mut u8) },
                }
            }

            let block = if is_direct() { heap::try_allocate($size, $alignment) } else { None };
            block.map_or_else(|| slowly($size, $($parameter),*), |block| block.as_ptr())
        }
    )*};
}

operators! {
    _Znwm(size), 1 => |runtime| basic(size, 1, runtime);
    _Znam(size), 1 => |runtime| Outcome::JumpTo(bound!("_Znwm"));
    _ZnwmRKSt9nothrow_t(size, _tag), 1 => |runtime| nothrow(size, 1, runtime);
    _ZnamRKSt9nothrow_t(size, _tag), 1 => |runtime| nothrow(size, 1, runtime);

    _ZnwmSt11align_val_t(size, align), align => |runtime| basic(size, align, runtime);
    _ZnamSt11align_val_t(size, align), align => |runtime| Outcome::JumpTo(bound!("_ZnwmSt11align_val_t"));
    _ZnwmSt11align_val_tRKSt9nothrow_t(size, align, _tag), align => |runtime| nothrow(size, align, runtime);
    _ZnamSt11align_val_tRKSt9nothrow_t(size, align, _tag), align => |runtime| nothrow(size, align, runtime);
}
