//! Finds out what a backend means by EINVAL. Most drivers say it of a bad buffer, some when they are out of regions, and
//! EFA when it is out of pages.
//!
//! One eviction cures a lack of regions. If it does not help, shorter and longer starts of the range are registered to
//! find where the refusals begin. If another eviction moves that point, pages are lacking. Otherwise the buffer is bad,
//! and is remembered so that another try costs no region.

use super::Backend;
use super::miss::{Miss, Recovery, call_backend};
use super::room::{self, Amount};
use crate::os::{Error, Extent, Limit, pages};
use crate::register::memory::{Place, Request};
use crate::register::policy::budget::{self, Scope};
use crate::register::policy::tiles;
use crate::register::policy::window::{self, Level};
use crate::register::state::{self, Guard, Plan, Region, Registry};

/// How far one request has come in that.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Inquiry {
    #[default]
    NotBegun,
    /// Nothing can be evicted, or the buffer is known to be bad.
    Pointless,
    /// One region has gone, which leaves room for a region of one page.
    HasEvicted,
    /// As many bytes have gone as the request lacked.
    HasMadeRoom,
}

impl Miss<'_> {
    pub fn after_einval(&mut self, mut backend: Backend, plan: &Plan) -> Recovery {
        let Request { range, access, .. } = *self.request;
        if self.inquiry == Inquiry::NotBegun {
            self.inquiry = Inquiry::Pointless;
            if !self.domain.refusals(&state::lock()).is_incurable(range, access) {
                let has_evicted;
                (backend, has_evicted) = evict_one(backend)?;
                if has_evicted {
                    self.inquiry = Inquiry::HasEvicted;
                    return Ok((backend, Ok(())));
                }
            }
        }
        if self.inquiry != Inquiry::Pointless && self.ask_for_less(plan) {
            return Ok((backend, Ok(())));
        }
        match self.ask_literally(plan, libc::EINVAL) {
            Ok(()) => Ok((backend, Ok(()))),
            Err(error) if self.inquiry == Inquiry::Pointless => Ok((backend, Err(self.or_full(error)))),
            Err(error) => self.make_room_if_that_helps(backend, error),
        }
    }

    fn make_room_if_that_helps(&mut self, mut backend: Backend, error: Error) -> Recovery {
        let Request { range, access, .. } = *self.request;
        let longest_cured = self.domain.refusals(&state::lock()).longest_cured;
        let is_familiar = self.inquiry == Inquiry::HasEvicted && range.len() <= longest_cured;

        // In pages. The length doubles until it is refused, so little more is pinned than there is room for.
        let (mut taken, mut refused) = (0, range.round_out(pages::size()).len() / pages::size());
        while refused - taken > 1 && !(is_familiar && taken > 0) {
            let pages = (2 * taken).clamp(1, taken.midpoint(refused));
            *if self.probe(&backend, pages) { &mut taken } else { &mut refused } = pages;
        }
        let mut lacks_pages = taken > 0;
        if lacks_pages && !is_familiar {
            let has_evicted;
            (backend, has_evicted) = evict_one(backend)?;
            if !has_evicted {
                return Ok((backend, Err(self.or_full(error))));
            }
            lacks_pages = self.probe(&backend, refused);
        }
        let mut registry = state::lock();
        if !lacks_pages {
            self.domain.refusals_mut(&mut registry).note_incurable(self.first_pages(refused), access);
            return Ok((backend, Err(error)));
        }
        self.domain.refusals_mut(&mut registry).longest_cured = longest_cured.max(range.len());
        self.domain.note_no_room(&mut registry, range);
        let bytes_of = |range| self.domain.setup(&registry).device.pinning.bytes(range);
        let bytes = bytes_of(range) - bytes_of(self.first_pages(if is_familiar { taken } else { refused }));
        drop(registry);
        (self.inquiry, self.level) = (Inquiry::HasMadeRoom, Level::Exact);
        Ok((room::make(backend, Scope::Domain, Amount { regions: 0, bytes }, true)?.0, Ok(())))
    }

    fn first_pages(&self, count: usize) -> Extent {
        let range = self.request.range;
        Extent::at(range.round_out(pages::size()).start, count * pages::size()).clip(range)
    }

    /// Whether the backend takes the first pages of the request. It has them only for a moment.
    fn probe(&self, backend: &Backend, pages: usize) -> bool {
        let place = if matches!(self.request.place, Place::NewChunk) { Place::Unknown } else { self.request.place };
        let request = Request { range: self.first_pages(pages), place, ..*self.request };
        let Some(spare) = Region::spare() else { return false };
        let mut registry = state::lock();
        let plan = window::plan(&registry, self.domain, &request, Level::Literal);
        if budget::check_room(&registry, self.domain, plan.extent).is_err()
            || tiles::make_way(&mut registry, self.domain, plan.extent) != Ok(false)
        {
            return false;
        }
        let end_lease = |(mut registry, _): (Guard, _)| registry.end_lease(self.lease);
        let is_taken = call_backend(backend, registry, spare, &plan, &request, self.lease).map(end_lease).is_ok();
        let _ = backend.drain();
        is_taken
    }

    /// Names the device's limit too, if this backend is known to mean that.
    fn or_full(&self, error: Error) -> Error {
        let (registry, Request { range, access, .. }) = (state::lock(), *self.request);
        let refusals = self.domain.refusals(&registry);
        if refusals.longest_cured == 0 || refusals.is_incurable(range, access) {
            return error;
        }
        let cause = "the backend refused the range with errno {}, as it does when the device's limit on pages is met, \
                     and nothing can be evicted";
        Error::reported(libc::EINVAL, cause).met(Limit::Device)
    }

    /// Learns from a success.
    #[inline]
    pub fn close_inquiry(&self, registry: &mut Registry) {
        let (refusals, Request { range, access, .. }) = (self.domain.refusals_mut(registry), *self.request);
        match (self.inquiry, self.level) {
            // The local write that a cached region has was refused, as it will be next time.
            (Inquiry::HasEvicted, Level::Literal) => refusals.note_incurable(range, access),
            (_, Level::Literal) => {}
            // The device does fill up, so another process may have taken the room that was made for those in vain.
            (Inquiry::HasEvicted | Inquiry::HasMadeRoom, _) => refusals.forget_within(Extent::ALL),
            (Inquiry::NotBegun | Inquiry::Pointless, _) => refusals.forget_within(range),
        }
    }
}

/// Says whether a region has really gone, which one that is delayed or stranded has not.
fn evict_one(backend: Backend) -> Result<(Backend, bool), Error> {
    let before = room::deregistrations();
    let (backend, _) = room::make(backend, Scope::Domain, Amount::ONE, true)?;
    let _ = backend.drain();
    Ok((backend, room::deregistrations() != before))
}
