//! Long and large runs.

mod flat;
mod scale;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["flat", seconds] => flat::run(seconds.parse().unwrap()),
        ["scale"] => scale::run(),
        _ => panic!("usage: rdmalloc-soak flat SECONDS | scale"),
    }
}
