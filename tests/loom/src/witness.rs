//! Stands for memory or a key, so that loom sees whether one use of it happens before the next.

use loom::cell::UnsafeCell;

#[derive(Default)]
pub struct Witness(UnsafeCell<bool>);

// SAFETY: loom stops the test at any race on the cell.
unsafe impl Sync for Witness {}

impl Witness {
    /// A use by the first owner.
    pub fn used(&self) {
        // SAFETY: as above.
        assert!(!self.0.with(|is_ended| unsafe { *is_ended }), "it was used after its end");
    }

    /// Its deregistration, or a use by the next owner.
    pub fn end(&self) {
        // SAFETY: as above.
        assert!(!self.0.with_mut(|is_ended| unsafe { is_ended.replace(true) }), "it ended twice");
    }
}
