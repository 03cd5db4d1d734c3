//! Devices that move real bytes through a registration, as a NIC does.

mod cache;
mod uring;
pub mod verbs;

use anyhow::{Result, bail};
use rdmalloc_core::register::{Domain, Options};
use std::io;

pub use cache::Cache;
pub use uring::Ring;
use verbs::Loopback;

/// The longest message that a device moves at once.
pub const MAX_MESSAGE: usize = 128 << 10;

/// The name that selects io_uring's fixed buffers in place of a verbs device.
pub const IO_URING: &str = "io_uring";

/// A registration made directly with a device, behind rdmalloc's back.
#[derive(Debug)]
pub struct Registration {
    pub key: u32,
    handle: usize,
}

pub trait Device {
    /// What to call it in a sentence.
    fn name(&self) -> String;

    /// # Safety
    /// The domain is closed before the device is dropped, and `register` is not called while it is open.
    unsafe fn open_domain(&self, options: &Options) -> Result<&'static Domain>;

    /// Pins the pages that are under `buffer` now.
    fn register(&mut self, buffer: &mut [u8]) -> io::Result<Registration>;

    fn deregister(&mut self, registration: Registration) -> io::Result<()>;

    /// Has the device read `message` through `key`, and returns what arrived at the far end.
    fn send(&mut self, message: &[u8], key: u32) -> Result<&[u8]>;

    /// Has the device write `message`, from the far end, into `buffer` through `key`.
    fn receive(&mut self, buffer: &mut [u8], key: u32, message: &[u8]) -> Result<()>;
}

/// The options that choose a device.
#[derive(Clone, Debug, Default, clap::Args, serde::Deserialize, serde::Serialize)]
pub struct Choice {
    /// A verbs device, such as mlx5_0, or io_uring [default: the first with an active port, else io_uring]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// The verbs device's port [default: the first active one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub port: Option<u8>,
    /// The port's GID to connect through [default on RoCE: the best RoCE v2 one]
    #[arg(long, value_name = "N")]
    pub gid_index: Option<u8>,
    /// Forbids falling back on io_uring.
    #[arg(skip)]
    pub verbs_only: bool,
}

impl Choice {
    pub fn names_io_uring(&self) -> bool {
        self.device.as_deref() == Some(IO_URING)
    }

    /// True if the user left the choice to us, so that falling back on another device is no surprise.
    pub fn is_open(&self) -> bool {
        self.device.is_none() && !self.names_port() && !self.verbs_only
    }

    fn names_port(&self) -> bool {
        self.port.is_some() || self.gid_index.is_some()
    }

    /// Opens the chosen device. If the choice is open, the error says what each kind lacks.
    pub fn open(&self) -> Result<Box<dyn Device>> {
        if self.names_io_uring() {
            if self.names_port() {
                bail!("io_uring has no ports: --port and --gid-index are for verbs devices");
            }
            return Ok(Box::new(Ring::open()?));
        }
        match Loopback::open(self) {
            Ok(loopback) => Ok(Box::new(loopback)),
            Err(no_verbs) if self.is_open() => match Ring::open() {
                Ok(ring) => Ok(Box::new(ring)),
                Err(no_ring) => bail!("{no_verbs:#}\n{no_ring:#}"),
            },
            Err(error) => Err(error),
        }
    }
}
