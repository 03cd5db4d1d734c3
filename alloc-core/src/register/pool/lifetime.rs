//! Opening a pool, attaching domains to it, trimming it and closing it.

use super::growth::{Motive, dissolve, whole_units};
use crate::os::{Error, Limit, MIB};
use crate::register::memory::chunks::{Chunk, Member, Pool, Setup, Shape, Stock, UNIT};
use crate::register::ops::{Permit, do_due};
use crate::register::state::{self, Domain};
use crate::register::types::{Access, PoolOptions};

const DEFAULT_INITIAL_BYTES: usize = 2 * MIB;

impl Pool {
    /// Opens a pool, and registers its first memory. The domain cannot close before it.
    pub fn open(domain: &'static Domain, options: &PoolOptions) -> Result<&'static Pool, Error> {
        let max_bytes = if options.max_bytes == 0 { usize::MAX } else { options.max_bytes };
        if max_bytes < options.initial_bytes.max(UNIT) {
            let cause = "the pool's max_bytes of {} is less than its initial_bytes, or than 4096";
            return Err(Error::new(libc::EINVAL, cause).with(max_bytes));
        }
        let initial_bytes = if options.initial_bytes == 0 { DEFAULT_INITIAL_BYTES } else { options.initial_bytes };
        let initial_bytes = Shape::of(initial_bytes, UNIT).map(|_| initial_bytes.next_multiple_of(UNIT))?;
        let setup = Setup { initial_bytes: initial_bytes.min(whole_units(max_bytes)), max_bytes };
        let pool = Self::open_record(setup)?;
        let fill = || {
            let (_mutex, _) = pool.lock_growth()?;
            pool.admit(pool.members.candidate(domain, options.access)?)?;
            pool.fill(setup.initial_bytes)
        };
        fill().map(|()| pool).inspect_err(|_| pool.discard())
    }

    /// Undoes an opening that failed. Nobody can close it later, so its regions leave as any other does.
    fn discard(&self) {
        self.with_stock(|stock| stock.withdraw_empty(usize::MAX)).into_iter().for_each(dissolve);
        self.end();
    }

    /// Registers all of the pool in one more domain, which cannot close before it. A failure leaves nothing there.
    pub fn attach(&'static self, domain: &'static Domain, access: Access) -> Result<(), Error> {
        let (_mutex, _) = self.lock_growth()?;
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
            self.remove_chunks(too_long, Motive::Replace).and_then(|()| match self.chunks().any(is_too_long) {
                true => {
                    let cause =
                        "a chunk of the pool is in use, and longer than the domain's max_region_length of {} bytes";
                    Err(Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength))
                }
                false => self.admit(member),
            });
        // What cannot be had now is left to later growth, which can report the cause.
        let _ = self.fill(before);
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
        let _mutex = match self.lock_growth() {
            Ok((mutex, _)) => mutex,
            Err(error) => return (0, Err(error)),
        };
        let before = self.total_bytes();
        let empty = self.with_all_free_blocks(|stock| stock.withdraw_empty(usize::MAX));
        let outcome = self.remove_chunks(empty, Motive::Trim);
        (before - self.total_bytes(), outcome)
    }

    /// After a failure it stays open. After a success its record may become another pool.
    pub fn close(&'static self) -> Result<(), Error> {
        let (_mutex, _) = self.lock_growth()?;
        let withdraw = |stock: &mut Stock| match stock.lent_bytes {
            0 => Ok(stock.withdraw_empty(usize::MAX)),
            bytes => {
                let cause = "the pool still has {} bytes in blocks that are in use, or freed under a lease";
                Err(Error::new(libc::EBUSY, cause).with(bytes))
            }
        };
        self.remove_chunks(self.with_all_free_blocks(withdraw)?, Motive::Close)?;
        self.end();
        Ok(())
    }

    /// For a pool that has no chunk left.
    fn end(&self) {
        core::iter::from_fn(|| self.members.pop()).for_each(dismiss);
        self.close_record(&mut state::lock());
    }
}

/// Lets a domain close, as far as one pool is concerned. An abandoned one may have been waiting for this.
fn dismiss(Member { domain, .. }: Member) {
    let mut registry = state::lock();
    let id = domain.id(&registry);
    registry.count_pool(domain, false);
    drop(registry);
    do_due(Permit::through(id));
}
