//! Finds out what a backend means by EINVAL. Most drivers say it of a bad buffer, some when they are out of regions, and
//! EFA when it is out of pages.
//!
//! One eviction cures a lack of regions. If it does not help, shorter and longer starts of the range are registered to
//! find where the refusals begin. If another eviction moves that point, pages are lacking. Otherwise the buffer is bad,
//! and is remembered so that another try costs no region.
//!
//! After a few bad buffers in a row, the search comes first, and nothing is evicted unless the refusals begin beyond what
//! was registered before those evictions.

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
    /// Evictions have cured nothing lately, so the next needs evidence of a limit.
    Doubting,
    /// One region has gone, which leaves room for a region of one page.
    HasEvicted,
    /// That did not help, and less is being asked for.
    HasEvictedInVain,
    /// As many bytes have gone as the request lacked.
    HasMadeRoom,
}

impl Miss<'_> {
    pub fn after_einval(&mut self, mut backend: Backend, plan: &Plan) -> Recovery {
        let Request { range, access, .. } = *self.request;
        if self.inquiry == Inquiry::NotBegun {
            let mut registry = state::lock();
            let refusals = self.domain.refusals_mut(&mut registry);
            if refusals.is_incurable(range, access) {
                self.inquiry = Inquiry::Pointless;
            } else if refusals.doubts() {
                self.inquiry = Inquiry::Doubting;
            } else {
                drop(registry);
                backend = self.begin_evicting(backend)?;
                if self.inquiry == Inquiry::HasEvicted {
                    return Ok((backend, Ok(())));
                }
            }
        }
        if self.inquiry != Inquiry::Pointless && self.ask_for_less(plan) {
            if self.inquiry == Inquiry::HasEvicted {
                self.inquiry = Inquiry::HasEvictedInVain;
            }
            return Ok((backend, Ok(())));
        }
        match self.ask_literally(plan, libc::EINVAL) {
            Ok(()) => Ok((backend, Ok(()))),
            Err(error) if self.inquiry == Inquiry::Pointless => Ok((backend, Err(self.or_full(error)))),
            Err(error) if self.inquiry == Inquiry::Doubting => self.evict_on_evidence(backend, error),
            Err(error) => self.make_room_if_that_helps(backend, error),
        }
    }

    fn begin_evicting(&mut self, backend: Backend) -> Result<Backend, Error> {
        self.domain.note_load(&mut state::lock());
        let (backend, has_evicted) = evict_one(backend)?;
        self.inquiry = if has_evicted { Inquiry::HasEvicted } else { Inquiry::Pointless };
        Ok(backend)
    }

    fn evict_on_evidence(&mut self, backend: Backend, error: Error) -> Recovery {
        let (_, refused) = self.find_refusal(&backend, false);
        let registry = state::lock();
        let bytes = self.domain.setup(&registry).device.pinning.bytes(self.first_pages(refused));
        if self.domain.has_had_room_for(&registry, bytes) {
            return Ok((backend, Err(error)));
        }
        drop(registry);
        let backend = self.begin_evicting(backend)?;
        self.level = Level::Exact;
        Ok((backend, if self.inquiry == Inquiry::HasEvicted { Ok(()) } else { Err(self.or_full(error)) }))
    }

    /// How many of the request's first pages the backend takes, and how many it refuses. The length doubles until it is
    /// refused, so little more is pinned than there is room for.
    fn find_refusal(&self, backend: &Backend, is_one_enough: bool) -> (usize, usize) {
        let (mut taken, mut refused) = (0, self.request.range.round_out(pages::size()).len() / pages::size());
        while refused - taken > 1 && !(is_one_enough && taken > 0) {
            let pages = (2 * taken).clamp(1, taken.midpoint(refused));
            *if self.probe(backend, pages) { &mut taken } else { &mut refused } = pages;
        }
        (taken, refused)
    }

    fn make_room_if_that_helps(&mut self, mut backend: Backend, error: Error) -> Recovery {
        let Request { range, access, .. } = *self.request;
        let longest_cured = self.domain.refusals(&state::lock()).longest_cured;
        let is_familiar = self.inquiry != Inquiry::HasMadeRoom && range.len() <= longest_cured;
        let (taken, refused) = self.find_refusal(&backend, is_familiar);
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

    /// For when nothing can be evicted: names the device's limit too, if this backend is known to mean that, or may.
    fn or_full(&self, error: Error) -> Error {
        let (registry, Request { range, access, .. }) = (state::lock(), *self.request);
        let refusals = self.domain.refusals(&registry);
        if refusals.is_incurable(range, access) {
            error
        } else if refusals.longest_cured > 0 || refusals.has_been_full {
            let cause = "the backend refused the range with errno {}, as it does when the device's limit on pages or \
                         regions is met, and nothing can be evicted";
            Error::reported(libc::EINVAL, cause).met(Limit::Device)
        } else if self.domain.usage(&registry).regions > 0
            && (self.domain.setup(&registry).device.explain)(libc::EINVAL).is_none()
        {
            let cause = "the backend refused the range with errno {}, and nothing can be evicted: either leased regions \
                         fill the device's limit on pages or regions, or the range is bad";
            Error::reported(libc::EINVAL, cause)
        } else {
            error
        }
    }

    /// Learns from a success.
    #[inline]
    pub fn close_inquiry(&self, registry: &mut Registry) {
        let (refusals, Request { range, access, .. }) = (self.domain.refusals_mut(registry), *self.request);
        match (self.inquiry, self.level) {
            // The local write that a cached region has was refused, as it will be next time.
            (Inquiry::HasEvicted | Inquiry::HasEvictedInVain, Level::Literal) => refusals.note_incurable(range, access),
            (_, Level::Literal) => {}
            // The window may have been all that was wrong.
            (Inquiry::HasEvictedInVain, _) => {
                refusals.note_futile();
                refusals.forget_within(range);
            }
            (Inquiry::HasEvicted | Inquiry::HasMadeRoom, _) => refusals.note_cured(),
            (Inquiry::NotBegun | Inquiry::Pointless | Inquiry::Doubting, _) => refusals.forget_within(range),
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
