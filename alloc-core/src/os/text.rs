//! Text without allocation: a fixed buffer, messages, small files and the environment.

use super::errno;
use core::ffi::{CStr, c_char};
use core::fmt::{self, Write};

/// Holds up to `N - 1` bytes and a NUL. What does not fit is cut off.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Default for Text<N> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<const N: usize> Text<N> {
    pub const EMPTY: Self = Self { bytes: [0; N], length: 0 };

    pub fn of(content: fmt::Arguments<'_>) -> Self {
        let mut text = Self::default();
        let _ = text.write_fmt(content);
        text
    }

    /// The start of a file, if it can be read and is UTF-8.
    pub fn read(path: &CStr) -> Option<Self> {
        let mut text = Self::default();
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string and the buffer has room. Raw calls are no cancellation points.
        text.length = errno::checked(|| unsafe {
            let file = libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags);
            if file < 0 {
                return -1;
            }
            let length = libc::syscall(libc::SYS_read, file, text.bytes.as_mut_ptr(), N - 1);
            libc::syscall(libc::SYS_close, file);
            length as isize
        })
        .ok()?;
        core::str::from_utf8(&text.bytes[..text.length]).is_ok().then_some(text)
    }

    pub fn as_str(&self) -> &str {
        core::str::from_utf8(&self.bytes[..self.length]).unwrap_or_default()
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let mut fits = piece.len().min(N - 1 - self.length);
        while !piece.is_char_boundary(fits) {
            fits -= 1;
        }
        self.bytes[self.length..self.length + fits].copy_from_slice(&piece.as_bytes()[..fits]);
        self.length += fits;
        Ok(())
    }
}

/// Prints one line on standard error, in one write so that ranks do not interleave.
#[cold]
pub fn say(message: fmt::Arguments<'_>) {
    let mut line = Text::<512>::of(format_args!("rdmalloc: {message}"));
    line.bytes[line.length] = b'\n';
    // SAFETY: the buffer holds that many bytes.
    errno::preserved(|| unsafe { libc::syscall(libc::SYS_write, 2, line.bytes.as_ptr(), line.length + 1) });
}

/// Stops the program with one line.
#[cold]
pub fn die(message: fmt::Arguments<'_>) -> ! {
    say(message);
    // SAFETY: no preconditions.
    unsafe { libc::abort() }
}

/// Stops the program over a mistake that it made with `address`.
#[cold]
#[inline(never)]
pub fn misuse(address: usize, mistake: &str) -> ! {
    die(format_args!("{address:#x}: {mistake}"))
}

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// The name and value of each variable that starts with a letter, in either case. `None` while the loader
/// has not set the environment up.
pub fn environment(initial: u8) -> Option<impl Iterator<Item = (&'static [u8], &'static CStr)>> {
    // SAFETY: libc's variable; as with getenv, the program must not change the environment meanwhile.
    let entries = unsafe { environ };
    if entries.is_null() {
        return None;
    }
    // SAFETY: the array holds C strings up to a null pointer.
    let all = (0..).map(move |index| unsafe { *entries.add(index) }).take_while(|entry| !entry.is_null());
    // Every process pays for this at its start, so the others are not even measured.
    // SAFETY: as above; and libc never frees those strings.
    let string = move |entry: *const c_char| unsafe {
        (*entry.cast::<u8>()).eq_ignore_ascii_case(&initial).then(|| CStr::from_ptr(entry))
    };
    Some(all.filter_map(string).filter_map(|entry: &'static CStr| {
        let equals = entry.to_bytes().iter().position(|&byte| byte == b'=')?;
        Some((&entry.to_bytes()[..equals], &entry[equals + 1..]))
    }))
}

pub fn variable(name: &str) -> Option<&'static str> {
    environment(name.bytes().next()?)?.find(|(found, _)| *found == name.as_bytes())?.1.to_str().ok()
}
