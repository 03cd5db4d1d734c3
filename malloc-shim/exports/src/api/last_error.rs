//! `rdmalloc_last_error`.

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_int, c_void};
use core::fmt;
use rdmalloc_core::os::meta::Slab;
use rdmalloc_core::os::text::Text;
use rdmalloc_core::os::{Error, Isolated, thread};

#[derive(Default)]
struct Message(UnsafeCell<Text<248>>);

// SAFETY: a message belongs to one thread at a time.
unsafe impl Sync for Message {}

struct Messages {
    own: thread::Key,
    spare: Slab<Message>,
}

static MESSAGES: Isolated<Messages> = Isolated(Messages { own: thread::Key::new(recycle), spare: Slab::new() });

unsafe extern "C" fn recycle(message: *mut c_void) {
    // SAFETY: the key holds a message from the slab, and its thread is done with it.
    unsafe { MESSAGES.spare.put(&*message.cast()) }
}

fn own_message() -> Option<&'static Message> {
    // SAFETY: the key holds null or a message, which lives for good.
    unsafe { MESSAGES.own.get().cast::<Message>().as_ref() }
}

fn new_message() -> Option<&'static Message> {
    let message = MESSAGES.spare.take()?;
    let pointer = core::ptr::from_ref(message).cast_mut().cast();
    // SAFETY: it is what `recycle` expects, and is this thread's alone.
    unsafe { if MESSAGES.own.set(pointer) { Some(message) } else { (recycle(pointer), None).1 } }
}

/// Notes why a call failed, and returns its errno value.
#[cold]
pub fn fail(errno: c_int, cause: fmt::Arguments<'_>) -> c_int {
    if let Some(message) = own_message().or_else(new_message) {
        // SAFETY: the message is this thread's.
        unsafe { *message.0.get() = Text::of(cause) };
    }
    errno
}

/// Runs a call's body, and returns what C is to see.
#[inline]
pub fn answer(body: impl FnOnce() -> Result<(), Error>) -> c_int {
    body().map_or_else(|error| fail(error.errno(), format_args!("{error}")), |()| 0)
}

/// An argument that must not be NULL.
#[inline]
pub fn given<T>(argument: Option<T>, complaint: &'static str) -> Result<T, Error> {
    argument.ok_or(Error::new(libc::EINVAL, complaint))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_last_error() -> *const c_char {
    // SAFETY: the message is this thread's.
    own_message().map_or(c"", |message| unsafe { &*message.0.get() }.as_c_str()).as_ptr()
}
