//! Who tells the cache that memory is going, or that it is time to act: the heap, owners, other code, `fork`, and the clock.

mod adopted;
mod foreign;
mod fork;
mod heap;
mod shedding;
mod time;

pub use adopted::{abandon_adopted, adopt, disown, query_adopted};
pub use foreign::Foreign;
pub use fork::{prepare_for_fork, protect_domains};
pub use heap::foreign_reuses;

use crate::register::memory::chunks;
use crate::register::pool;
use crate::span::{Holder, holder};

static HOLDER: Holder = Holder {
    freed: heap::freed,
    pool_freed: pool::free,
    pool_block: chunks::block_in_use,
    clear: heap::clear,
    first_obstacle: heap::first_obstacle,
    awaits_owners: heap::awaits_owners,
    shed: shedding::shed,
    is_leased: heap::is_leased,
    stays_registered: heap::stays_registered,
    is_idle: heap::is_idle,
    tick: time::tick,
    longest_pause: time::longest_pause,
};

/// Has the heap and `fork` call the cache. Call this before the first region is made.
pub fn start() {
    if holder::get().is_none() {
        crate::heap::start();
        prepare_for_fork();
        holder::install(&HOLDER);
    }
}
