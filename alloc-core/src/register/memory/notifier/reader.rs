//! The thread that reads the kernel's events, while a domain with the notifier is open.
//!
//! A thread that changes a watched mapping sleeps until its event is read, with whatever locks it
//! has. So the reader waits for no lock that they could have, allocates nothing, and calls no backend.

use super::inbox::Inbox;
use crate::os::clock::{self, MILLISECOND, SECOND};
use crate::os::userfault::{Change, Userfault};
use crate::os::worker::{Job, Worker};
use crate::os::{Error, Extent, Isolated, thread};
use crate::register::state;
use crate::span::background;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

const NOT_STARTED: i32 = -1;
/// The program has closed the descriptor, so mappings that seem to be watched are not.
const LOST: i32 = -2;

struct Reader {
    worker: Worker,
    /// The open domains that use the notifier. SeqCst, as [`Worker`] asks.
    domains: AtomicU32,
    /// The descriptor, or one of the two values above. SeqCst, for simplicity: it changes only as the thread starts or ends.
    file: AtomicI32,
    /// Whether a question to the descriptor has had a strange answer. Acquires then give the notifier
    /// up, but the reader goes on, as an unmap may still wait for it. Relaxed: each asks for itself too.
    is_doubted: AtomicBool,
    /// Whether an event loop waits for the news, so that the reader itself retires what they outdate. SeqCst, so that
    /// it is seen by the round after the one whose posts the setter has heard.
    is_awaited: AtomicBool,
    /// Relaxed: the thread starts after it is written.
    identity: AtomicU64,
    /// Odd from before a read until its events are posted. SeqCst: the kernel orders the read before
    /// the end of a change, so whoever has seen that end sees this round or a later one.
    round: AtomicU32,
}

static READER: Isolated<Reader> = Isolated(Reader {
    worker: Worker::new(&Job { name: c"rdmalloc-watch", has_work, open, run, wake, close }),
    domains: AtomicU32::new(0),
    file: AtomicI32::new(NOT_STARTED),
    is_doubted: AtomicBool::new(false),
    is_awaited: AtomicBool::new(false),
    identity: AtomicU64::new(0),
    round: AtomicU32::new(0),
});

pub(super) static INBOX: Isolated<Inbox> = Isolated(Inbox::new());

fn file() -> Option<Userfault> {
    Some(READER.file.load(SeqCst)).filter(|&file| file >= 0).map(Userfault)
}

/// The descriptor, unless the program has closed it.
fn own_file() -> Option<Userfault> {
    file().filter(|file| {
        file.identity().map_or_else(|errno| errno != libc::EBADF, |id| id == READER.identity.load(Relaxed))
    })
}

fn has_work() -> bool {
    READER.domains.load(SeqCst) > 0 && READER.file.load(SeqCst) != LOST
}

/// It allocates, so no lock may be held.
pub fn domain_opened() -> Result<(), Error> {
    READER.domains.fetch_add(1, SeqCst);
    start().inspect_err(|_| domain_closed())
}

/// After the last domain, the thread and its descriptor have gone when this returns. No lock may be held.
pub fn domain_closed() {
    let _ = READER.domains.fetch_update(SeqCst, SeqCst, |domains| domains.checked_sub(1));
    READER.worker.stop_if_idle();
}

fn start() -> Result<(), Error> {
    check_not_lost().and_then(|()| READER.worker.start())
}

fn check_not_lost() -> Result<(), Error> {
    match READER.file.load(SeqCst) {
        LOST => Err(Error::new(libc::EBADF, "the notifier has stopped, as its descriptor was closed")),
        _ => Ok(()),
    }
}

fn open() -> Result<(), Error> {
    check_not_lost()?;
    let file = Userfault::open()?;
    READER.identity.store(file.identity().unwrap_or(0), Relaxed);
    READER.is_doubted.store(false, Relaxed);
    READER.file.store(file.0, SeqCst);
    Ok(())
}

/// Ends every watch, so whatever is cached under one counts as gone.
fn close() {
    INBOX.post(Change::Gone(Extent::ALL));
    if let Some(file) = own_file() {
        READER.file.store(NOT_STARTED, SeqCst);
        file.close();
    }
}

fn wake() {
    // The event waits for the reader, which may first want the worker's lock.
    drop(READER.worker.undisturbed(|| own_file().and_then(Userfault::bell)));
}

/// The descriptor acts on the parent's memory, and the child's mappings are not watched.
pub fn forget_in_child() {
    if let Some(file) = own_file() {
        file.close();
    }
    if READER.file.load(SeqCst) != NOT_STARTED || READER.domains.load(SeqCst) != 0 {
        READER.domains.store(0, SeqCst);
        READER.file.store(NOT_STARTED, SeqCst);
        READER.round.store(0, SeqCst);
        READER.is_doubted.store(false, Relaxed);
    }
}

fn run() {
    while READER.worker.goes_on() {
        let patience = if try_to_hear_news() { SECOND } else { MILLISECOND };
        // The wait keeps the file open. If the program closes it meanwhile, only the timeout ends that.
        let Some(file) = file().inspect(|file| file.wait(patience)).and_then(|_| own_file()) else {
            READER.file.store(LOST, SeqCst);
            continue;
        };
        let had_news = has_news();
        READER.round.fetch_add(1, SeqCst);
        file.read().for_each(|change| INBOX.post(change));
        READER.round.fetch_add(1, SeqCst);
        thread::wake_one(&READER.round);
        if has_news() && !had_news {
            background::wake();
        }
    }
}

/// From now on the news do not wait for a call of the program's, which may be asleep until a region is retired.
pub fn hear_news_at_once() {
    READER.is_awaited.store(true, SeqCst);
}

/// False if news that are awaited have to wait for the registry's lock.
fn try_to_hear_news() -> bool {
    let is_awaited = READER.is_awaited.load(SeqCst) && has_news();
    !is_awaited || state::try_lock().map(|mut registry| super::hear_news(&mut registry)).is_some()
}

pub fn has_news() -> bool {
    !INBOX.is_empty()
}

/// Returns once every change that began before this call is in the inbox. `None` if the notifier has
/// stopped, or if other threads never leave a quiet moment. No lock may be held.
pub(super) fn catch_up() -> Option<Userfault> {
    const TRIES: usize = 8;
    const PAUSE: u64 = MILLISECOND / 50;
    start().ok()?;
    let file = file().filter(|_| !READER.is_doubted.load(Relaxed))?;
    let is_quiet = || {
        let is_quiet = file.is_quiet();
        if is_quiet.is_none() {
            READER.is_doubted.store(true, Relaxed);
        }
        is_quiet
    };
    let mut tries = 0..TRIES;
    while !is_quiet()? {
        tries.next().map(|_| clock::sleep(PAUSE))?;
    }
    let round = READER.round.load(SeqCst);
    while round % 2 == 1 && READER.round.load(SeqCst) == round {
        thread::wait_while(&READER.round, round, Some(PAUSE));
    }
    Some(file)
}
