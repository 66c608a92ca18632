//! The vocabulary that every other crate shares. Nothing here does I/O.
