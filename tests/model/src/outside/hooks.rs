//! A device's hooks. Each region carries its own key, and a slow peer is waited for in `on_retire`.

use super::device::Device;
use crate::oracle::{self, Key, forbid};
use rdmalloc_core::register::{Hooks, Keys};
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

pub fn of(device: &'static Device) -> Hooks {
    Hooks {
        on_register: Some(on_register),
        on_retire: Some(on_retire),
        on_deregister: Some(on_deregister),
        context: ptr::from_ref(device).cast_mut().cast(),
    }
}

pub fn data_for(keys: &Keys) -> *mut c_void {
    ptr::without_provenance_mut(keys.lkey as usize + 1)
}

/// # Safety
/// They are a hook's arguments.
unsafe fn as_hook<T>(device: *mut c_void, keys: *const Keys, work: impl FnOnce(&Device, Key, &Keys) -> T) -> T {
    // SAFETY: the context is the device, and rdmalloc passes valid keys.
    let (device, keys) = unsafe { (&*device.cast::<Device>(), &*keys) };
    device.as_backend(|| work(device, Key { device: device.number, lkey: keys.lkey }, keys))
}

unsafe extern "C" fn on_register(device: *mut c_void, keys: *const Keys, _: c_uint, data: *mut *mut c_void) -> c_int {
    // SAFETY: rdmalloc passes a valid place for the data.
    unsafe {
        *data = as_hook(device, keys, |device, key, keys| {
            forbid(oracle::lock().leases_on(key), "a region was leased before it had its data", key);
            device.hooked_regions.fetch_add(1, Relaxed);
            data_for(keys)
        });
    }
    0
}

unsafe extern "C" fn on_retire(device: *mut c_void, keys: *const Keys, data: *mut c_void) -> c_int {
    let hear = |device: &Device, key, keys: &Keys| {
        assert_eq!(data, data_for(keys));
        let answer = device.ask_peers();
        oracle::lock().hear_of_retirement(key, answer.is_err());
        answer.err().unwrap_or(0)
    };
    // SAFETY: these are its arguments.
    unsafe { as_hook(device, keys, hear) }
}

unsafe extern "C" fn on_deregister(device: *mut c_void, keys: *const Keys, data: *mut c_void) {
    let hear = |device: &Device, key, keys: &Keys| {
        assert_eq!(data, data_for(keys));
        forbid(oracle::lock().regions.iter().filter(|region| region.key == key), "a live key was called dead", key);
        device.hooked_regions.fetch_sub(1, Relaxed);
    };
    // SAFETY: these are its arguments.
    unsafe { as_hook(device, keys, hear) }
}
