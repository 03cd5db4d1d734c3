//! Verbs. libibverbs is loaded at run time, so a build needs none of it; a test holds these few
//! layouts against the real ones.

use super::on_demand;
use crate::os::symbols::Library;
use crate::os::{Error, Isolated, Once, errno, launcher};
use crate::register::{self, Device, Dmabuf, Domain, Flags, Keys, Options};
use core::ffi::{c_int, c_uint, c_void};
use core::mem::{MaybeUninit, transmute};
use core::ptr::NonNull;

/// `ibv_pd`.
#[repr(C)]
pub struct ProtectionDomain {
    pub context: *mut c_void,
    pub handle: u32,
}

/// `ibv_mr`.
#[repr(C)]
pub struct MemoryRegion {
    pub context: *mut c_void,
    pub pd: *mut ProtectionDomain,
    pub addr: *mut c_void,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

/// `ibv_device_attr`.
#[repr(C)]
pub struct DeviceAttributes {
    before_max_mr_size: [u64; 10],
    pub max_mr_size: u64,
    page_size_cap: u64,
    vendor_id: u32,
    before_max_mr: [u32; 9],
    pub max_mr: c_int,
    rest: [u32; 23],
}

/// The `ibv_access_flags` that older kernels and libraries ignore or refuse.
const OPTIONAL_ACCESS: c_uint = 0x3ff0_0000;
const ACCESS_ON_DEMAND: c_uint = 1 << 6;
/// The vendor of EFA, whose `max_mr_size` is the most that all regions on the device may have together.
const AMAZON: u32 = 0x1d0f;

#[derive(Clone, Copy)]
struct Functions {
    reg_mr: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint) -> *mut MemoryRegion,
    reg_mr_iova2: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut MemoryRegion>,
    reg_dmabuf_mr: Option<unsafe extern "C" fn(*mut c_void, u64, usize, u64, c_int, c_uint) -> *mut MemoryRegion>,
    dereg_mr: unsafe extern "C" fn(*mut c_void) -> c_int,
    query_device: unsafe extern "C" fn(*mut c_void, *mut DeviceAttributes) -> c_int,
}

struct State {
    library: Library,
    functions: Once<Functions>,
}

static STATE: Isolated<State> = Isolated(State { library: Library::new(c"libibverbs.so.1"), functions: Once::empty() });

/// The libibverbs that domains call.
pub fn library() -> &'static Library {
    &STATE.library
}

#[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
fn functions() -> Option<Functions> {
    STATE.functions.get().copied().or_else(|| {
        let (symbol, version) = (|name, version| library().symbol(name, version), c"IBVERBS_1.1");
        // SAFETY: the symbols of these versions have these types.
        let found = unsafe {
            Functions {
                reg_mr: transmute(symbol(c"ibv_reg_mr", version)?),
                reg_mr_iova2: transmute(symbol(c"ibv_reg_mr_iova2", c"IBVERBS_1.8")),
                reg_dmabuf_mr: transmute(symbol(c"ibv_reg_dmabuf_mr", c"IBVERBS_1.12")),
                dereg_mr: transmute(symbol(c"ibv_dereg_mr", version)?),
                query_device: transmute(symbol(c"ibv_query_device", version)?),
            }
        };
        STATE.functions.offer(found);
        Some(found)
    })
}

unsafe extern "C" fn register<const MORE_ACCESS: c_uint>(
    pd: *mut c_void,
    address: *mut c_void,
    length: usize,
    access: c_uint,
    keys: *mut Keys,
) -> c_int {
    let Some(verbs) = functions() else { return libc::ENOTSUP };
    let dmabuf = register::query_adopted(address.cast(), length).and_then(|options| options.dmabuf);
    let iova = address.addr() as u64;
    errno::set(0);
    // SAFETY: the context is the PD, the domain passes valid keys, and a result is null or a region.
    unsafe {
        let region = match (dmabuf, verbs.reg_dmabuf_mr, verbs.reg_mr_iova2) {
            // The kernel refuses the on-demand flag for a dma-buf, whose exporter decides where its pages are.
            (Some(Dmabuf { descriptor, offset }), Some(reg_dmabuf_mr), _) => {
                reg_dmabuf_mr(pd, offset, length, iova, descriptor, access)
            }
            (Some(_), None, _) => return libc::ENOTSUP,
            (None, _, Some(reg_mr_iova2)) => reg_mr_iova2(pd, address, length, iova, access | MORE_ACCESS),
            (None, _, None) => (verbs.reg_mr)(pd, address, length, (access | MORE_ACCESS) & !OPTIONAL_ACCESS),
        };
        let Some(&MemoryRegion { lkey, rkey, .. }) = region.as_ref() else { return failure() };
        *keys = Keys { lkey, rkey: rkey.into(), handle: region.cast(), ..*keys };
    }
    0
}

fn explain(errno: i32) -> Option<Error> {
    let cause = "the device does not support this registration; a dma-buf needs rdma-core 34, Linux 5.12 and a driver that takes one";
    (errno == libc::ENOTSUP).then_some(Error::new(errno, cause))
}

/// The errno value of a call that has failed.
fn failure() -> c_int {
    Some(errno::get()).filter(|&errno| errno != 0).unwrap_or(libc::EIO)
}

unsafe extern "C" fn deregister(_: *mut c_void, keys: *const Keys) -> c_int {
    // SAFETY: the handle is the region that `register` made.
    match functions().map(|verbs| unsafe { (verbs.dereg_mr)((*keys).handle) }) {
        // Some providers return -1 where they should return the errno value.
        Some(-1) => failure(),
        status => status.unwrap_or(libc::ENOTSUP),
    }
}

/// Opens a domain over a protection domain.
///
/// # Safety
/// `pd` is an `ibv_pd` of the process's libibverbs that outlives the domain.
pub unsafe fn open(pd: NonNull<ProtectionDomain>, options: &Options) -> Result<&'static Domain, Error> {
    let verbs = functions().ok_or(Error::new(libc::ENOTSUP, "libibverbs.so.1 cannot be loaded; install rdma-core"))?;
    let mut attributes = MaybeUninit::<DeviceAttributes>::zeroed();
    // SAFETY: the caller's PD has an open context, and zeros are valid attributes.
    let (status, attributes) =
        unsafe { ((verbs.query_device)(pd.as_ref().context, attributes.as_mut_ptr()), attributes.assume_init()) };
    if status != 0 {
        return Err(Error::reported(status.saturating_abs(), "ibv_query_device failed with errno {}"));
    }
    let or_unlimited = |limit: usize| if limit == 0 { usize::MAX } else { limit };
    let share_of = |limit| (or_unlimited(limit) / 4 * 3 / launcher::ranks_on_node()).max(1);
    let mut device = Device {
        max_region_length: or_unlimited(attributes.max_mr_size as usize),
        fair_share: share_of(attributes.max_mr.max(0) as usize),
        fair_bytes: if attributes.vendor_id == AMAZON { share_of(attributes.max_mr_size as usize) } else { usize::MAX },
        may_hide_pages: true,
        explain,
        ..Device::new(register::<0>, deregister, pd.as_ptr().cast())
    };
    if options.flags.on_demand {
        // SAFETY: the caller's PD has an open context.
        device.pinning = unsafe { on_demand::pinning(pd.as_ref().context) }?;
        device.register = register::<ACCESS_ON_DEMAND>;
    }
    // SAFETY: verbs calls are safe from any thread, and the caller keeps the PD.
    unsafe { Domain::open(device, &Options { flags: Flags { background: true, ..options.flags }, ..*options }) }
}
