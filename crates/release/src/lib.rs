//! Which Kubernetes a cluster is: a minor version, its feature gates and its runtime configuration.
//!
//! Each cluster holds one [`Release`], and clusters of different releases can run in one process.
//! A rule that differs between releases asks [`Release::is_enabled`] if upstream has a feature gate
//! for the difference, and [`Release::is_at_least`] if it has none.

#![warn(missing_docs)]

mod features;
mod minor;
mod release;
mod runtime_config;

pub use features::{Feature, FeatureGateError, Spec, Stage};
pub use minor::{Minor, UnknownMinor};
pub use release::{Choices, Release, ReleaseError};
pub use runtime_config::RuntimeConfig;
