//! The domains that a pool serves. Each chunk has one region in each of them.

use crate::os::Error;
use crate::register::state::Domain;
use crate::register::types::Access;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

/// Enough for a ring on every core of a large node.
pub const MAX_MEMBERS: usize = 256;

#[derive(Clone, Copy)]
pub struct Member {
    /// Its place among a chunk's regions. The domain that the pool was opened on is the first.
    pub index: usize,
    pub domain: &'static Domain,
    pub access: Access,
}

/// They change under the pool's growth mutex, and only grow in number while it is open, so a reader takes no lock.
pub struct Members {
    /// Release and acquire publish the entries below it, which are relaxed.
    count: AtomicUsize,
    domains: [AtomicPtr<Domain>; MAX_MEMBERS],
    access: [AtomicU32; MAX_MEMBERS],
}

impl Members {
    pub(super) const fn new() -> Self {
        Self {
            count: AtomicUsize::new(0),
            domains: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            access: [const { AtomicU32::new(0) }; _],
        }
    }

    #[inline]
    pub fn index_of(&self, domain: &Domain) -> Option<usize> {
        self.domains.iter().take(self.count.load(Acquire)).position(|entry| ptr::eq(entry.load(Relaxed), domain))
    }

    pub fn get(&self, index: usize) -> Option<Member> {
        (index < self.count.load(Acquire)).then(|| Member {
            index,
            // SAFETY: `add` has stored a domain there, and domains live for good.
            domain: unsafe { &*self.domains[index].load(Relaxed) },
            access: Access::from_bits(self.access[index].load(Relaxed)).unwrap_or_default(),
        })
    }

    pub fn find(&self, domain: &Domain) -> Option<Member> {
        self.get(self.index_of(domain)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = Member> {
        (0..).map_while(|index| self.get(index))
    }

    /// What a domain would be if it were added next.
    pub fn candidate(&self, domain: &'static Domain, access: Access) -> Result<Member, Error> {
        match self.count.load(Relaxed) {
            _ if self.index_of(domain).is_some() => {
                Err(Error::new(libc::EEXIST, "the pool serves that domain already"))
            }
            MAX_MEMBERS => Err(Error::new(libc::ENOSPC, "a pool serves at most {} domains").with(MAX_MEMBERS)),
            index => Ok(Member { index, domain, access }),
        }
    }

    pub fn add(&self, Member { index, domain, access }: Member) {
        debug_assert!(index == self.count.load(Relaxed));
        self.domains[index].store(ptr::from_ref(domain).cast_mut(), Relaxed);
        self.access[index].store(access.bits(), Relaxed);
        self.count.store(index + 1, Release);
    }

    /// Takes out the newest, for a pool that is closing.
    pub fn pop(&self) -> Option<Member> {
        self.get(self.count.load(Relaxed).checked_sub(1)?).inspect(|last| self.count.store(last.index, Relaxed))
    }
}
