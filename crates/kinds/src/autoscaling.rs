//! The `autoscaling` group.

pub(crate) mod autoscaler;
pub(crate) mod legacy;
mod legacy_json;
mod metrics;
pub(crate) mod scale;
