//! C++'s `operator new` and `operator delete`, in all twenty forms.
//!
//! A program may replace any form, and the standard then has the derived ones call the replacement.
//! The C++ runtime's own forms, which some objects may be bound to, call the process's `malloc`. So an
//! operator uses the heap directly only if `malloc` and every basic form are ours. Otherwise, and when
//! memory runs out, it does what the runtime's would: the runtime alone knows the new-handler, and throws.
//!
//! An exception must not unwind through Rust, so each call that may throw is the last thing that its
//! operator does, and compiles to a jump.

mod binding;
mod delete;
mod new;
mod runtime;
