//! Replaces a file whole, so that a reader, or a kill, never finds it half written.

use super::identity::{Identity, Lossy};
use crate::os::errno::checked;
use crate::os::text::Text;
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};

/// An absolute path, so that it stays right when the program changes its folder.
pub struct Folder([u8; libc::PATH_MAX as usize]);

impl Folder {
    pub const NONE: Self = Self([0; _]);

    /// Makes the folder, with its parents, if it is not there. Errors are errno values.
    pub fn prepare(&mut self, path: &CStr) -> Result<(), i32> {
        let bytes = &mut self.0;
        let path = path.to_bytes_with_nul();
        bytes.get_mut(..path.len()).ok_or(libc::ENAMETOOLONG)?.copy_from_slice(path);
        let mut outcome = Ok(0);
        for end in (1..path.len()).filter(|&at| matches!(path[at], b'/' | 0)) {
            bytes[end] = 0;
            // SAFETY: the buffer holds a C string.
            outcome = checked(|| unsafe { libc::mkdir(bytes.as_ptr().cast(), 0o777) } as isize);
            bytes[end] = path[end];
        }
        let found = checked(|| {
            // SAFETY: `path` is a C string, and the buffer has the room that realpath asks for.
            let resolved = unsafe { libc::realpath(path.as_ptr().cast(), bytes.as_mut_ptr().cast()) };
            if resolved.is_null() { -1 } else { 0 }
        });
        found.map(drop).map_err(|missing| outcome.err().unwrap_or(missing))
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    /// Holds no descriptor between calls, as the program may close or reuse any.
    pub fn replace(&self, owner: &Identity, content: impl FnOnce(&mut dyn Write) -> fmt::Result) -> Result<(), i32> {
        let mut hidden = Text::<256>::of(format_args!("."));
        let _ = owner.write_file_stem(&mut hidden).and_then(|()| hidden.write_str(".json"));
        let (hidden, name) = (hidden.as_c_str(), &hidden.as_c_str()[1..]);

        let folder = Descriptor::open(libc::AT_FDCWD, self.as_c_str(), libc::O_PATH | libc::O_DIRECTORY)?;
        let file =
            Descriptor::open(folder.0, hidden, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC | libc::O_NOFOLLOW)?;
        let mut writer = Writer { file, buffer: [0; _], length: 0, error: 0 };
        let written = content(&mut writer).and_then(|()| writer.flush()).map_err(|_| writer.error);
        // SAFETY: the names are C strings.
        let rename = || unsafe { libc::renameat(folder.0, hidden.as_ptr(), folder.0, name.as_ptr()) } as isize;
        written.and_then(|()| writer.file.close()).and_then(|_| checked(rename)).map(drop).inspect_err(|_| {
            // SAFETY: the name is a C string.
            let _ = checked(|| unsafe { libc::unlinkat(folder.0, hidden.as_ptr(), 0) } as isize);
        })
    }
}

pub struct Descriptor(pub c_int);

impl Descriptor {
    pub fn open(folder: c_int, name: &CStr, flags: c_int) -> Result<Self, i32> {
        // SAFETY: the name is a C string.
        checked(|| unsafe { libc::openat(folder, name.as_ptr(), flags | libc::O_CLOEXEC, 0o666) } as isize)
            .map(|fd| Self(fd as c_int))
    }

    /// A network file system reports a full disk only here.
    fn close(self) -> Result<usize, i32> {
        let fd = core::mem::ManuallyDrop::new(self).0;
        // SAFETY: the descriptor is ours, and is not closed again.
        checked(|| unsafe { libc::close(fd) } as isize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = Self(self.0).close();
    }
}

pub fn write_all(fd: c_int, mut bytes: &[u8]) -> Result<(), i32> {
    while !bytes.is_empty() {
        // SAFETY: the bytes are readable.
        match checked(|| unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) }) {
            Ok(written) => bytes = &bytes[written..],
            Err(libc::EINTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Writer {
    file: Descriptor,
    buffer: [u8; 4096],
    length: usize,
    error: i32,
}

impl Writer {
    fn flush(&mut self) -> fmt::Result {
        let pending = &self.buffer[..core::mem::take(&mut self.length)];
        write_all(self.file.0, pending).map_err(|error| {
            self.error = error;
            fmt::Error
        })
    }
}

impl Write for Writer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for piece in text.as_bytes().chunks(self.buffer.len()) {
            if self.length + piece.len() > self.buffer.len() {
                self.flush()?;
            }
            self.buffer[self.length..][..piece.len()].copy_from_slice(piece);
            self.length += piece.len();
        }
        Ok(())
    }
}

/// What an errno value means.
pub fn describe(error: i32) -> Text<64> {
    let mut text = [0u8; 64];
    // SAFETY: the buffer has the room that is stated.
    unsafe { libc::strerror_r(error, text.as_mut_ptr().cast(), text.len() - 1) };
    Text::of(format_args!("{}", Lossy(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_bytes())))
}
