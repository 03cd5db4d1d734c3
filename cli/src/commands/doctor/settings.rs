//! The settings in force, and the mistakes in them.

use super::finding::{Finding, Status};
use rdmalloc_core::os::settings::{self, Kind};
use serde_json::Value;

pub fn findings() -> Vec<Finding> {
    let variables = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let mistakes = variables.filter_map(|(name, value)| mistake(&name, &value));
    [in_force()].into_iter().chain(mistakes).chain(glibc_tuning()).collect()
}

fn in_force() -> Finding {
    let width = settings::ALL.iter().map(|setting| setting.name.len()).max().unwrap_or(0);
    let lines = settings::ALL.iter().map(|setting| {
        let (value, default) = (setting.text().to_string(), setting.default_text().to_string());
        let shown = |value: &str| if value.is_empty() { "none".to_string() } else { value.into() };
        let change = if value == default { String::new() } else { format!(" (the default is {})", shown(&default)) };
        format!("{:width$}  {}{change}", setting.name, shown(&value))
    });
    let values = settings::ALL.iter().map(|setting| (setting.name, setting.text().to_string()));
    Finding::ok("settings", lines.collect::<Vec<_>>().join("\n")).with(Value::from_iter(values))
}

fn mistake(name: &str, value: &str) -> Option<Finding> {
    if !settings::is_meant_as_setting(name.as_bytes()) {
        return None;
    }
    let (text, meant) = match settings::find(name) {
        None => (format!("{name} is not a setting, and is ignored"), settings::nearest_name(name).to_string()),
        Some(setting) if setting.kind == Kind::Path || value.trim().is_empty() => return None,
        Some(setting) if setting.kind.parse(value).is_some() => return None,
        Some(setting) => (
            format!("{name}={value} is not valid, so the default is used"),
            setting.kind.suggest(value).as_str().into(),
        ),
    };
    Some(Finding::ok("settings", text).but(Status::Problem, format!("Did you mean {meant}?")))
}

fn glibc_tuning() -> Option<Finding> {
    let text =
        "MALLOC_TRIM_THRESHOLD_, MALLOC_MMAP_MAX_ or GLIBC_TUNABLES forbids giving memory back, and rdmalloc obeys";
    let cure = "Unset it, unless an MPI library's own registration cache depends on it.";
    settings::pages_must_stay().then(|| Finding::ok("settings", text).but(Status::Note, cure))
}
