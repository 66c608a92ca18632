//! The subresources that do more than store a part of their object: a pod's `binding` and
//! `eviction`, and those that stream, such as `log`, `exec` and `proxy`.

pub mod pods;
pub mod streams;
