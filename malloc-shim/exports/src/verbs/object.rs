//! The ELF objects that the process has loaded.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use rdmalloc_core::os::{Extent, pages};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

#[repr(C)]
struct Relocation {
    offset: usize,
    info: usize,
    addend: isize,
}

/// Calls `look` on each object until it has a result. The loader's list is locked meanwhile, so
/// `look` must not call the loader.
pub fn find_map<T>(mut look: impl FnMut(Object) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(Object) -> bool;

    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _size: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and passes the visitor on as it was given.
        let (info, visitor) = unsafe { (&*info, &mut *visitor.cast::<Visitor<'_>>()) };
        let headers = core::ptr::slice_from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        visitor(Object { base: info.dlpi_addr as usize, path: info.dlpi_name, headers }).into()
    }

    let mut found = None;
    let mut visitor: Visitor<'_> = &mut |object| {
        found = look(object);
        found.is_some()
    };
    // SAFETY: the visitor outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
    found
}

/// Valid inside [`find_map`], and afterwards only for an object that is kept loaded.
#[derive(Clone, Copy)]
pub struct Object {
    base: usize,
    path: *const c_char,
    headers: *const [Elf64_Phdr],
}

impl Object {
    /// # Safety
    /// The object that holds the address stays loaded for good.
    pub unsafe fn holding(address: usize) -> Option<Self> {
        find_map(|object| object.holds(address).then_some(object))
    }

    /// Empty for the program.
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader keeps the name as long as the object.
        unsafe { CStr::from_ptr(self.path) }
    }

    pub fn file_name(&self) -> &[u8] {
        self.path().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn holds(self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|segment| segment.contains(Extent::at(address, 1)))
    }

    fn segments(self, kind: u32) -> impl Iterator<Item = Extent> {
        // SAFETY: the headers stay mapped as long as the object.
        let headers = unsafe { &*self.headers }.iter().filter(move |header| header.p_type == kind);
        headers.map(move |header| Extent::at(self.base + header.p_vaddr as usize, header.p_memsz as usize))
    }

    fn dynamic_value(self, tag: usize) -> Option<usize> {
        let section = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the section is an array of tags and values.
        let entries = unsafe { core::slice::from_raw_parts(section.as_ptr().cast::<[usize; 2]>(), section.len() / 16) };
        entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader adds the base to these only where the section is writable.
    fn dynamic_table<T>(self, tag: usize) -> Option<*const T> {
        let value = self.dynamic_value(tag)?;
        Some(core::ptr::with_exposed_provenance(if value < self.base { self.base + value } else { value }))
    }

    /// The words in which the loader stores a symbol's address, for the object's own calls to it.
    pub fn slots_of(self, name: &CStr) -> impl Iterator<Item = &'static AtomicUsize> {
        let tables = self.dynamic_table::<Elf64_Sym>(DT_SYMTAB).zip(self.dynamic_table::<c_char>(DT_STRTAB));
        let relocations =
            [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(move |(start, size)| {
                let count = self.dynamic_value(size)? / size_of::<Relocation>();
                // SAFETY: the dynamic section describes the table.
                Some(unsafe { core::slice::from_raw_parts(self.dynamic_table::<Relocation>(start)?, count) })
            });
        relocations.flatten().filter_map(move |relocation| {
            let (symbols, names) = tables?;
            // SAFETY: a relocation names an entry of the symbol table, and that a string.
            let its_name = unsafe { CStr::from_ptr(names.add((*symbols.add(relocation.info >> 32)).st_name as usize)) };
            let slot = core::ptr::with_exposed_provenance_mut(self.base + relocation.offset);
            // SAFETY: a relocation of a function's address fills an aligned word.
            (its_name == name).then(|| unsafe { AtomicUsize::from_ptr(slot) })
        })
    }

    /// Runs `write` while the slot is writable, if it can be made so. One thread at a time may call this.
    pub fn unprotected(self, slot: &AtomicUsize, write: impl FnOnce()) {
        let page = Extent::at(slot.as_ptr().addr(), 1).round_out(pages::size());
        // The loader protects a page that the segment begins in, but not one that it ends in.
        let is_protected = self.segments(libc::PT_GNU_RELRO).any(|relro| relro.overlaps(page) && page.end <= relro.end);
        // SAFETY: the page stays readable, and gets back the protection that it had.
        let protect = |flags| !is_protected || unsafe { libc::mprotect(page.as_ptr().cast(), page.len(), flags) } == 0;
        if protect(libc::PROT_READ | libc::PROT_WRITE) {
            write();
            protect(libc::PROT_READ);
        }
    }
}
