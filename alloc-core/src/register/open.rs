//! Opening a domain, which starts everything that the cache needs.

use super::memory::{self, notifier};
use super::policy::budget;
use super::state::{self, Domain, Setup};
use super::types::{Device, Options, Pinning, Reuse};
use super::{inspect, ops, sources};
use crate::heap;
use crate::os::settings::REUSE;
use crate::os::{Error, barrier};
use crate::span::background;

impl Domain {
    /// Opens a domain. It allocates.
    ///
    /// # Safety
    /// Until the domain is closed, the device's functions must be safe to call with its context, one
    /// at a time, from any thread that guarantee 7 and the flags allow. They must not unwind.
    pub unsafe fn open(mut device: Device, options: &Options) -> Result<&'static Domain, Error> {
        if options.flags.on_demand && !device.pinning.is_on_demand() {
            return Err(Error::new(libc::ENOTSUP, "only a verbs domain has on-demand paging"));
        }
        if options.flags.on_demand && options.flags.no_overlap {
            return Err(Error::new(libc::EINVAL, "a domain cannot both page on demand and forbid overlaps"));
        }
        if options.max_region_length != 0 {
            device.max_region_length = device.max_region_length.min(options.max_region_length);
            if let Pinning::OnDemand { implicit } = &mut device.pinning {
                *implicit = false;
            }
        }
        sources::start();
        sources::protect_domains();
        inspect::report_leases_at_exit_if_checked();
        if options.flags.notifier {
            notifier::domain_opened()?;
        }
        barrier::prepare();
        memory::find_static_data();
        heap::expect_registrations();
        let reuse = options.reuse.unwrap_or(if REUSE.is("keep") { Reuse::Keep } else { Reuse::Revoke });
        let setup = Setup { device, reuse, flags: options.flags, shares_memlock: budget::adapt_to(&device) };
        let domain = take_record(setup, options);
        budget::read_defaults();
        background::domain_opened();
        domain.ok_or(Error::NO_MEMORY).inspect_err(|_| ops::dismiss_threads(options.flags))
    }
}

fn take_record(setup: Setup, options: &Options) -> Option<&'static Domain> {
    let reused = state::lock().open_domain(setup, options.limits);
    reused.or_else(|| {
        let record = Domain::new_record(setup)?;
        let mut registry = state::lock();
        registry.add_domain_record(record);
        registry.open_domain(setup, options.limits)
    })
}
