//! Opening a pool, attaching domains to it, trimming it and closing it.

use super::growth::{Motive, dissolve};
use crate::os::{Error, Limit, MIB};
use crate::register::memory::chunks::{self, Chunk, Member, Pool, PoolMemory, Setup, Shape, Source, Stock, UNIT};
use crate::register::ops::{Permit, do_due};
use crate::register::state::{self, Domain, Selection, Stage};
use crate::register::types::{Access, Device, Kinds, PoolOptions};

const DEFAULT_INITIAL_BYTES: usize = 2 * MIB;

impl Setup {
    fn new(options: &PoolOptions, source: Source) -> Result<Self, Error> {
        let (grain, room) = (source.grain(), source.room());
        let max_bytes = if options.max_bytes == 0 { usize::MAX } else { options.max_bytes };
        if max_bytes < options.initial_bytes.max(UNIT) {
            let cause = "the pool's max_bytes of {} is less than its initial_bytes, or than 4096";
            return Err(Error::new(libc::EINVAL, cause).with(max_bytes));
        } else if max_bytes < grain {
            return Err(
                Error::new(libc::EINVAL, "the pool's max_bytes is less than a huge page of {} bytes").with(grain)
            );
        } else if let Some(room) = room.filter(|&room| room < options.initial_bytes.max(UNIT)) {
            let cause =
                "the adopted range has {} bytes in whole units of 4096, which is none, or less than initial_bytes";
            return Err(Error::new(libc::EINVAL, cause).with(room));
        }
        let max_bytes = max_bytes.min(room.unwrap_or(usize::MAX));
        let default_bytes = room.map_or(DEFAULT_INITIAL_BYTES, |_| max_bytes);
        let initial_bytes = if options.initial_bytes == 0 { default_bytes } else { options.initial_bytes };
        let initial_bytes = Shape::of(initial_bytes, UNIT).map(|_| initial_bytes.next_multiple_of(grain))?;
        Ok(Self { initial_bytes: initial_bytes.min(source.round_down(max_bytes)), max_bytes, source })
    }
}

impl Pool {
    /// Opens a pool on the heap, and registers its first memory. The domain cannot close before it.
    pub fn open(domain: &'static Domain, options: &PoolOptions) -> Result<&'static Pool, Error> {
        Self::open_in(domain, options, &PoolMemory::default())
    }

    /// The same in any memory.
    pub fn open_in(
        domain: &'static Domain,
        options: &PoolOptions,
        memory: &PoolMemory,
    ) -> Result<&'static Pool, Error> {
        domain.check_open(&state::lock())?;
        let source = Source::open(memory)?;
        let pool = Setup::new(options, source).and_then(Self::open_record).inspect_err(|_| source.close())?;
        // The mutex is held until a failure is undone, as a ring's own thread may be looking at the chunks by then.
        let growth = pool.lock_growth();
        let fill = || {
            let (_, setup) = growth.as_ref().map_err(|&error| error)?;
            pool.admit(pool.members.candidate(domain, options.access)?)?;
            pool.fill(source, setup.initial_bytes)
        };
        let is_all_of_range = source.room().is_some() && options.initial_bytes == 0;
        let explain = |error| if is_all_of_range { suggest_initial_bytes(error) } else { error };
        fill().map(|()| pool).map_err(explain).inspect_err(|_| pool.discard(source))
    }

    /// Undoes an opening that failed. Nobody can close it later, so its regions leave as any other does.
    fn discard(&self, source: Source) {
        for chunk in self.with_stock(|stock| stock.withdraw_empty(usize::MAX)) {
            dissolve(source, chunk, Motive::Close);
        }
        self.end(source);
    }

