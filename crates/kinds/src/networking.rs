//! The group `networking.k8s.io`.

mod addresses;
mod ingress;
mod ingress_class;
mod policy;

pub(crate) use addresses::{Addresses, ServiceRanges};
pub(crate) use ingress::Ingresses;
pub(crate) use ingress_class::IngressClasses;
pub(crate) use policy::Policies;
