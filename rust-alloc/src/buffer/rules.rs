//! What must not compile. tests/rust/run has rustdoc check each error code too.
//!
//! A borrowed lease keeps its memory from being freed or grown,
//! ```compile_fail,E0502
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! let mut vec = vec![0u8];
//! let lease = domain.acquire(&vec);
//! vec.push(1);
//! drop(lease);
//! # }
//! ```
//! and one for writing keeps it from being read.
//! ```compile_fail,E0502
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! let mut vec = vec![0u8];
//! let lease = domain.acquire_mut(&mut vec);
//! let first = vec[0];
//! drop(lease);
//! # }
//! ```
//! A borrowed lease cannot have remote rights without `unsafe`, as leaking it would end the borrow.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.acquire_raw(std::ptr::null(), 0, Access::REMOTE_WRITE, Mode::EXACT);
//! # }
//! ```
//! For the same reason a borrow is no buffer,
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose(&mut [0u8; 8][..], Access::REMOTE_WRITE);
//! # }
//! ```
//! nor is a `Vec` in an allocator that may be borrowed.
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(allocator_api2::vec::Vec::<u8, _>::new_in(&allocator_api2::alloc::Global));
//! # }
//! ```
//! A registered `Vec` cannot grow.
//! ```compile_fail,E0599
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(vec![0u8]).unwrap().push(1);
//! # }
//! ```
//! Elements are plain data: not a `bool`,
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(vec![false]);
//! # }
//! ```
//! nor anything with a pointer.
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(vec![String::new()]);
//! # }
//! ```
//! A buffer in flight cannot be read,
//! ```compile_fail,E0608
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(vec![0u8]).unwrap().in_flight()[0];
//! # }
//! ```
//! nor taken back without `unsafe`.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(vec![0u8]).unwrap().in_flight().finish();
//! # }
//! ```
//! No reference survives the hand-over.
//! ```compile_fail,E0505
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! let buffer = domain.register(vec![0u8]).unwrap();
//! let first = &buffer[0];
//! buffer.in_flight();
//! println!("{first}");
//! # }
//! ```
//! An exposed buffer cannot be read,
//! ```compile_fail,E0608
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose(vec![0u8], Access::REMOTE_WRITE).unwrap()[0];
//! # }
//! ```
//! nor exposed again,
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose_for_reading(domain.expose(vec![0u8], Access::REMOTE_WRITE).unwrap());
//! # }
//! ```
//! nor taken back with a live key without `unsafe`.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose(vec![0u8], Access::REMOTE_WRITE).unwrap().into_inner_unrevoked();
//! # }
//! ```
//! A key that covers more than its buffer takes `unsafe`,
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose_trusting(vec![0u8], Access::REMOTE_WRITE);
//! # }
//! ```
//! as a pool's does.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.pool_with_access(Access::REMOTE_READ, PoolOptions::new());
//! # }
//! ```
//! So does its key in another domain.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain, pool: &Pool) {
//! pool.attach_with_access(domain, Access::REMOTE_READ);
//! # }
//! ```
//! A pool's file opens its blocks as such a key does.
//! ```compile_fail,E0133
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(pool: &Pool) {
//! pool.file();
//! # }
//! ```
//! The descriptor does not outlive the pool.
//! ```compile_fail,E0505
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(pool: Pool) {
//! let file = unsafe { pool.file() };
//! drop(pool);
//! file.unwrap();
//! # }
//! ```
//! A range cannot be disowned under its pool.
//! ```compile_fail,E0382
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain, memory: Adopted) {
//! let pool = unsafe { domain.pool_in(memory, Access::LOCAL_WRITE, PoolOptions::new()) };
//! memory.disown();
//! # }
//! ```
//! A part cannot be duplicated.
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! <Part<Vec<u8>> as Clone>::clone(&Part::new(vec![0]));
//! # }
//! ```
//! A pool outlives its `Vec`s.
//! ```compile_fail,E0505
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! let pool = domain.pool(PoolOptions::new()).unwrap();
//! let vec = PoolVec::<u8>::new_in(&pool);
//! drop(pool);
//! drop(vec);
//! # }
//! ```
//!
//! A read-only buffer is never written, by you
//! ```compile_fail,E0594
//! fn rule<B: rdmalloc::buffer::Buffer<Element = u8>>(domain: &rdmalloc::Domain, buffer: B) {
//!     domain.register(buffer).unwrap()[0] = 1;
//! }
//! ```
//! or by a peer.
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer<Element = u8>>(domain: &rdmalloc::Domain, buffer: B) {
//!     domain.expose(buffer, rdmalloc::Access::REMOTE_WRITE);
//! }
//! ```
//! A `String` is read-only, so it stays UTF-8,
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.expose(String::from("text"), Access::REMOTE_WRITE);
//! # }
//! ```
//! also in flight.
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(String::from("text")).unwrap().in_flight().elements_mut();
//! # }
//! ```
//! So is an `Arc`, which others may be reading.
//! ```compile_fail,E0594
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! domain.register(std::sync::Arc::<[u8]>::from([0])).unwrap()[0] = 1;
//! # }
//! ```
//!
//! A buffer in several domains is no more open: not if it is read-only,
//! ```compile_fail,E0594
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! MultiRegistered::new(String::from("text"))[0] = 1;
//! # }
//! ```
//! nor in flight,
//! ```compile_fail,E0608
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! MultiRegistered::new(vec![0u8]).in_flight()[0];
//! # }
//! ```
//! nor while a peer has a key to it.
//! ```compile_fail,E0277
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! MultiRegistered::new(domain.expose(vec![0u8], Access::REMOTE_WRITE).unwrap());
//! # }
//! ```
//! No reference outlives the return of a buffer whose key is kept.
//! ```compile_fail,E0505
//! # use rdmalloc::{buffer::*, *};
//! # fn rule(domain: &Domain) {
//! let exposed = domain.expose_for_reading(vec![0u8]).unwrap();
//! let elements = exposed.get();
//! exposed.into_inner_keeping_key();
//! println!("{elements:?}");
//! # }
//! ```
//!
//! Everything crosses threads if its buffer does,
//! ```
//! # use rdmalloc::{buffer::*, *};
//! fn crosses<T: Send + Sync>() {}
//! fn rule<B: Buffer + Send + Sync>() {
//!     crosses::<(Domain, Lease, Keys, Pool, Error, Registered<B>, InFlight<B>, Exposed<B>, Part<B>, Rejected<B>)>();
//!     crosses::<MultiRegistered<B>>();
//! }
//! ```
//! and not otherwise.
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Sync>(buffer: rdmalloc::Registered<B>) -> impl Send { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Send>(buffer: rdmalloc::Registered<B>) -> impl Sync { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Sync>(buffer: rdmalloc::InFlight<B>) -> impl Send { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Sync>(buffer: rdmalloc::Exposed<B>) -> impl Send { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Send>(buffer: rdmalloc::Exposed<B>) -> impl Sync { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Send>(buffer: rdmalloc::Part<B>) -> impl Send { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Sync>(buffer: rdmalloc::Part<B>) -> impl Send { buffer }
//! ```
//! ```compile_fail,E0277
//! fn rule<B: rdmalloc::buffer::Buffer + Sync>(buffer: rdmalloc::MultiRegistered<B>) -> impl Send { buffer }
//! ```
//! What a domain owns may be dropped on any thread.
//! ```compile_fail,E0277
//! unsafe { rdmalloc::Domain::verbs_raw(std::ptr::null_mut(), std::rc::Rc::new(()), rdmalloc::Options::new()) };
//! ```
//! So may its hooks, and a region's data, which threads also share.
//! ```compile_fail,E0277
//! # use rdmalloc::*;
//! struct Local(std::rc::Rc<()>);
//! unsafe impl Hooks for Local {
//!     type Data = ();
//!     fn on_register(&mut self, _: Keys, _: Access) -> std::io::Result<()> { Ok(()) }
//! }
//! ```
//! ```compile_fail,E0277
//! # use rdmalloc::*;
//! struct Counting;
//! unsafe impl Hooks for Counting {
//!     type Data = std::cell::Cell<u32>;
//!     fn on_register(&mut self, _: Keys, _: Access) -> std::io::Result<Self::Data> { Ok(0.into()) }
//! }
//! ```
//! That data is lent for no longer than the lease or the key lasts.
//! ```compile_fail,E0505
//! fn rule(lease: rdmalloc::Lease<'_>) -> Option<u32> {
//!     let data = lease.region_data::<u32>();
//!     drop(lease);
//!     data.copied()
//! }
//! ```
//! ```compile_fail,E0505
//! fn rule(domain: &rdmalloc::Domain, exposed: rdmalloc::Exposed<Vec<u8>>) -> Option<u32> {
//!     let data = exposed.region_data_in::<u32>(domain);
//!     exposed.revoke();
//!     data.copied()
//! }
//! ```
//! A clone borrows the memory as its original did.
//! ```compile_fail,E0505
//! # fn rule(domain: &rdmalloc::Domain) {
//! let vec = vec![0u8];
//! let clone = domain.acquire(&vec).unwrap().try_clone();
//! drop(vec);
//! drop(clone);
//! # }
//! ```
//! The descriptor for progress closes with its domain.
//! ```compile_fail,E0505
//! fn rule(domain: rdmalloc::Domain) {
//!     let descriptor = domain.progress_fd();
//!     domain.close();
//!     drop(descriptor);
//! }
//! ```
//! Only `unsafe` code can vouch for a range's pages.
//! ```compile_fail,E0133
//! fn rule(memory: &'static [u8]) {
//!     rdmalloc::Adopted::new(memory, rdmalloc::AdoptOptions::new());
//! }
//! ```
//! Its identity function borrows nothing, as an adoption may be leaked,
//! ```compile_fail,E0373
//! fn rule(number: u64) -> rdmalloc::AdoptOptions {
//!     rdmalloc::AdoptOptions::new().identity(|_| Ok(number))
//! }
//! ```
//! and several threads may call it at once.
//! ```compile_fail,E0277
//! fn rule(number: std::cell::Cell<u64>) -> rdmalloc::AdoptOptions {
//!     rdmalloc::AdoptOptions::new().identity(move |_| Ok(number.get()))
//! }
//! ```
//! It owns its dma-buf, which could otherwise be closed under it.
//! ```compile_fail,E0308
//! fn rule(file: std::os::fd::BorrowedFd<'_>) -> rdmalloc::AdoptOptions {
//!     rdmalloc::AdoptOptions::new().dmabuf(file, 0)
//! }
//! ```
