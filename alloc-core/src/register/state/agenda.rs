//! When a domain next needs its progress call, and the descriptor that tells an event loop so.

use super::domain::Domain;
use super::idle::Queue;
use super::registry::Registry;
use crate::os::Error;
use crate::os::alarm::Alarm;
use crate::os::clock::{self, MILLISECOND};
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

/// Work that a higher floor has left for a domain's progress call. It runs on a thread that may call the backend, with
/// no lock and no backend mutex held, and its error is that call's.
pub type Errand = fn(&'static Domain) -> Result<(), Error>;

/// The bounds on the pause before delayed regions are tried again. It doubles for as long as any is left, so that a
/// peer that is slow to answer costs an event loop few wake-ups.
const SHORTEST_PAUSE: u64 = MILLISECOND;
const LONGEST_PAUSE: u64 = 128 * MILLISECOND;

#[derive(Default)]
pub(super) struct Agenda {
    errand: Option<Errand>,
    /// When the delayed regions are next tried, if there are any, and after how long a pause.
    retry_at: u64,
    retry_pause: u64,
    /// Made when the program first asks for the descriptor.
    alarm: Option<Alarm>,
}

impl Registry {
    /// Has the domain's next progress call run `errand`, and wakes its event loop. A domain has room for one errand, so
    /// that function has to find all that was asked of it.
    pub fn leave_errand(&mut self, domain: &Domain, errand: Errand) {
        domain.book.get_mut(self).agenda.errand = Some(errand);
        self.note_agenda(domain);
    }

    pub fn take_errand(&mut self, domain: &Domain) -> Option<Errand> {
        let errand = domain.book.get_mut(self).agenda.errand.take();
        errand.inspect(|_| self.note_agenda(domain))
    }

    /// Notes that none of the domain's regions expires before this time.
    pub fn set_next_expiry(&mut self, domain: &Domain, time: u64) {
        domain.next_expiry.store(time, Relaxed);
        self.note_agenda(domain);
    }

    /// For a region that is about to be delayed. It joins the next try of the others, if there are any.
    pub(super) fn plan_retry(&mut self, domain: &Domain) {
        if self.next_retry(domain) == Alarm::NEVER {
            let agenda = &mut domain.book.get_mut(self).agenda;
            agenda.retry_pause = (2 * agenda.retry_pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            agenda.retry_at = clock::precise() + agenda.retry_pause;
        }
    }

    fn next_retry(&self, domain: &Domain) -> u64 {
        let book = domain.book.get(self);
        if book.queues.get(Queue::Delayed).is_empty() { Alarm::NEVER } else { book.agenda.retry_at }
    }

    /// Whether it has delayed regions whose pause is over.
    pub fn is_retry_due(&self, domain: &Domain) -> bool {
        clock::has_come(self.next_retry(domain))
    }

    /// Queues the first few of those again. Any call may come to do that work, so it must not grow with their number.
    pub fn retry_if_due(&mut self, domain: &Domain) {
        if self.is_retry_due(domain) {
            self.retry_some(domain, Queue::Delayed);
        }
    }

    /// The descriptor of the domain's alarm. If it has none, it takes the one that is offered.
    pub fn alarm_descriptor(&mut self, domain: &Domain, offered: &mut Option<Alarm>) -> Option<c_int> {
        let alarm = &mut domain.book.get_mut(self).agenda.alarm;
        *alarm = alarm.take().or_else(|| offered.take());
        let descriptor = alarm.as_ref().map(Alarm::descriptor);
        self.note_agenda(domain);
        descriptor
    }

    /// For the end of a progress call. Work that came during it may have found the alarm still ringing.
    pub fn repeat_alarm(&mut self, domain: &Domain) {
        self.with_alarm(domain, Alarm::repeat);
    }

    /// For a domain that is closing. The alarm is silenced, since a forked child may keep its descriptor open.
    pub(super) fn clear_agenda(&mut self, domain: &Domain) {
        self.with_alarm(domain, |alarm| alarm.set(Alarm::NEVER));
        domain.book.get_mut(self).agenda = Agenda::default();
        self.set_next_expiry(domain, Alarm::NEVER);
    }

    /// Brings the time of the domain's next progress, and its alarm, in line with its book.
    pub(super) fn note_agenda(&mut self, domain: &Domain) {
        let next_retry = self.next_retry(domain);
        let book = domain.book.get_mut(self);
        if next_retry == Alarm::NEVER && book.usage.backlog == 0 {
            book.agenda.retry_pause = 0;
        }
        let has_work = book.has_work() || book.agenda.errand.is_some();
        let time = if has_work { Alarm::NOW } else { domain.next_expiry.load(Relaxed).min(next_retry) };
        if domain.next_progress.load(Relaxed) != time {
            domain.next_progress.store(time, Relaxed);
        }
        self.with_alarm(domain, |alarm| alarm.set(time));
    }

    /// A forked child shares the alarm's files with its parent, and so has to leave them alone.
    fn with_alarm(&mut self, domain: &Domain, change: impl FnOnce(&mut Alarm)) {
        if domain.book.get(self).agenda.alarm.is_some()
            && domain.check_open(self).is_ok()
            && let Some(alarm) = &mut domain.book.get_mut(self).agenda.alarm
        {
            change(alarm);
        }
    }
}
