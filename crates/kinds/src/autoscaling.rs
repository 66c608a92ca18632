//! The `autoscaling` group.

pub(crate) mod scale;
