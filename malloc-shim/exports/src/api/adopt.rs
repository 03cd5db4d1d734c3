//! Memory that the caller owns.

use super::answer;
use super::sized::WithSize;
use core::ffi::{c_int, c_void};
use core::ptr;
use rdmalloc_core::os::Error;
use rdmalloc_core::register::{self, AdoptOptions, Dmabuf, Identity};

const DMABUF: u32 = 1;

/// `rdmalloc_adopt_options`.
#[repr(C)]
struct RawOptions {
    tag: u64,
    flags: u32,
    dmabuf_fd: c_int,
    dmabuf_offset: u64,
    identity: Option<unsafe extern "C" fn(*mut c_void, *const c_void, *mut u64) -> c_int>,
    context: *mut c_void,
}

impl RawOptions {
    fn parse(&self) -> Result<AdoptOptions, Error> {
        let dmabuf = match self.flags {
            DMABUF => Some(Dmabuf { descriptor: self.dmabuf_fd, offset: self.dmabuf_offset }),
            // -1 is how C says that there is none.
            0 if self.dmabuf_fd <= 0 && self.dmabuf_offset == 0 => None,
            0 => return Err(Error::new(libc::EINVAL, "options has a dma-buf, but not the flag RDMALLOC_ADOPT_DMABUF")),
            flags => {
                let unknown = (flags & !DMABUF) as usize;
                return Err(Error::new(libc::EINVAL, "options.flags has unknown bits, of value {}").with(unknown));
            }
        };
        let identity = self.identity.map(|identify| Identity { identify, context: self.context });
        Ok(AdoptOptions { tag: self.tag, dmabuf, identity })
    }

    fn of(AdoptOptions { tag, dmabuf, identity }: AdoptOptions) -> Self {
        Self {
            tag,
            flags: dmabuf.map_or(0, |_| DMABUF),
            dmabuf_fd: dmabuf.map_or(-1, |dmabuf| dmabuf.descriptor),
            dmabuf_offset: dmabuf.map_or(0, |dmabuf| dmabuf.offset),
            identity: identity.map(|identity| identity.identify),
            context: identity.map_or(ptr::null_mut(), |identity| identity.context),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_adopt(address: *const u8, length: usize, options: *const WithSize<RawOptions>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe { register::adopt(address, length, &WithSize::read(options)?.parse()?) })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_disown(address: *const u8) -> c_int {
    answer(|| register::disown(address))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_abandon(address: *const u8) -> c_int {
    answer(|| register::abandon_adopted(address).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_query_adopted(
    address: *const u8,
    length: usize,
    options: *mut WithSize<RawOptions>,
) -> c_int {
    let absent = Error::new(libc::ENOENT, "the range does not lie within one adopted range");
    let found = || register::query_adopted(address, length).map(RawOptions::of).ok_or(absent);
    // SAFETY: the header's contract.
    answer(|| unsafe { WithSize::write(options, found) })
}
