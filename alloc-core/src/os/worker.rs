//! Our own threads. Each runs only while it has work, and none keeps a process alive.
//!
//! glibc ends a process when its last thread ends, and runs the exit handlers on that thread, which must therefore be
//! one of the program's. So ours live only while a *sponsor* does: the thread that loaded us, or any thread that has
//! since needed one of ours. The last sponsor to exit stops them, and waits until they have gone. If the program has
//! other threads, the next that needs a worker starts it again.

use super::clock::{self, MILLISECOND, SECOND};
use super::fork::Phase;
use super::tls::Word;
use super::{Error, Isolated, Lock, errno, pages, thread};
use core::ffi::{CStr, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicUsize};

/// What a worker does.
pub struct Job {
    pub name: &'static CStr,
    /// Whoever makes this true then calls [`Worker::start`], and whoever makes it false [`Worker::stop_if_idle`].
    pub has_work: fn() -> bool,
    /// Sets up what the thread needs, on the thread that starts it.
    pub open: fn() -> Result<(), Error>,
    /// The thread's loop, which ends when [`Worker::goes_on`] says so.
    pub run: fn(),
    /// Ends a sleep of the loop, now or if one is about to begin.
    pub wake: fn(),
    /// Undoes `open`.
    pub close: fn(),
}

const STOPPED: u8 = 0;
const RUNNING: u8 = 1;
/// No thread could be made. Nobody tries again until the work has ended.
const REFUSED: u8 = 2;

pub struct Worker {
    job: &'static Job,
    /// Changed under `changing`. SeqCst: a starter makes work and then reads this, while the thread writes `STOPPED`
    /// and then looks for work again. Both cannot miss the other.
    state: AtomicU8,
    /// Held across `open` and `close`. A fork does not wait for it, as the child begins anew.
    changing: Lock<()>,
    /// The kernel's id of the newest thread, which may have gone, or 0. Relaxed: `state` publishes it.
    task: AtomicI32,
    /// Relaxed: both are written once, under `changing`, and `CREW.newest` publishes the link.
    is_listed: AtomicBool,
    older: AtomicPtr<Worker>,
}

struct Crew {
    /// Every worker that was ever started.
    newest: AtomicPtr<Worker>,
    /// SeqCst, as a reason to run: see `Worker::state`.
    sponsors: AtomicUsize,
    sponsor_exit: thread::Key,
}

static CREW: Isolated<Crew> = Isolated(Crew {
    newest: AtomicPtr::new(ptr::null_mut()),
    sponsors: AtomicUsize::new(0),
    sponsor_exit: thread::Key::new(at_sponsor_exit),
});

// The values of `Word::Role`.
const UNDECIDED: usize = 0;
const SPONSOR: usize = 1;
/// We would not hear of this thread's exit, or have heard of it already.
const BYSTANDER: usize = 2;
const WORKER: usize = 3;

/// Makes this thread a sponsor if it can be one, and says whether it is. It may allocate.
#[inline]
pub fn sponsor() -> bool {
    Word::Role.get() == SPONSOR || become_sponsor()
}

#[cold]
fn become_sponsor() -> bool {
    if Word::Role.get() != UNDECIDED {
        return false;
    }
    Word::Role.set(BYSTANDER);
    // SAFETY: `at_sponsor_exit` ignores the value.
    let hears_of_exit = unsafe { CREW.sponsor_exit.set(ptr::dangling()) };
    if hears_of_exit {
        CREW.sponsors.fetch_add(1, SeqCst);
        Word::Role.set(SPONSOR);
    }
    hears_of_exit
}

extern "C" fn at_sponsor_exit(_: *mut c_void) {
    Word::Role.set(BYSTANDER);
    if CREW.sponsors.fetch_sub(1, SeqCst) == 1 {
        workers().for_each(Worker::stop_if_idle);
    }
}

fn workers() -> impl Iterator<Item = &'static Worker> {
    // SAFETY: each link is null or a static worker.
    let follow = |link: &AtomicPtr<Worker>| unsafe { link.load(Acquire).as_ref() };
    core::iter::successors(follow(&CREW.newest), move |worker| follow(&worker.older))
}

/// A forked child has none of the threads.
pub(super) fn forget_in_child() {
    CREW.sponsors.store(usize::from(Word::Role.get() == SPONSOR), SeqCst);
    for worker in workers() {
        worker.changing.across_fork(Phase::Child);
        worker.task.store(0, Relaxed);
        worker.state.store(STOPPED, SeqCst);
    }
}

