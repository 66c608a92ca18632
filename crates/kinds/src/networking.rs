//! The strategies of the `networking.k8s.io` group: Ingresses, IngressClasses, NetworkPolicies,
//! IPAddresses and ServiceCIDRs.

mod addresses;
mod ingress;
mod ingress_class;
mod policy;

pub(crate) use addresses::{IpAddresses, ServiceCidrs};
pub(crate) use ingress::Ingresses;
pub(crate) use ingress_class::IngressClasses;
pub(crate) use policy::NetworkPolicies;
