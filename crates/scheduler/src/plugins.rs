//! The scheduling plugins. Each module has the filters and scores for one concern, and names the
//! upstream plugins that it stands for. [`Attempt`](crate::Attempt) runs them in a fixed order.

pub(crate) mod dynamic_resources;
pub(crate) mod image_locality;
pub(crate) mod inter_pod_affinity;
pub(crate) mod node_constraints;
pub(crate) mod node_declared_features;
pub(crate) mod node_resources;
pub(crate) mod pod_topology_spread;
pub(crate) mod volume_binding;
