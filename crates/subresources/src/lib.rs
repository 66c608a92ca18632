//! The subresources that do more than store a part of their object.
//!
//! [`pods`] has a pod's `binding` and `eviction`, which the registry runs as actions. [`streams`]
//! finds the backends of `log`, `exec`, `attach`, `portforward` and `proxy`, to which `skeg-server`
//! then connects.

#![warn(missing_docs)]

pub mod pods;
pub mod streams;
