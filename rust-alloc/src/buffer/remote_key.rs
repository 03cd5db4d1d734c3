//! One exposure's hold on a remote key.
//!
//! The core gives each exact lease a region of its own, so that it can always be revoked. Readers of one immutable
//! value would then pin it once each. So they share one lease, which the last of them ends.

use crate::domain::RegionData;
use crate::{Access, Domain, Keys, Lease, Mode, Result};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// What a peer is given.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub address: usize,
    pub size: usize,
    pub access: Access,
    pub mode: Mode,
}

impl Grant {
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
    }

    #[inline(always)]
    fn lease(&self, domain: &Domain) -> Result<Lease<'static>> {
        domain.lease(ptr::with_exposed_provenance(self.address), self.size, self.access, self.mode)
    }
}

/// A key in one domain. Dropping it leaves the key cached.
pub(super) enum RemoteKey {
    Alone(Lease<'static>),
    Shared(Reader),
}

impl RemoteKey {
    /// A key with a lease of its own.
    #[inline(always)]
    pub fn alone(domain: &Domain, grant: &Grant) -> Result<Self> {
        grant.lease(domain).map(Self::Alone)
    }

    /// The key that all readers of these bytes have. The bytes must not change while this lives.
    pub fn shared(domain: &Domain, grant: &Grant) -> Result<Self> {
        debug_assert!(grant.access == Access::REMOTE_READ && grant.mode == Mode::EXACT);
        Reader::join(domain, grant).map(Self::Shared)
    }

    #[inline]
    pub fn keys(&self) -> Keys {
        match self {
            Self::Alone(lease) => lease.keys(),
            Self::Shared(reader) => reader.keys,
        }
    }

    #[inline]
    pub fn region_data<T: 'static>(&self) -> Option<&T> {
        match self {
            Self::Alone(lease) => lease.region_data(),
            // SAFETY: the readers' lease lasts until each has left, which takes a `&mut`.
            Self::Shared(reader) => unsafe { reader.data.get() },
        }
    }

    /// Revokes the key, unless other readers have it. After a success this holds nothing, and its keys are zero.
    pub fn revoke(&mut self) -> Result<()> {
        match self {
            Self::Alone(lease) => lease.revoke_in_place(),
            Self::Shared(reader) => reader.leave(Lease::revoke_in_place),
        }
    }
}

/// The values that have readers in one domain, by address and size.
///
/// Its lock is never held across a backend call. Hence a B-tree: a hash table would free large blocks as it grew.
#[derive(Default)]
pub(crate) struct SharedValues(Mutex<BTreeMap<(usize, usize), Weak<Value>>>);

struct Value {
    range: (usize, usize),
    table: Arc<SharedValues>,
    /// Held while the key is made or revoked, so that a reader who comes meanwhile waits, and pins nothing more.
    key: Mutex<Key>,
}

struct Key {
    readers: usize,
    /// Empty while there is no reader.
    lease: Lease<'static>,
}

/// Nothing panics under these locks, since a backend's panic is caught below them.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedValues {
    fn find_or_add(self: &Arc<Self>, range: (usize, usize)) -> Arc<Value> {
        let mut values = lock(&self.0);
        let entry = values.entry(range).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let key = Mutex::new(Key { readers: 0, lease: Lease::empty() });
            let value = Arc::new(Value { range, table: Arc::clone(self), key });
            *entry = Arc::downgrade(&value);
            value
        })
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        let mut values = lock(&self.table.0);
        // A new reader may have replaced the entry since the last one left.
        if values.get(&self.range).is_some_and(|entry| entry.strong_count() == 0) {
            values.remove(&self.range);
        }
    }
}

pub(super) struct Reader {
    keys: Keys,
    data: RegionData,
    /// `None` once it has left.
    value: Option<Arc<Value>>,
}

impl Reader {
    fn join(domain: &Domain, grant: &Grant) -> Result<Self> {
        // A forked child is refused here, before it can take the parent's key, or a lock whose holder it lacks.
        drop(Grant { size: 0, ..*grant }.lease(domain)?);
        let value = domain.shared_values().find_or_add((grant.address, grant.size));
        let mut key = lock(&value.key);
        if key.readers == 0 {
            key.lease = grant.lease(domain)?;
        }
        key.readers += 1;
        let (keys, data) = (key.lease.keys(), key.lease.raw_region_data());
        drop(key);
        Ok(Self { keys, data, value: Some(value) })
    }

    /// The last reader calls `end`, and is still a reader if that fails.
    fn leave(&mut self, end: impl FnOnce(&mut Lease<'static>) -> Result<()>) -> Result<()> {
        let Some(value) = &self.value else { return Ok(()) };
        let mut key = lock(&value.key);
        if key.readers == 1 {
            end(&mut key.lease)?;
        }
        key.readers -= 1;
        drop(key);
        (self.keys, self.data, self.value) = Default::default();
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.leave(|lease| {
            *lease = Lease::empty();
            Ok(())
        });
    }
}
