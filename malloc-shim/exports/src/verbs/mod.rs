//! The interposer on other code's libibverbs calls. `RDMALLOC_VERBS` chooses what it does:
//!
//! - [`watch`] puts a hold on the heap memory under each region, from before the region is made
//!   until it has ended;
//! - [`serve`] answers registrations from a domain over the caller's PD, and leaves the rest to `watch`.
//!
//! A caller that finds libibverbs with `dlopen` and `dlsym` passes by the exports, with two
//! exceptions. The library's `ibv_reg_mr` calls `ibv_reg_mr_iova2` through its GOT, and every provider
//! ends a region with `ibv_cmd_dereg_mr`. Between them such a caller can be watched. It must never be
//! served, since it would hand our `ibv_mr` to the real `ibv_dereg_mr`: [`origin`] tells it apart.
//! Under `rdmalloc run`, a forwarder makes the look-ups of a caller that opens `libibverbs.so` find the exports.

mod abi;
mod calls;
mod harm;
mod library;
mod mode;
pub mod mvapich2;
mod object;
mod origin;
mod serve;
mod symbols;
mod table;
mod watch;

unsafe extern "C" {
    safe fn rdmalloc_is_live() -> core::ffi::c_int;
}
