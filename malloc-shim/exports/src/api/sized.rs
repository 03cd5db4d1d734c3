//! Structs that begin with their size, so that a program and a library of different ages agree.

use core::mem::MaybeUninit;
use rdmalloc_core::os::Error;

#[repr(C)]
pub struct WithSize<T> {
    size: usize,
    body: T,
}

impl<T> WithSize<T> {
    pub fn new(body: T) -> Self {
        Self { size: size_of::<Self>(), body }
    }

    /// The bytes of the body that the caller's struct has.
    ///
    /// # Safety
    /// `theirs` points at a size.
    unsafe fn their_length(theirs: *const Self) -> Result<usize, Error> {
        /// Larger than any struct will be, so more likely a field that was never set.
        const MAX_SIZE: usize = 4096;
        // SAFETY: the caller's promise.
        match unsafe { theirs.cast::<usize>().read() } {
            size if size < size_of::<usize>() => {
                Err(Error::new(libc::EINVAL, "the struct's size field is {}; set it to its sizeof").with(size))
            }
            size if size > MAX_SIZE => {
                Err(Error::new(libc::E2BIG, "the struct's size field is {}; set it to its sizeof").with(size))
            }
            size => Ok(size - size_of::<usize>()),
        }
    }

    /// Reads the caller's struct. Fields that it lacks are zero, as all are if it is NULL.
    ///
    /// # Safety
    /// `theirs` is NULL or has as many bytes as it says, and any bytes are a valid `T`.
    pub unsafe fn read(theirs: *const Self) -> Result<T, Error> {
        let mut body = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller's promise.
        unsafe {
            if !theirs.is_null() {
                let bytes = core::slice::from_raw_parts(
                    theirs.cast::<usize>().add(1).cast::<u8>(),
                    Self::their_length(theirs)?,
                );
                let (known, tail) = bytes.split_at(bytes.len().min(size_of::<T>()));
                if tail.iter().any(|&byte| byte != 0) {
                    return Err(Error::new(
                        libc::E2BIG,
                        "the struct sets a field that this version of rdmalloc does not know",
                    ));
                }
                known.as_ptr().copy_to_nonoverlapping(body.as_mut_ptr().cast(), known.len());
            }
            Ok(body.assume_init())
        }
    }

    /// Fills in as much of the caller's struct as it has. Fields that we lack become zero.
    ///
    /// # Safety
    /// `theirs` is NULL or has as many writable bytes as it says.
    pub unsafe fn write(theirs: *mut Self, body: impl FnOnce() -> Result<T, Error>) -> Result<(), Error> {
        if theirs.is_null() {
            return Err(Error::new(libc::EINVAL, "the struct to fill in is NULL"));
        }
        // SAFETY: the caller's promise.
        unsafe {
            let (length, body) = (Self::their_length(theirs)?, body()?);
            let bytes = theirs.cast::<usize>().add(1).cast::<u8>();
            bytes.write_bytes(0, length);
            bytes.copy_from_nonoverlapping((&raw const body).cast(), length.min(size_of::<T>()));
        }
        Ok(())
    }
}
