//! A few words of thread-local storage, which `no_std` Rust can declare only in assembly.
//!
//! By default they are reached through a TLS descriptor, which works in any library that `dlopen`
//! loads, and which the linker reduces to a constant in a program.

use core::arch::{asm, global_asm};

/// Each but the first two starts at zero.
#[derive(Clone, Copy)]
pub enum Word {
    /// The address of the thread's heap. It starts at [`NO_HEAP`].
    Heap,
    /// The same while `free` may take its fast path, and else [`NO_HEAP_FOR_FREE`].
    HeapForFree,
    /// Why the thread has no heap.
    Heapless,
    /// The lease slot to try first.
    LeaseSlot,
    /// The cache of the pool that the thread used last. It goes with the table of lease slots.
    PoolCache,
    /// Whether a call that other libraries hook is on the stack.
    InHook,
    /// What the thread is to our own threads.
    Role,
    /// A bit for each rank of lock that the thread holds.
    LocksHeld,
    /// How many backend calls are on the stack.
    BackendDepth,
}

/// Zeros, which the heap takes for bins that are all empty.
#[repr(C, align(64))]
pub struct NoHeap([u8; 16 * super::KIB]);

pub static NO_HEAP: NoHeap = NoHeap([0; _]);

/// An address that is aligned as a heap's is, and at which none can lie.
pub const NO_HEAP_FOR_FREE: usize = 1 << 61;

/// Two versions of this crate may be linked into one program.
macro_rules! symbol {
    () => {
        concat!("rdmalloc_tls_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))
    };
}

global_asm!(
    ".pushsection .tdata,\"awT\",@progbits",
    concat!(".globl ", symbol!()),
    concat!(".hidden ", symbol!()),
    concat!(".type ", symbol!(), ",@tls_object"),
    concat!(".size ", symbol!(), ",{size}"),
    ".balign 8",
    concat!(symbol!(), ": .quad {no_heap}, {no_heap_for_free}"),
    ".zero {size} - 16",
    ".popsection",
    no_heap = sym NO_HEAP,
    no_heap_for_free = const NO_HEAP_FOR_FREE,
    size = const 8 * (Word::BackendDepth as usize + 1),
);

/// The distance from the thread pointer to the words.
#[inline(always)]
fn offset() -> usize {
    let offset;
    // SAFETY: each is the ABI's sequence for its TLS model, with the registers that it may change.
    // Some glibc versions let a descriptor's first use change vector registers too.
    unsafe {
        #[cfg(all(target_arch = "x86_64", feature = "initial-exec-tls"))]
        asm!(concat!("mov {}, [rip + ", symbol!(), "@GOTTPOFF]"), out(reg) offset, options(pure, nomem, nostack, preserves_flags));
        #[cfg(all(target_arch = "x86_64", not(feature = "initial-exec-tls")))]
        asm!(
            concat!("lea rax, [rip + ", symbol!(), "@TLSDESC]"),
            concat!("call [rax + ", symbol!(), "@TLSCALL]"),
            out("rax") offset,
            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _, out("xmm4") _, out("xmm5") _,
            out("xmm6") _, out("xmm7") _, out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
            options(pure, nomem),
        );
        #[cfg(all(target_arch = "aarch64", feature = "initial-exec-tls"))]
        asm!(
            concat!("adrp {0}, :gottprel:", symbol!()),
            concat!("ldr {0}, [{0}, :gottprel_lo12:", symbol!(), "]"),
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(all(target_arch = "aarch64", not(feature = "initial-exec-tls")))]
        asm!(
            concat!("adrp x0, :tlsdesc:", symbol!()),
            concat!("ldr x1, [x0, :tlsdesc_lo12:", symbol!(), "]"),
            concat!("add x0, x0, :tlsdesc_lo12:", symbol!()),
            concat!(".tlsdesccall ", symbol!()),
            "blr x1",
            out("x0") offset, out("x1") _, out("lr") _,
            options(pure, nomem),
        );
    }
    offset
}

#[inline(always)]
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer there.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[0]", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

impl Word {
    #[inline(always)]
    fn address(self) -> *mut usize {
        core::ptr::with_exposed_provenance_mut(thread_pointer().wrapping_add(offset()) + 8 * self as usize)
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        #[cfg(target_arch = "x86_64")]
        {
            /// The segment prefix saves a load, and the displacement an addition.
            #[inline(always)]
            fn load<const DISPLACEMENT: usize>(at: usize) -> usize {
                let value;
                // SAFETY: the word lies in this thread's storage.
                unsafe {
                    asm!(
                        "mov {}, fs:[{} + {}]", lateout(reg) value, in(reg) at, const DISPLACEMENT,
                        options(pure, readonly, nostack, preserves_flags),
                    )
                };
                value
            }
            match self as usize {
                0 => load::<0>(offset()),
                number => load::<8>(offset().wrapping_add(8 * (number - 1))),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        // SAFETY: the word lies in this thread's storage.
        unsafe {
            *self.address()
        }
    }

    #[inline(always)]
    pub fn set(self, value: usize) {
        // SAFETY: the word lies in this thread's storage.
        unsafe { *self.address() = value }
    }
}
