//! The manual's table of settings is the code's.

use rdmalloc_core::os::settings::{ALL, Kind, Setting};

fn row(setting: &Setting) -> String {
    let values = match setting.kind {
        Kind::Size => "size".into(),
        Kind::Count => "count".into(),
        Kind::Duration => "time".into(),
        Kind::Path => "path".into(),
        Kind::Choice(words) => words.join(", "),
    };
    let live = if setting.changeable { "yes" } else { "no" };
    format!("| `{}` | {values} | {} | {live} | {} |", setting.name, setting.default_text(), setting.help)
}

#[test]
fn the_settings_page_lists_the_table() {
    let page = include_str!("../../docs/settings.md");
    let listed: Vec<_> = page.lines().filter(|line| line.starts_with("| `RDMALLOC_")).collect();
    let rows: Vec<_> = ALL.iter().map(row).collect();
    assert!(listed == rows, "docs/settings.md should have these rows:\n{}", rows.join("\n"));
}
