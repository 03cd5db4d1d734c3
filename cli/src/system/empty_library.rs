//! Writes a shared library that has no code and no symbols, only dependencies.
//!
//! Cargo installs nothing but programs, and a compute node has no linker, so the program makes the file itself. It has
//! no section headers: the loader needs none, and a linker cannot use a library without them.

use elf::abi::*;

#[cfg(target_arch = "x86_64")]
const MACHINE: u16 = EM_X86_64;
#[cfg(target_arch = "aarch64")]
const MACHINE: u16 = EM_AARCH64;

/// The largest page of any supported machine.
const PAGE: u64 = 64 << 10;
const HEADER_SIZE: u64 = 64;
const SEGMENT_SIZE: u64 = 56;
const SEGMENTS: u64 = 3;
const SYMBOL_SIZE: u64 = 24;
/// One bucket and one chain, both empty.
const HASH_TABLE: [u32; 4] = [1, 1, 0, 0];

// The file holds these parts in this order, and then the strings. It is mapped whole, so offsets are addresses too.
const HASH_AT: u64 = HEADER_SIZE + SEGMENTS * SEGMENT_SIZE;
const SYMBOLS_AT: u64 = HASH_AT + size_of_val(&HASH_TABLE) as u64;
const DYNAMIC_AT: u64 = SYMBOLS_AT + SYMBOL_SIZE;

/// `entries` are those of the dynamic section that name a string, such as `DT_NEEDED`.
pub fn image(entries: &[(i64, &str)]) -> Vec<u8> {
    let (mut dynamic, mut strings) = (Vec::new(), vec![0]);
    for &(tag, text) in entries {
        dynamic.push((tag, strings.len() as u64));
        strings.extend(text.bytes().chain([0]));
    }
    dynamic.extend([(DT_HASH, HASH_AT), (DT_SYMTAB, SYMBOLS_AT), (DT_SYMENT, SYMBOL_SIZE)]);
    dynamic.push((DT_STRSZ, strings.len() as u64));
    let dynamic_size = 16 * (dynamic.len() as u64 + 2);
    dynamic.extend([(DT_STRTAB, DYNAMIC_AT + dynamic_size), (DT_NULL, 0)]);

    let mut file = header();
    file.extend(segment(PT_LOAD, 0, DYNAMIC_AT + dynamic_size + strings.len() as u64, PAGE));
    file.extend(segment(PT_DYNAMIC, DYNAMIC_AT, dynamic_size, 8));
    // Without it, the loader would make every stack executable.
    file.extend(segment(PT_GNU_STACK, 0, 0, 16));
    file.extend(HASH_TABLE.into_iter().flat_map(u32::to_le_bytes));
    file.extend([0; SYMBOL_SIZE as usize]);
    file.extend(dynamic.into_iter().flat_map(|(tag, value)| [tag as u64, value]).flat_map(u64::to_le_bytes));
    file.extend(strings);
    file
}

/// An `Elf64_Ehdr`.
fn header() -> Vec<u8> {
    let mut header = [ELFMAGIC, [ELFCLASS64, ELFDATA2LSB, EV_CURRENT, ELFOSABI_SYSV], [0; 4], [0; 4]].concat();
    header.extend([ET_DYN, MACHINE].into_iter().flat_map(u16::to_le_bytes));
    header.extend(u32::from(EV_CURRENT).to_le_bytes());
    let (entry, segments_at, sections_at, flags) = (0, HEADER_SIZE, 0, 0u32);
    header.extend([entry, segments_at, sections_at].into_iter().flat_map(u64::to_le_bytes));
    header.extend(flags.to_le_bytes());
    header.extend([HEADER_SIZE, SEGMENT_SIZE, SEGMENTS, 0, 0, 0].into_iter().flat_map(|n| (n as u16).to_le_bytes()));
    header
}

/// An `Elf64_Phdr`. It is writable because the loader relocates the dynamic section in place.
fn segment(kind: u32, at: u64, size: u64, alignment: u64) -> impl Iterator<Item = u8> {
    let places = [at, at, at, size, size, alignment].into_iter().flat_map(u64::to_le_bytes);
    [kind, PF_R | PF_W].into_iter().flat_map(u32::to_le_bytes).chain(places)
}
