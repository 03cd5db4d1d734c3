#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

fn main() {
    let buffer = vec![1u8; 1 << 20];
    println!("{}", if rdmalloc::inspect::query(buffer.as_ptr()).is_some() { "ours" } else { "other" });
}
