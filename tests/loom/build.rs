//! Copies the core's source, and lays the files of stand_ins/ over those of its `os` layer.

use std::path::Path;
use std::{env, fs};

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() { copy(&entry.path(), &target) } else { _ = fs::copy(entry.path(), target).unwrap() }
    }
}

fn main() {
    let out = Path::new(&env::var_os("OUT_DIR").unwrap()).join("core");
    let _ = fs::remove_dir_all(&out);
    for (from, to) in [("../../alloc-core/src", ""), ("stand_ins", "os")] {
        println!("cargo::rerun-if-changed={from}");
        copy(Path::new(from), &out.join(to));
    }
    let declare = |layer| {
        let allowed = "unused, unexpected_cfgs, unfulfilled_lint_expectations, clippy::all, rustdoc::all";
        format!("#[allow({allowed})] #[path = {:?}] mod {layer};\n", out.join(layer).join("mod.rs"))
    };
    fs::write(out.join("layers.rs"), ["os", "span", "heap", "register"].map(declare).concat()).unwrap();
}
