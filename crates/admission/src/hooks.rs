//! Rules that upstream keeps in a resource's strategy, but that need the caller or other objects.
//!
//! Unlike admission plugins they cannot be switched off. Each plugs into the registry as a
//! [`skeg_registry::Hook`].

mod admin_access;
mod claim_status;
mod csr_requester;
mod param_access;
mod pod_certificate_signer;
mod simulation_mark;

pub use self::admin_access::AdminAccess;
pub use self::claim_status::ClaimAccess;
pub use self::csr_requester::Requester;
pub use self::param_access::ParamAccess;
pub use self::pod_certificate_signer::PodCertificateSigner;
pub use self::simulation_mark::SimulationMark;
