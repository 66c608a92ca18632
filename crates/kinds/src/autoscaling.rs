//! The `autoscaling` group: HorizontalPodAutoscalers in `v2` and `v1`, the conversion between the
//! two, and the Scale kind.

pub(crate) mod autoscaler;
pub(crate) mod legacy;
mod legacy_json;
mod metrics;
pub(crate) mod scale;
