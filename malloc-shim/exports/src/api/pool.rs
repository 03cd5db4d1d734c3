//! Pools.

use super::domain::{Handle, named};
use super::sized::WithSize;
use super::{answer, given};
use core::ffi::{c_int, c_uint};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use rdmalloc_core::os::Error;
use rdmalloc_core::register::{Access, Keys, Pool, PoolOptions};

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
        let RawOptions { access, reserved, initial_bytes, max_bytes } = unsafe { WithSize::read(options) }?;
        given((reserved == 0).then_some(()), "options.reserved is not zero")?;
        output
            .write(Pool::open(domain, &PoolOptions { access: Access::from_bits(access)?, initial_bytes, max_bytes })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_alloc(
    pool: Option<&'static Pool>,
    length: usize,
    alignment: usize,
    block: Output<'_, NonNull<u8>>,
    keys: Output<'_, Keys>,
) -> c_int {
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
            let found = pool.allocate_block(length, alignment)?;
            deliver(pool, found, block, keys)
        })
    }
    let Some(block) = block else { return slowly(pool, length, alignment, None, keys) };
    let Some((pool, found)) = pool.and_then(|pool| Some((pool, pool.try_allocate(length, alignment)?))) else {
        return slowly(pool, length, alignment, Some(block), keys);
    };
    if let Some(place) = keys {
        let Some(keys) = found.keys(0) else { return deliver_slowly(pool, found.pointer(), block, place) };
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
    pool: &'static Pool,
    found: NonNull<u8>,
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
extern "C" fn rdmalloc_pool_trim(pool: Option<&'static Pool>) -> usize {
    let (bytes, outcome) = named_pool(pool).map_or_else(|error| (0, Err(error)), Pool::trim);
    answer(|| outcome);
    bytes
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_pool_close(pool: Option<&'static Pool>) -> c_int {
    answer(|| named_pool(pool)?.close())
}
