//! Holds the core's folders to their order: each names only what lies below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The lowest first. Those in one row may not name each other.
const FLOORS: &[&[&str]] = &[
    &["os"],
    &["span"],
    &["heap"],
    &["register::types"],
    &["register::hazard", "register::index"],
    &["register::state"],
    &["register::memory"],
    &["register::policy"],
    &["register::ops"],
    &["register::pool"],
    &["register::sources"],
    &["register"],
    &["backend", "statistics"],
    &[""],
];

/// The height and name of the floor that a path lies on.
fn floor_of(path: &[String]) -> (usize, &'static str) {
    let path = path.join("::") + "::";
    let floors = FLOORS.iter().enumerate().flat_map(|(height, row)| row.iter().map(move |&name| (height, name)));
    let matches = floors.filter(|(_, name)| name.is_empty() || path.starts_with(&format!("{name}::")));
    matches.max_by_key(|(_, name)| name.len()).expect("the crate's root matches every path")
}

/// Words, and single marks. Comments and unit tests are left out.
fn tokens(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap_or_default();
    let code: String = code.lines().flat_map(|line| [line.split("//").next().unwrap_or_default(), " "]).collect();
    let spaced =
        |letter: char| if letter.is_alphanumeric() || letter == '_' { letter.into() } else { format!(" {letter} ") };
    code.chars().map(spaced).collect::<String>().split_whitespace().map(String::from).collect()
}

/// Reads a path, or a tree of them in braces, and adds each to `found`. Returns the tokens after it.
fn read_path<'a>(mut path: Vec<String>, mut rest: &'a [String], found: &mut Vec<Vec<String>>) -> &'a [String] {
    if rest[0] == "{" {
        while rest[0] != "}" {
            rest = &rest[1..];
            if rest[0] != "}" {
                rest = read_path(path.clone(), rest, found);
                rest = if rest[0] == "as" { &rest[2..] } else { rest };
            }
        }
        return &rest[1..];
    }
    match rest[0].as_str() {
        "crate" => path.clear(),
        "super" => _ = path.pop(),
        name => path.push(name.into()),
    }
    if rest[1] == ":" && rest[2] == ":" {
        return read_path(path, &rest[3..], found);
    }
    found.push(path);
    &rest[1..]
}

/// The paths in a module's source that lead to its own floor's row or higher, other than to its floor.
fn upward_paths(module: &[String], source: &str) -> Vec<String> {
    let (tokens, mut found) = (tokens(source), Vec::new());
    let mut rest = tokens.as_slice();
    while rest.len() > 3 {
        // `pub(in crate::register)` imports nothing.
        let starts_path = rest[0] != "in" && ["crate", "super"].contains(&rest[1].as_str()) && rest[2] == ":";
        rest = if starts_path { read_path(module.to_vec(), &rest[1..], &mut found) } else { &rest[1..] };
    }
    let own = floor_of(module);
    // The release's number is the one thing that the root has for those below.
    let leads_up = |path: &&Vec<String>| floor_of(path) != own && floor_of(path).0 >= own.0 && **path != ["VERSION"];
    found.iter().filter(leads_up).map(|path| path.join("::")).collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn folders_import_downward_only() {
    let (root, mut breaches) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for file in sources(&root) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let names = relative.iter().map(|name| name.to_str().unwrap().to_owned());
        let module: Vec<_> = names.filter(|name| !["mod", "lib"].contains(&name.as_str())).collect();
        let folder = relative.parent().unwrap().to_str().unwrap().replace('/', "::");
        let floor = floor_of(&module).1;
        assert!(floor == folder || !["", "register"].contains(&floor), "the folder {folder} has no place in FLOORS");
        let paths = upward_paths(&module, &fs::read_to_string(&file).unwrap());
        breaches.extend(paths.into_iter().map(|path| format!("{} names {path}", relative.display())));
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn each_way_to_name_a_higher_floor_is_seen() {
    let module = ["register", "index", "hash"].map(String::from);
    let source = "use crate::{os::Extent, register::{hazard::Gate as G, types::Keys}};
        use super::{super::ops::Lease, slices};
        pub(in crate::register) fn f() { crate::register::trim(); } // crate::backend::verbs";
    assert_eq!(upward_paths(&module, source), ["register::hazard::Gate", "register::ops::Lease", "register::trim"]);
}
