//! A backend that keeps a list of its regions, and fails when it is told to.

use rdmalloc::{Access, Backend, Domain, Keys, Options, Reuse};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Elements of a small block and of a large one.
pub const SIZES: [usize; 2] = [100, LARGE];
pub const LARGE: usize = 256 << 10;

type Fault = Option<fn() -> io::Error>;

#[derive(Default)]
pub struct Log {
    pub live: Vec<(u32, Range<usize>, Access)>,
    pub registrations: u32,
    pub on_register: Fault,
    pub on_deregister: Fault,
}

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Log>>);

impl Recorder {
    pub fn open(options: Options) -> (Domain, Self) {
        let recorder = Self::default();
        (Domain::new(recorder.clone(), options).unwrap(), recorder)
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What a key covers and allows, if it is live.
    pub fn region(&self, keys: Keys) -> Option<(Range<usize>, Access)> {
        self.log().live.iter().find(|(key, ..)| *key == keys.lkey()).map(|(_, range, access)| (range.clone(), *access))
    }

    /// Whether the domain has dropped its backend.
    pub fn is_closed(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

// SAFETY: there is no device, and no test frees a large block while it holds the log.
unsafe impl Backend for Recorder {
    unsafe fn register(&mut self, memory: *mut [u8], access: Access) -> io::Result<Keys> {
        let mut log = self.log();
        log.on_register.map_or(Ok(()), |fault| Err(fault()))?;
        log.registrations += 1;
        let key = log.registrations;
        log.live.push((key, memory.addr()..memory.addr() + memory.len(), access));
        Ok(Keys::new(key, key.into()))
    }

    unsafe fn deregister(&mut self, keys: Keys) -> io::Result<()> {
        let mut log = self.log();
        log.on_deregister.map_or(Ok(()), |fault| Err(fault()))?;
        log.live.retain(|(key, ..)| *key != keys.lkey());
        Ok(())
    }
}

/// Tests share the heap and its budget, so those that count take turns.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn under_each_policy_and_size(test: impl Fn(Domain, &Recorder, usize)) {
    let _alone = alone();
    for (reuse, size) in [Reuse::Revoke, Reuse::Keep].into_iter().flat_map(|reuse| SIZES.map(|size| (reuse, size))) {
        let (domain, recorder) = Recorder::open(Options::new().reuse(reuse));
        test(domain, &recorder, size);
    }
}

pub fn range_of<T>(memory: &[T]) -> Range<usize> {
    memory.as_ptr_range().start.addr()..memory.as_ptr_range().end.addr()
}

/// Whether the heap hands out this address again, for blocks of this size.
pub fn is_reused(address: usize, size: usize) -> bool {
    let blocks: Vec<Vec<u8>> = (0..(4 << 20) / size).map(|_| Vec::with_capacity(size)).collect();
    blocks.iter().any(|block| (block.as_ptr().addr()..block.as_ptr().addr() + size).contains(&address))
}