impl Worker {
    pub const fn new(job: &'static Job) -> Self {
        Self {
            job,
            state: AtomicU8::new(STOPPED),
            changing: Lock::new(()),
            task: AtomicI32::new(0),
            is_listed: AtomicBool::new(false),
            older: AtomicPtr::new(ptr::null_mut()),
        }
    }

    fn is_needed(&self) -> bool {
        CREW.sponsors.load(SeqCst) > 0 && (self.job.has_work)()
    }

    /// After a success the thread runs until its work ends or the caller exits. It allocates, so no lock may be held.
    #[inline]
    pub fn start(&'static self) -> Result<(), Error> {
        if !sponsor() {
            return Err(Error::new(libc::EAGAIN, "a thread that is exiting cannot start rdmalloc's own"));
        }
        match self.state.load(SeqCst) {
            RUNNING => Ok(()),
            REFUSED => Err(Error::new(libc::EAGAIN, "rdmalloc could not start a thread")),
            _ => self.launch(),
        }
    }

    #[cold]
    fn launch(&'static self) -> Result<(), Error> {
        let changing = self.changing.lock();
        if self.state.load(SeqCst) != STOPPED {
            drop(changing);
            return self.start();
        }
        let this = ptr::from_ref(self).cast_mut();
        if !self.is_listed.swap(true, Relaxed) {
            let link = |older| Some(this).inspect(|_| self.older.store(older, Relaxed));
            let _ = CREW.newest.fetch_update(Release, Relaxed, link);
        }
        (self.job.open)()?;
        // Before the thread is made, since that may free, and so come here again.
        self.state.store(RUNNING, SeqCst);
        thread::spawn(self.job.name, live, this.cast()).inspect_err(|_| {
            self.state.store(REFUSED, SeqCst);
            (self.job.close)();
        })
    }

    /// For the thread's loop. Once it has said no, the job is closed and the thread must end.
    pub fn goes_on(&self) -> bool {
        if self.is_needed() {
            return true;
        }
        let _changing = self.changing.lock();
        self.state.store(STOPPED, SeqCst);
        let is_needed = self.is_needed();
        if is_needed {
            self.state.store(RUNNING, SeqCst)
        } else {
            (self.job.close)()
        }
        is_needed
    }

    /// Runs `work` while the job is neither being opened nor closed.
    pub fn undisturbed<T>(&self, work: impl FnOnce() -> T) -> T {
        let _changing = self.changing.lock();
        work()
    }

    /// If there is no more work, returns once the kernel knows nothing more of the thread. No lock may be held.
    pub fn stop_if_idle(&self) {
        if self.is_needed() || !self.is_listed.load(Relaxed) {
            return;
        }
        let _ = self.undisturbed(|| self.state.compare_exchange(REFUSED, STOPPED, SeqCst, SeqCst));
        let is_running = || self.undisturbed(|| self.state.load(SeqCst)) == RUNNING;
        if is_running() {
            (self.job.wake)();
        }
        if Word::Role.get() != WORKER && !pages::is_called_back() {
            wait_for_exit(|| !self.is_needed() && (is_running() || exists(self.task.load(Relaxed))));
        }
    }
}

extern "C" fn live(worker: *mut c_void) -> *mut c_void {
    // SAFETY: `launch` passes a static worker.
    let worker = unsafe { &*worker.cast::<Worker>() };
    Word::Role.set(WORKER);
    // Only one id is kept, so the thread before this one must go first.
    wait_for_exit(|| exists(worker.task.load(Relaxed)));
    // SAFETY: no preconditions.
    worker.task.store(unsafe { libc::syscall(libc::SYS_gettid) } as i32, Relaxed);
    (worker.job.run)();
    ptr::null_mut()
}

/// `pthread_join` would return while the kernel still counts the thread, and `unshare` would then fail.
fn exists(task: i32) -> bool {
    // SAFETY: signal 0 only asks whether the thread exists.
    task != 0 && errno::checked(|| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), task, 0) } as isize).is_ok()
}

fn wait_for_exit(is_there: impl Fn() -> bool) {
    // The thread may be in another library's hook, waiting for a lock that the caller has.
    const PATIENCE: u64 = 5 * SECOND;
    let began = clock::precise();
    while is_there() && clock::since(began) < PATIENCE {
        clock::sleep((clock::since(began) / 4).min(10 * MILLISECOND) + 1);
    }
    // The kernel drops a thread's id and then the rest of it, under one hold of its task list's lock.
    // SAFETY: no preconditions. The call is made only because it waits for that lock.
    errno::preserved(|| unsafe { libc::getpriority(libc::PRIO_PGRP, 0) });
}
