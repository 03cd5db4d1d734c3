//! The exported names.
//!
//! They are declared in assembly for two reasons. They are weak, so a static link with
//! `libibverbs.a` takes that library's and does not fail. And rustc leaves them out of its own version
//! script, so `malloc-shim/link/verbs.map` can give them their versions.

use super::{calls, harm};

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

macro_rules! export {
    ($($name:literal => $function:path,)*) => {$(
        core::arch::global_asm!(
            concat!(".pushsection .text.", $name, ",\"ax\",@progbits"),
            concat!(".weak ", $name),
            concat!(".type ", $name, ",@function"),
            ".balign 4",
            concat!($name, ":"),
            jump!(),
            concat!(".size ", $name, ",.-", $name),
            ".popsection",
            sym $function,
        );
    )*};
}

export! {
    "ibv_alloc_pd" => calls::alloc_pd,
    "ibv_dealloc_pd" => calls::dealloc_pd,
    "ibv_unimport_pd" => calls::unimport_pd,
    "ibv_close_device" => calls::close_device,
    "ibv_reg_mr" => calls::reg_mr,
    "ibv_reg_mr_iova" => calls::reg_mr_iova,
    "ibv_reg_mr_iova2" => calls::reg_mr_iova2,
    "ibv_reg_mr_ex" => calls::reg_mr_ex,
    "ibv_rereg_mr" => calls::rereg_mr,
    "ibv_dereg_mr" => calls::dereg_mr,
    "ibv_unimport_mr" => calls::unimport_mr,
    "ibv_cmd_dereg_mr" => calls::cmd_dereg_mr,
}

/// Being here, it also makes the linker take this module's object from an rlib.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = harm::warn_at_start;
