//! A byte buffer whose size is a multiple of 4 KiB starts at a multiple of 4 KiB, as `O_DIRECT` needs.

use std::fs::{File, remove_file};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const PAGE: usize = 4096;
/// Enough of one size that staggered ones would not all be aligned by chance.
const BUFFERS: usize = 8;

fn sizes() -> impl DoubleEndedIterator<Item = usize> {
    (1..=40).chain([64, 100, 256, 257, 1024, 2500, 10_000]).map(|pages| pages * PAGE)
}

#[track_caller]
fn assert_aligned(buffer: &Vec<u8>) {
    assert_eq!(buffer.as_ptr().addr() % PAGE, 0, "with a capacity of {}", buffer.capacity());
}

/// Leaves staggered blocks of that size where the next allocation looks first.
fn free_arrays_of_doubles(size: usize) {
    drop(std::hint::black_box([(); BUFFERS].map(|()| Vec::<f64>::with_capacity(size / size_of::<f64>()))));
}

#[test]
fn a_new_buffer_is_page_aligned_whether_zeroed_or_not() {
    for size in sizes() {
        free_arrays_of_doubles(size);
        [(); BUFFERS].map(|()| Vec::with_capacity(size)).iter().for_each(assert_aligned);
        free_arrays_of_doubles(size);
        [(); BUFFERS].map(|()| vec![0; size]).iter().for_each(assert_aligned);
    }
}

#[test]
fn a_buffer_stays_page_aligned_as_it_grows_and_shrinks() {
    let mut buffers = [(); BUFFERS].map(|()| b"kept".to_vec());
    for size in sizes().chain(sizes().rev()) {
        for buffer in &mut buffers {
            set_capacity(buffer, size);
            assert_aligned(buffer);
            assert_eq!(buffer, b"kept");
        }
    }
}

/// Such a block may be staggered, and may have room for the new size where it is.
#[test]
fn a_buffer_of_another_size_becomes_page_aligned() {
    for size in sizes() {
        for first_size in [size - 100, size - 1, size + 1, size + 100, 2 * size + 1] {
            for buffer in &mut [(); BUFFERS].map(|()| Vec::with_capacity(first_size)) {
                buffer.extend(b"kept");
                set_capacity(buffer, size);
                assert_aligned(buffer);
                assert_eq!(buffer, b"kept");
            }
        }
    }
}

fn set_capacity(buffer: &mut Vec<u8>, capacity: usize) {
    buffer.reserve_exact(capacity - buffer.len());
    buffer.shrink_to(capacity);
    assert_eq!(buffer.capacity(), capacity);
}

#[test]
fn direct_io_takes_such_buffers() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("direct-{}", std::process::id()));
    let file = File::options().read(true).write(true).create_new(true).custom_flags(libc::O_DIRECT).open(&path);
    let file = file.expect("the target folder's file system allows O_DIRECT");
    remove_file(path).unwrap();
    for size in [PAGE, 3 * PAGE, 16 * PAGE, 50 * PAGE, 1024 * PAGE] {
        let pairs = [1, 2, 3].map(|byte| (vec![byte; size], vec![0u8; size]));
        for (written, mut read) in pairs {
            file.write_all_at(&written, 0).unwrap();
            file.read_exact_at(&mut read, 0).unwrap();
            assert!(read == written, "with {size} bytes");
        }
    }
}
