//! The heap's figures in glibc's forms, where the whole heap appears as one arena.

use core::ffi::c_int;
use core::fmt;
use rdmalloc_core::os::{text::Text, thread};
use rdmalloc_core::register;

unsafe extern "C" {
    static stderr: *mut libc::FILE;
}

/// `struct mallinfo` and `struct mallinfo2`.
#[repr(C)]
#[derive(Default)]
struct Mallinfo<T> {
    arena: T,
    /// From `ordblks` to `fsmblks`: counts of glibc's own kinds of chunk.
    chunks: [T; 6],
    uordblks: T,
    fordblks: T,
    keepcost: T,
}

fn figures<T: Default>(convert: impl Fn(usize) -> T) -> Mallinfo<T> {
    let stats = register::stats();
    // Threads are counted one after another, so the sum may be ahead of the mapping.
    let in_use = stats.live_bytes.min(stats.mapped_bytes);
    Mallinfo {
        arena: convert(stats.mapped_bytes),
        uordblks: convert(in_use),
        fordblks: convert(stats.mapped_bytes - in_use),
        keepcost: convert(stats.kept_bytes),
        ..Mallinfo::default()
    }
}

export! {
    mallinfo2 | __libc_mallinfo2() -> Mallinfo<usize> {
        figures(|bytes| bytes)
    }
}

export! {
    /// Its fields wrap around, as glibc's do, so that differences stay right.
    mallinfo | __libc_mallinfo() -> Mallinfo<c_int> {
        figures(|bytes| bytes as c_int)
    }
}

/// # Safety
/// `stream` is open.
unsafe fn print(stream: *mut libc::FILE, content: fmt::Arguments<'_>) -> c_int {
    // SAFETY: the caller's promise.
    thread::uncancellable(|| unsafe { libc::fputs(Text::<1024>::of(content).as_c_str().as_ptr(), stream) }).min(0)
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    let Mallinfo { arena, uordblks, .. } = figures(|bytes| bytes);
    let totals = format_args!("system bytes     = {arena:10}\nin use bytes     = {uordblks:10}\n");
    let mapped_apart = "max mmap regions =          0\nmax mmap bytes   =          0\n";
    // SAFETY: libc's own stream.
    unsafe { print(stderr, format_args!("Arena 0:\n{totals}Total (incl. mmap):\n{totals}{mapped_apart}")) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    if options != 0 {
        return libc::EINVAL;
    }
    let Mallinfo { arena, fordblks, .. } = figures(|bytes| bytes);
    let free = format_args!(
        "<total type=\"fast\" count=\"0\" size=\"0\"/>\n<total type=\"rest\" count=\"0\" size=\"{fordblks}\"/>\n"
    );
    let mapped = format_args!(
        "<system type=\"current\" size=\"{arena}\"/>\n<system type=\"max\" size=\"{arena}\"/>\n\
         <aspace type=\"total\" size=\"{arena}\"/>\n<aspace type=\"mprotect\" size=\"{arena}\"/>\n"
    );
    let document = format_args!(
        "<malloc version=\"1\">\n<heap nr=\"0\">\n<sizes>\n</sizes>\n{free}{mapped}</heap>\n\
         {free}<total type=\"mmap\" count=\"0\" size=\"0\"/>\n{mapped}</malloc>\n"
    );
    // SAFETY: the caller gives an open stream.
    unsafe { print(stream, document) }
}
