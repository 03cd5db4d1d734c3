//! The two devices: a stand-in, and rdmalloc's own io_uring backend on a real ring, watched at its system call.

use super::faults::{self, Site};
use super::system::unwatched;
use crate::oracle::{self, Key, Region, call};
use crate::script::DomainSpec;
use io_uring::{IoUring, opcode, types};
use rdmalloc_core::backend;
use rdmalloc_core::os::{Error, Extent, pages};
use rdmalloc_core::register::{self, Access, Domain, Keys, Limits};
use std::ffi::{c_int, c_uint, c_void};
use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

pub(crate) struct Device {
    pub number: usize,
    pub spec: DomainSpec,
    pub limits: Mutex<Limits>,
    /// Registrations and deregistrations that succeeded, then those that failed.
    pub calls: [AtomicU64; 4],
    pub has_slow_peers: AtomicBool,
    pub has_hooks: AtomicBool,
    /// Those that the hooks have heard of, and not yet of their end.
    pub hooked_regions: AtomicUsize,
    ring: Mutex<Option<Ring>>,
    next_key: AtomicU32,
    is_busy: AtomicBool,
    is_closed: AtomicBool,
}

struct Ring {
    ring: IoUring,
    pipe: (PipeReader, PipeWriter),
}

static RINGS: Mutex<Vec<(c_int, &'static Device)>> = Mutex::new(Vec::new());

pub fn has_io_uring() -> bool {
    unwatched(|| IoUring::new(1).is_ok_and(|ring| ring.submitter().register_buffers_sparse(1).is_ok()))
}

impl Device {
    /// It lives for good, so that a call after its domain has closed is caught.
    pub fn new(spec: DomainSpec) -> &'static Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let ring = spec.io_uring.then(|| unwatched(|| Ring::new(spec.room))).flatten();
        Box::leak(Box::new(Self {
            number: COUNT.fetch_add(1, Relaxed),
            spec,
            limits: Mutex::new(spec.options.limits),
            calls: Default::default(),
            has_slow_peers: AtomicBool::new(false),
            has_hooks: AtomicBool::new(false),
            hooked_regions: AtomicUsize::new(0),
            ring: Mutex::new(ring),
            next_key: AtomicU32::new(0),
            is_busy: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }))
    }

    pub fn open(&'static self) -> Result<&'static Domain, Error> {
        let Some(descriptor) = self.ring.lock().unwrap().as_ref().map(|ring| ring.ring.as_raw_fd()) else {
            let context = std::ptr::from_ref(self).cast_mut().cast();
            let device = register::Device {
                close: Some(close),
                pinning: self.spec.pinning,
                ..register::Device::new(reg, dereg, context)
            };
            // SAFETY: the functions expect this context, which lives for good.
            return unsafe { Domain::open(device, &self.spec.options) };
        };
        // SAFETY: the ring stays until `shut`.
        let domain = unsafe { backend::io_uring::open(descriptor, 0, self.spec.room as u32, &self.spec.options) }?;
        RINGS.lock().unwrap().push((descriptor, self));
        Ok(domain)
    }

    /// Once its domain has closed, or has failed to open.
    pub fn shut(&self) {
        self.is_closed.store(true, Relaxed);
        RINGS.lock().unwrap().retain(|(_, device)| device.number != self.number);
        unwatched(|| *self.ring.lock().unwrap() = None);
        oracle::forbid(oracle::lock().regions_of(self.number), "a closed domain left a region", self.number);
        assert_eq!(self.hooked_regions.load(Relaxed), 0, "the hooks did not hear of each region's end");
    }

    /// Reads up to eight bytes through a key, if the device is real.
    pub fn read(&self, lkey: u32, range: Extent) -> Option<Vec<u8>> {
        Some(self.ring.lock().unwrap().as_mut()?.read(lkey, range))
    }

    /// A slow peer explains a failure of the running call, as a fault does.
    pub(super) fn ask_peers(&self) -> Result<(), i32> {
        let is_slow = self.has_slow_peers.load(Relaxed);
        call::note(|events| events.faults += u32::from(is_slow));
        if is_slow { Err(libc::EAGAIN) } else { Ok(()) }
    }

    /// Holds a call of the backend or of a hook to guarantee 7.
    pub(super) fn as_backend<T>(&self, work: impl FnOnce() -> T) -> T {
        let (call, flags) = (call::current(), self.spec.options.flags);
        assert!(!self.is_closed.load(Relaxed), "the backend of a closed domain was called in {}", call.name);
        assert!(call.may_call_backends, "guarantee 7: a backend was called in {}", call.name);
        assert!(call::is_running() || flags.background, "guarantee 7: rdmalloc's own thread called this backend");
        let is_named = call.names.contains(&Some(self.number));
        assert!(is_named || !flags.defer, "guarantee 7: a deferring backend was called in {}", call.name);
        assert!(!self.is_busy.swap(true, Relaxed), "guarantee 7: two calls of one backend overlap");
        super::reenter();
        let outcome = work();
        self.is_busy.store(false, Relaxed);
        outcome
    }

    fn backend_call(&self, site: Site, work: impl FnOnce(Result<(), i32>) -> Result<(), i32>) -> Result<(), i32> {
        let outcome = self.as_backend(|| work(faults::at(site)));
        if site != Site::OpenOrClose && outcome != Err(libc::EAGAIN) {
            self.calls[usize::from(site == Site::Deregister) + 2 * usize::from(outcome.is_err())].fetch_add(1, Relaxed);
        }
        outcome
    }

    fn register(
        &self,
        extent: Extent,
        lkey: u32,
        access: Option<Access>,
        pin: impl FnOnce() -> Result<(), i32>,
    ) -> Result<(), i32> {
        self.backend_call(Site::Register, |fault| {
            let mut request = call::current().request.expect("only an acquire registers");
            let mut may_be_probe = false;
            call::note(|events| {
                may_be_probe = events.was_invalid;
                // To learn what EINVAL means, a miss registers the first pages of its range for a moment.
                if events.was_invalid && extent.start == request.range.start {
                    request.range = request.range.clip(extent);
                }
                events.was_invalid |= fault == Err(libc::EINVAL);
            });
            fault?;
            let is_on_demand = self.spec.options.flags.on_demand;
            if extent != request.range && !is_on_demand {
                assert!(unwatched(|| pages::is_mapped(extent)), "{extent:x?} is to be registered, and has a hole");
            }
            if self.spec.options.flags.no_overlap {
                oracle::forbid(oracle::lock().regions_on(self.number, extent), "two regions share a page", extent);
            }
            let longest = self.spec.options.max_region_length;
            assert!(longest == 0 || extent.len() <= longest, "{extent:x?} is longer than max_region_length");
            pin().inspect_err(|_| call::note(|events| events.refusals += 1))?;
            call::note(|events| events.registrations += 1);
            let (key, is_deferred) = (Key { device: self.number, lkey }, self.spec.options.flags.defer);
            let (reusable, is_exact_fit) =
                (request.reusable, extent == request.range || self.spec.options.flags.no_overlap);
            let region = Region {
                extent,
                key,
                access,
                reusable,
                is_deferred,
                is_on_demand,
                is_exact_fit,
                made_in: call::current().number,
                is_spent: false,
                is_stale: false,
                is_stranded: false,
                is_delayed: false,
                may_be_probe,
            };
            let limits = *self.limits.lock().unwrap();
            oracle::lock().register(region, &request, limits);
            Ok(())
        })
    }

    fn deregister(&self, lkey: u32, unpin: impl FnOnce() -> Result<(), i32>) -> Result<(), i32> {
        self.backend_call(Site::Deregister, |fault| {
            let outcome = fault
                .and_then(|()| if self.has_hooks.load(Relaxed) { Ok(()) } else { self.ask_peers() })
                .and_then(|()| unpin());
            oracle::lock().deregister(Key { device: self.number, lkey }, outcome);
            outcome
        })
    }
}

unsafe extern "C" fn reg(
    device: *mut c_void,
    start: *mut c_void,
    length: usize,
    bits: c_uint,
    keys: *mut Keys,
) -> c_int {
    // SAFETY: the context is the device, and rdmalloc passes valid keys.
    let (device, keys) = unsafe { (&*device.cast::<Device>(), &mut *keys) };
    assert_eq!((keys.addr, keys.length), (start, length));
    keys.lkey = device.next_key.fetch_add(1, Relaxed);
    keys.rkey = !u64::from(keys.lkey);
    let access = Access::from_bits(bits).ok().filter(|access| access.bits() == bits).expect("the rights are valid");
    let pin = || match device.spec.room {
        room @ 1.. if oracle::lock().regions_of(device.number).count() >= room => Err(libc::ENOMEM),
        _ => Ok(()),
    };
    device.register(Extent::at(start.addr(), length), keys.lkey, Some(access), pin).err().unwrap_or(0)
}

unsafe extern "C" fn dereg(device: *mut c_void, keys: *const Keys) -> c_int {
    // SAFETY: as in `reg`.
    let (device, keys) = unsafe { (&*device.cast::<Device>(), &*keys) };
    assert_eq!(keys.rkey, !u64::from(keys.lkey));
    device.deregister(keys.lkey, || Ok(())).err().unwrap_or(0)
}

unsafe extern "C" fn close(device: *mut c_void) -> c_int {
    // SAFETY: as in `reg`.
    unsafe { &*device.cast::<Device>() }.backend_call(Site::OpenOrClose, |fault| fault).err().unwrap_or(0)
}

/// An `io_uring_register` call.
pub(super) fn watch_ring(arguments: [usize; 6], kernel: impl FnOnce() -> Result<usize, i32>) -> Result<usize, i32> {
    const BUFFERS_UPDATE: c_uint = 16;
    #[repr(C)]
    struct Update {
        slot: u32,
        buffer: *const libc::iovec,
    }
    let [descriptor, operation, update, ..] = arguments;
    let device = RINGS.lock().unwrap().iter().find(|ring| ring.0 == descriptor as c_int).map(|ring| ring.1);
    let Some(device) = device.filter(|_| operation as c_uint == BUFFERS_UPDATE) else {
        return faults::at(Site::OpenOrClose).and_then(|()| kernel());
    };
    // SAFETY: that is how the operation's argument begins.
    let (slot, buffer) = unsafe {
        let update = &*std::ptr::with_exposed_provenance::<Update>(update);
        (update.slot, *update.buffer)
    };
    match Extent::at(buffer.iov_base.addr(), buffer.iov_len) {
        extent if extent.is_empty() => device.deregister(slot, || kernel().map(drop)),
        extent => device.register(extent, slot, None, || kernel().map(drop)),
    }
    .map(|()| 1)
}

impl Ring {
    /// Without privileges a ring's own pages count against `RLIMIT_MEMLOCK`, which regions may have used up.
    fn new(slots: usize) -> Option<Self> {
        let ring = IoUring::new(1).inspect_err(|error| assert_eq!(error.raw_os_error(), Some(libc::ENOMEM))).ok()?;
        if slots != 0 {
            ring.submitter().register_buffers_sparse(slots as u32).unwrap();
        }
        Some(Self { ring, pipe: std::io::pipe().unwrap() })
    }

    fn read(&mut self, lkey: u32, range: Extent) -> Vec<u8> {
        let pipe = types::Fd(self.pipe.1.as_raw_fd());
        let write = opcode::WriteFixed::new(pipe, range.as_ptr(), range.len() as u32, lkey as u16).build();
        // SAFETY: the kernel reads only the pages that the slot has pinned.
        unsafe { self.ring.submission().push(&write) }.unwrap();
        while self.ring.completion().is_empty() {
            let _ = self.ring.submit_and_wait(1);
        }
        let result = self.ring.completion().next().unwrap().result();
        assert_eq!(result, range.len() as i32, "slot {lkey} cannot be read at {range:x?}");
        let mut bytes = vec![0; range.len()];
        self.pipe.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}
