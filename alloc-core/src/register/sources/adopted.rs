//! Memory that its owner vouches for, from `adopt` to `disown`. Nothing here reads or writes it.

use crate::os::avoided::{self, Plug};
use crate::os::{Error, Extent, errno, pages};
use crate::register::memory::chunks;
use crate::register::ops::{self, Permit};
use crate::register::state::{self, Adoption, AdoptionRoom, Registry, Selection};
use crate::register::types::{AdoptOptions, Dmabuf, Kinds};
use crate::span::map;

/// Has every domain cache a range as it does one large block, until it is disowned.
///
/// # Safety
/// Until then, the range keeps its pages, or else its identity changes with them. Its identity function is safe to
/// call from any thread, several at once, and does not unwind. Its dma-buf stays open.
pub unsafe fn adopt(address: *const u8, length: usize, options: &AdoptOptions) -> Result<(), Error> {
    let range = Extent::checked(address.expose_provenance(), length).ok_or(Error::WRAPS)?;
    if address.is_null() || range.is_empty() {
        return Err(Error::new(libc::EINVAL, "the range to adopt is empty, or starts at NULL"));
    }
    // What this call maps must not land there either.
    let _plug = (!pages::is_mapped(range)).then(|| Plug::over(range.round_out(pages::size())));
    avoided::install(&FIRST_IN);
    super::start();
    check_vacant(&state::lock(), range)?;
    let mut identity = 0;
    if let Some(dmabuf) = options.dmabuf {
        check_dmabuf(dmabuf, range)?;
        // SAFETY: the caller's promise.
        identity = unsafe { options.identity_at(range.start) }?;
    }
    let room = AdoptionRoom::new().ok_or(Error::NO_MEMORY)?;
    let mut registry = state::lock();
    check_vacant(&registry, range)?;
    Adoption::insert(&mut registry, room, range, *options).identity.set(&mut registry, identity);
    // These were made without the tag, and may reach outside. They go with their domains' next calls.
    registry.retire_over(Kinds::OWN_BOUNDED, range);
    Ok(())
}

fn check_vacant(registry: &Registry, range: Extent) -> Result<(), Error> {
    if let Some(other) = Adoption::overlapping(registry, range).next() {
        let cause = "the range overlaps another adopted range, of {} bytes";
        return Err(Error::new(libc::EEXIST, cause).with(other.extent().len()));
    }
    match map::first_span_in(range) {
        Some(_) => Err(Error::new(libc::EINVAL, "the range overlaps rdmalloc's heap, which needs no adopting")),
        None if chunks::any_over(registry, range) => {
            Err(Error::new(libc::EINVAL, "the range overlaps a pool's memory, which needs no adopting"))
        }
        None => Ok(()),
    }
}

fn check_dmabuf(Dmabuf { descriptor, offset }: Dmabuf, range: Extent) -> Result<(), Error> {
    // SAFETY: the command changes nothing.
    if errno::checked(|| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } as isize).is_err() {
        return Err(Error::new(libc::EBADF, "the dma-buf descriptor is not open"));
    }
    // The kernel demands this of a region's address and its offset.
    if offset as usize % pages::size() != range.start % pages::size() {
        let cause = "the dma-buf offset and the address must lie equally far into a page of {} bytes";
        return Err(Error::new(libc::EINVAL, cause).with(pages::size()));
    }
    offset.checked_add(range.len() as u64).map(drop).ok_or(Error::new(libc::EINVAL, "the dma-buf offset wraps around"))
}

/// Deregisters the range that starts at an address in every domain, and forgets it. After an error it is still adopted.
pub fn disown(address: *const u8) -> Result<(), Error> {
    let range = Adoption::unkept_at(&state::lock(), address.addr())?.extent();
    ops::invalidate(address, range.len())?;
    let mut registry = state::lock();
    let adoption = Adoption::unkept_at(&registry, address.addr())?;
    if registry.regions().lowest(Selection::any(Kinds::OWN_BOUNDED), adoption.extent()).is_some() {
        return Err(Error::new(libc::EBUSY, "the adopted range was leased meanwhile"));
    }
    adoption.remove(&mut registry);
    Ok(())
}

/// For a destructor, which cannot fail: disowns the range, or else forgets it and leaves its regions to go when they
/// can. False if it lasts until its pool has closed, or an acquire that is under way has ended.
pub fn abandon_adopted(address: *const u8) -> Result<bool, Error> {
    if disown(address).is_ok() {
        return Ok(true);
    }
    let mut registry = state::lock();
    let has_ended = Adoption::at(&registry, address.addr())?.abandon(&mut registry);
    drop(registry);
    ops::do_due(Permit::ALL_BACKENDS.releasing_pages());
    Ok(has_ended)
}

/// The options of the adopted range that contains this one, with the dma-buf offset of `address`. A backend may ask.
pub fn query_adopted(address: *const u8, length: usize) -> Option<AdoptOptions> {
    let range = Extent::checked(address.addr(), length.max(1)).filter(|_| Adoption::any_exists())?;
    let registry = state::lock();
    let adoption = Adoption::around(&registry, range)?;
    let (options, skipped) = (adoption.options(&registry), (range.start - adoption.extent().start) as u64);
    let dmabuf = options.dmabuf.map(|dmabuf| Dmabuf { offset: dmabuf.offset + skipped, ..dmabuf });
    Some(AdoptOptions { dmabuf, ..options })
}

static FIRST_IN: avoided::Search = first_in;

/// The first adopted range that overlaps this one.
fn first_in(range: Extent) -> Option<Extent> {
    Adoption::any_exists().then(|| Adoption::overlapping(&state::lock(), range).next().map(Adoption::extent))?
}
