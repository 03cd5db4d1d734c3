//! Small blocks that pass between threads.

use crate::execution::spawn;
use crate::heap::{self, classes::MAX_SMALL};
use crate::register;
use crate::witness::Witness;
use std::sync::Arc;

/// A span has four of these, and each goes home alone.
fn allocate() -> usize {
    heap::allocate(MAX_SMALL).expose_provenance()
}

pub fn free(block: usize) {
    // SAFETY: each scenario frees a block once.
    unsafe { heap::free(std::ptr::with_exposed_provenance_mut(block)) }
}

/// Blocks that other threads are to free, and that may then be allocated again.
struct Lent([(usize, Witness); 2]);

impl Lent {
    fn new() -> Arc<Self> {
        Arc::new(Self([(); _].map(|()| (allocate(), Witness::default()))))
    }

    fn free(&self, index: usize) {
        self.0[index].1.used();
        free(self.0[index].0);
    }

    fn allocate(&self) -> usize {
        let block = allocate();
        self.0.iter().filter(|lent| lent.0 == block).for_each(|lent| lent.1.end());
        block
    }
}

fn nothing_is_lost_or_shared(lent: &Lent, mut blocks: Vec<usize>) {
    blocks.sort();
    assert!(blocks.is_sorted_by(|block, next| block + MAX_SMALL <= *next), "a block was handed out twice");
    blocks.into_iter().for_each(free);
    heap::flush();
    let span = register::query(std::ptr::without_provenance(lent.0[0].0)).unwrap();
    assert_eq!((register::stats().live_bytes, span.state), (0, register::SpanState::Free), "a block was lost");
}

/// Two threads push onto an inbox while its owner empties it. One has a heap, and so an outbox.
pub fn remote_free() {
    let lent = Lent::new();
    let others = [0, 1].map(|index| {
        let lent = lent.clone();
        spawn(move || {
            if index == 1 {
                free(heap::allocate(1).expose_provenance());
            }
            lent.free(index);
        })
    });
    let own = vec![lent.allocate(), lent.allocate()];
    others.into_iter().for_each(|thread| thread.join().unwrap());
    nothing_is_lost_or_shared(&lent, own);
}

/// A thread exits while its blocks are freed, by a new thread that may get its heap, and by one that may take its spans.
pub fn thread_exit() {
    free(heap::allocate(1).expose_provenance());
    let (sender, receiver) = loom::sync::mpsc::channel();
    let leaving = spawn(move || sender.send(Lent::new()).unwrap());
    let lent = receiver.recv().unwrap();
    let shared = lent.clone();
    let arriving = spawn(move || (shared.allocate(), shared.free(0)).0);
    let own = lent.allocate();
    lent.free(1);
    leaving.join().unwrap();
    nothing_is_lost_or_shared(&lent, vec![own, arriving.join().unwrap()]);
}
