//! Pools.

use super::domain::{Handle, named};
use super::sized::WithSize;
use super::{answer, given};
use core::ffi::{c_int, c_uint};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use rdmalloc_core::os::Error;
use rdmalloc_core::register::{Access, Keys, Pool, PoolBlock, PoolMemory, PoolOptions};

type Output<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn named_pool(pool: Option<&'static Pool>) -> Result<&'static Pool, Error> {
    given(pool, "the pool is NULL")
}

/// `rdmalloc_pool_options`.
#[repr(C)]
struct RawOptions {
    access: u32,
    reserved: u32,
    initial_bytes: usize,
    max_bytes: usize,
    flags: u32,
    node: i32,
    adopted: usize,
}

impl RawOptions {
    fn memory(&self) -> Result<PoolMemory, Error> {
        const HUGE_PAGES: u32 = 1;
        const SHARED: u32 = 2;
        const ON_NODE: u32 = 4;
        if let unknown @ 1.. = self.flags & !(HUGE_PAGES | SHARED | ON_NODE) {
            return Err(Error::new(libc::EINVAL, "options.flags has unknown bits, of value {}").with(unknown as usize));
        }
        let has = |flag| self.flags & flag != 0;
        let node = match (has(ON_NODE), self.node) {
            (false, 0) | (_, -1) => None,
            (true, node) => Some(given(node.try_into().ok(), "options.node is negative, and not -1")?),
            (false, _) => return Err(Error::new(libc::EINVAL, "options.node needs the flag RDMALLOC_POOL_ON_NODE")),
        };
        let adopted = (self.adopted != 0).then_some(self.adopted);
        Ok(PoolMemory { huge_pages: has(HUGE_PAGES), shared: has(SHARED), node, adopted })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_pool_open(
    domain: Handle,
    options: *const WithSize<RawOptions>,
    output: Output<'_, &'static Pool>,
) -> c_int {
    answer(|| {
        let (domain, output) = (named(domain)?, given(output, "the place for the pool is NULL")?);
        // SAFETY: the header's contract.
        let raw @ RawOptions { access, reserved, initial_bytes, max_bytes, .. } = unsafe { WithSize::read(options) }?;
        given((reserved == 0).then_some(()), "options.reserved is not zero")?;
        let options = PoolOptions { access: Access::from_bits(access)?, initial_bytes, max_bytes };
        output.write(Pool::open_in(domain, &options, &raw.memory()?)?);
        Ok(())
    })
}

/// Each try jumps to the next, so that the first needs no stack frame.
#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_alloc(
    pool: Option<&'static Pool>,
    length: usize,
    alignment: usize,
    block: Output<'_, NonNull<u8>>,
    keys: Output<'_, Keys>,
) -> c_int {
    #[cold]
    #[inline(never)]
    extern "C" fn again(
        pool: Option<&'static Pool>,
        length: usize,
        alignment: usize,
        block: Output<'_, NonNull<u8>>,
        keys: Output<'_, Keys>,
    ) -> c_int {
        try_or(Pool::try_allocate_again, slowly, (pool, length, alignment, block, keys))
    }
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(
        pool: Option<&'static Pool>,
        length: usize,
        alignment: usize,
        block: Output<'_, NonNull<u8>>,
        keys: Output<'_, Keys>,
    ) -> c_int {
        answer(|| {
            let (pool, block) = (named_pool(pool)?, given(block, "the place for the block is NULL")?);
            deliver(pool, pool.allocate_block(length, alignment)?, block, keys)
        })
    }
    try_or(Pool::try_allocate, again, (pool, length, alignment, block, keys))
}

type Arguments<'a> = (Option<&'static Pool>, usize, usize, Output<'a, NonNull<u8>>, Output<'a, Keys>);

#[inline(always)]
fn try_or(
    attempt: impl FnOnce(&Pool, usize, usize) -> Option<PoolBlock>,
    next: extern "C" fn(Option<&'static Pool>, usize, usize, Output<'_, NonNull<u8>>, Output<'_, Keys>) -> c_int,
    (pool, length, alignment, block, keys): Arguments<'_>,
) -> c_int {
    let Some(pool) = pool else { return next(None, length, alignment, block, keys) };
    let Some(block) = block else { return next(Some(pool), length, alignment, None, keys) };
    let Some(found) = attempt(pool, length, alignment) else {
        return next(Some(pool), length, alignment, Some(block), keys);
    };
    if let Some(place) = keys {
        let Some(keys) = found.keys(0) else { return deliver_slowly(found.pointer(), found.pool(), block, place) };
        place.write(keys);
    }
    block.write(found.pointer());
    0
}

fn deliver(
    pool: &'static Pool,
    found: NonNull<u8>,
    block: &mut MaybeUninit<NonNull<u8>>,
    keys: Output<'_, Keys>,
) -> Result<(), Error> {
    if let Some(keys) = keys {
        keys.write(pool.keys_or_free(found)?);
    }
    block.write(found);
    Ok(())
}

#[cold]
#[inline(never)]
extern "C" fn deliver_slowly(
    found: NonNull<u8>,
    pool: &'static Pool,
    block: &mut MaybeUninit<NonNull<u8>>,
    keys: &mut MaybeUninit<Keys>,
) -> c_int {
    answer(|| deliver(pool, found, block, Some(keys)))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_attach(pool: Option<&'static Pool>, domain: Handle, access: c_uint) -> c_int {
    answer(|| named_pool(pool)?.attach(named(domain)?, Access::from_bits(access)?))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_keys(pool: Option<&'static Pool>, address: *const u8, keys: Output<'_, Keys>) -> c_int {
    answer(|| {
        given(keys, "the place for the keys is NULL")?.write(named_pool(pool)?.keys(address)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_keys_in(
    pool: Option<&'static Pool>,
    domain: Handle,
    address: *const u8,
    keys: Output<'_, Keys>,
) -> c_int {
    answer(|| {
        given(keys, "the place for the keys is NULL")?.write(named_pool(pool)?.keys_in(named(domain)?, address)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_fd(
    pool: Option<&'static Pool>,
    address: *const u8,
    descriptor: Output<'_, c_int>,
    offset: Output<'_, u64>,
) -> c_int {
    answer(|| {
        let (pool, place) = (named_pool(pool)?, given(descriptor, "the place for the descriptor is NULL")?);
        if !address.is_null() || offset.is_some() {
            given(offset, "the place for the offset is NULL")?.write(pool.file_offset(address)?);
        }
        place.write(pool.descriptor()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_trim(pool: Option<&'static Pool>) -> usize {
    let (bytes, outcome) = named_pool(pool).map_or_else(|error| (0, Err(error)), Pool::trim);
    answer(|| outcome);
    bytes
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_close(pool: Option<&'static Pool>) -> c_int {
    answer(|| named_pool(pool)?.close())
}
