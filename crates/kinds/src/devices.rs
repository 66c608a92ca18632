//! The names in dynamic resource allocation that several components must agree on.

/// Keeps an allocated ResourceClaim from being removed.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// The annotation of the claim that the scheduler makes for a pod's extended resources.
pub const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// Every DeviceClass is also an extended resource, whose name is this and the class's.
pub const IMPLICIT_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
