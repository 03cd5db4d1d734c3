//! The usual registration cache. It is keyed by address, and cannot see `free`.

use crate::device::{Device, Registration};
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Default)]
pub struct AddressCache {
    /// The oldest first.
    entries: VecDeque<(Range<usize>, Registration)>,
    pub registrations: u64,
}

impl AddressCache {
    pub fn key(&mut self, device: &mut dyn Device, buffer: &mut [u8]) -> Result<u32> {
        let wanted = buffer.as_ptr().addr()..buffer.as_ptr().addr() + buffer.len();
        let covers = |range: &Range<usize>| range.start <= wanted.start && wanted.end <= range.end;
        if let Some((_, registration)) = self.entries.iter().find(|(range, _)| covers(range)) {
            return Ok(registration.key);
        }
        let registration = loop {
            match device.register(buffer) {
                Ok(registration) => break registration,
                Err(refusal) => {
                    device.deregister(self.entries.pop_front().ok_or(refusal).context("cannot register")?.1)?
                }
            }
        };
        let key = registration.key;
        self.registrations += 1;
        self.entries.push_back((wanted, registration));
        Ok(key)
    }
}