    /// Registers all of the pool in one more domain, which cannot close before it. A failure leaves nothing there.
    pub fn attach(&'static self, domain: &'static Domain, access: Access) -> Result<(), Error> {
        let (_mutex, Setup { source, .. }) = self.lock_growth()?;
        let member = self.members.candidate(domain, access)?;
        let longest = domain.setup(&state::lock()).device.max_region_length;
        let is_too_long = |chunk: &Chunk| chunk.extent().len() > longest;
        if !self.chunks().any(is_too_long) {
            return self.admit(member);
        }
        // Empty chunks that the domain cannot take are cut anew, into pieces that it can.
        let before = self.total_bytes();
        let too_long = self.with_all_free_blocks(|stock| stock.withdraw_empty_if(is_too_long));
        let outcome =
            self.remove_chunks(source, too_long, Motive::Replace).and_then(|()| match self.chunks().any(is_too_long) {
                true => {
                    let cause =
                        "a chunk of the pool is in use, and longer than the domain's max_region_length of {} bytes";
                    Err(Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength))
                }
                false => self.admit(member),
            });
        // What cannot be had now is left to later growth, which can report the cause.
        let _ = self.fill(source, before);
        outcome
    }

    fn admit(&self, member: Member) -> Result<(), Error> {
        let mut registry = state::lock();
        member.domain.check_open(&registry)?;
        registry.count_pool(member.domain, true);
        drop(registry);
        if member.is_bound_elsewhere() {
            self.members.add(member);
            member.ask_for_regions();
            return Ok(());
        }
        let outcome = self.chunks().try_for_each(|chunk| chunk.register_in(member));
        outcome.map(|()| self.members.add(member)).inspect_err(|_| {
            self.chunks().for_each(|chunk| chunk.retire_in(&mut state::lock(), member));
            member.drain();
            dismiss(member);
        })
    }

    /// Deregisters and gives back every chunk that has no block in use. Returns their bytes, and the first failure.
    pub fn trim(&'static self) -> (usize, Result<(), Error>) {
        let (_mutex, Setup { source, .. }) = match self.lock_growth() {
            Ok(locked) => locked,
            Err(error) => return (0, Err(error)),
        };
        let before = self.total_bytes();
        let empty = self.with_all_free_blocks(|stock| stock.withdraw_empty(usize::MAX));
        let outcome = self.remove_chunks(source, empty, Motive::Trim);
        // Even where no page may leave but in a trim.
        chunks::unmap_leaving();
        (before - self.total_bytes(), outcome)
    }

    /// After a failure it stays open. After a success its record may become another pool.
    pub fn close(&'static self) -> Result<(), Error> {
        let (_mutex, Setup { source, .. }) = self.lock_growth()?;
        let withdraw = |stock: &mut Stock| match stock.lent_bytes {
            0 => Ok(stock.withdraw_empty(usize::MAX)),
            bytes => Err(bytes),
        };
        let chunks = self.with_all_free_blocks(withdraw).map_err(|bytes| self.why_lent(bytes))?;
        self.remove_chunks(source, chunks, Motive::Close)?;
        self.end(source);
        Ok(())
    }

    /// Why the stock lacks this many bytes. A freed block that was acquired with other rights than the pool's has had a
    /// region of its own, and waits for that to go.
    fn why_lent(&self, bytes: usize) -> Error {
        let is_all_freed = self.waiting_bytes(&state::lock()) >= bytes;
        let why_region_stays = |chunk: &Chunk| {
            let registry = state::lock();
            let selection = Selection::any(Kinds::REVOKED_BY_FREE);
            let region = registry.regions().lowest(selection, chunk.extent())?;
            let is_bound_elsewhere = region.domain()?.callers.include_this_thread() != Some(true);
            match region.life(&registry).stage {
                _ if registry.is_leased(chunk.extent()) => None,
                Stage::Delayed => Some(Device::NOT_YET),
                Stage::Queued => {
                    let cause =
                        "a freed block of the pool has a region of its own, which waits for its domain's progress call";
                    Some(Error::new(if is_bound_elsewhere { libc::EAGAIN } else { libc::EBUSY }, cause))
                }
                Stage::Stranded => {
                    let cause = "the backend failed to deregister a freed block of the pool; a flush tries again";
                    Some(Error::new(libc::EBUSY, cause))
                }
                _ => None,
            }
        };
        let cause = "the pool still has {} bytes in blocks that are in use, or freed under a lease";
        let region_error = is_all_freed.then(|| self.chunks().find_map(why_region_stays)).flatten();
        region_error.unwrap_or(Error::new(libc::EBUSY, cause).with(bytes))
    }

    /// For a pool that has no chunk left.
    fn end(&self, source: Source) {
        source.close();
        core::iter::from_fn(|| self.members.pop()).for_each(dismiss);
        self.close_record(&mut state::lock());
    }
}

/// For a pool that has failed to register all of an adopted range.
fn suggest_initial_bytes(error: Error) -> Error {
    macro_rules! exceeding {
        ($limit:literal) => {
            concat!("all of the adopted range does not fit within ", $limit, "; set the pool's initial_bytes to less")
        };
    }
    let (cause, limit) = match error.limit() {
        Some(limit @ Limit::Memlock) => (exceeding!("RLIMIT_MEMLOCK (ulimit -l) of {} bytes"), limit),
        Some(limit @ Limit::MaxBytes) => (exceeding!("the domain's max_bytes of {}"), limit),
        Some(limit @ Limit::TotalBytes) => (exceeding!("the budget RDMALLOC_TOTAL_BYTES of {} bytes"), limit),
        _ => return error,
    };
    Error::new(error.errno(), cause).with(error.figure()).met(limit)
}

/// Lets a domain close, as far as one pool is concerned. An abandoned one may have been waiting for this.
fn dismiss(Member { domain, .. }: Member) {
    let mut registry = state::lock();
    let id = domain.id(&registry);
    registry.count_pool(domain, false);
    drop(registry);
    do_due(Permit::through(id));
}
