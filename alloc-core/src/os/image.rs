//! The executable's own writable data, which stays on its pages for the life of the process.

use super::{Extent, pages};
use core::ffi::{c_int, c_void};

/// Its data and bss segments; the large code model has a second pair. Unused places are empty.
pub type Segments = [Extent; 4];

/// It takes the loader's lock, so no lock may be held.
pub fn writable_segments() -> Segments {
    let mut segments = Segments::default();
    // SAFETY: `visit` expects this pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut segments).cast()) };
    segments
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, segments: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid object with that many headers, and the caller's pointer.
    let (object, headers, segments, own_headers) = unsafe {
        let object = &*object;
        let headers = core::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        (object, headers, &mut *segments.cast::<Segments>(), libc::getauxval(libc::AT_PHDR))
    };
    if headers.as_ptr().addr() != own_headers as usize {
        return 0;
    }
    let extent =
        |header: &libc::Elf64_Phdr| Extent::at((object.dlpi_addr + header.p_vaddr) as usize, header.p_memsz as usize);
    // The loader makes the start of the data read-only.
    let sealed = headers.iter().find(|header| header.p_type == libc::PT_GNU_RELRO).map(extent).unwrap_or_default();
    let writable = headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0);
    let unsealed = writable.map(extent).map(|segment| match segment.overlaps(sealed) {
        true => segment.clip(Extent { start: sealed.end, ..Extent::ALL }),
        false => segment,
    });
    for (place, segment) in segments.iter_mut().zip(unsealed.filter(|segment| !segment.is_empty())) {
        *place = segment.round_out(pages::size());
    }
    1
}
