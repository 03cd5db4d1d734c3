//! The `RDMALLOC_*` settings, by their variables' names and in their spelling.
//!
//! ```
//! rdmalloc::settings::set("RDMALLOC_KEEP_BYTES", "64 MiB")?;
//!
//! for setting in rdmalloc::settings::all() {
//!     println!("{}={}", setting.name, setting.value);
//! }
//! # Ok::<(), rdmalloc::Error>(())
//! ```

use crate::{Error, Result};
use rdmalloc_core::os::settings;

/// One setting, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Setting {
    /// The name of its variable.
    pub name: String,
    /// The value in force, spelt so that [`set`] takes it.
    pub value: String,
    /// The value when nothing sets it.
    pub default: String,
    /// What it does.
    pub help: String,
    /// Whether [`set`] can change it. The others are read from the environment at start-up.
    pub changeable: bool,
}

/// Every setting.
#[must_use]
pub fn all() -> Vec<Setting> {
    let describe = |setting: &settings::Setting| Setting {
        name: setting.name.into(),
        value: setting.text().to_string(),
        default: setting.default_text().to_string(),
        help: setting.help.into(),
        changeable: setting.changeable,
    };
    settings::ALL.iter().map(describe).collect()
}

/// The value of a setting.
///
/// # Errors
/// ENOENT for an unknown name.
pub fn get(name: &str) -> Result<String> {
    Ok(find(name)?.text().to_string())
}

/// Changes a setting, and applies it at once.
///
/// # Errors
/// ENOENT for an unknown name, EINVAL for a bad value, EPERM for a setting that is fixed at start-up.
pub fn set(name: &str, value: &str) -> Result<()> {
    let settings::Setting { name, kind, .. } = find(name)?;
    rdmalloc_core::set(name, value).map_err(|error| {
        let cause = match error.errno() {
            libc::EINVAL => format!("{name}={value} is not valid; did you mean {}?", kind.suggest(value).as_str()),
            _ => format!("{name}: {error}"),
        };
        Error::composed(error.errno(), cause)
    })
}

fn find(name: &str) -> Result<&'static settings::Setting> {
    settings::find(name).ok_or_else(|| {
        let cause = format!("{name} is not a setting; did you mean {}?", settings::nearest_name(name));
        Error::composed(libc::ENOENT, cause)
    })
}
