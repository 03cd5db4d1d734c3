//! Shows the verbs watch to the libraries that MPI loads at run time.

fn main() {
    println!("cargo::rustc-link-arg-bin=with_mpi=-Wl,--export-dynamic-symbol=ibv_*");
}
