//! Wires the other crates into a running cluster.
//!
//! [`Cluster::start`] takes a [`Config`], and in turn:
//!
//! 1. reads every file that flags name (`wiring::Preflight`), opens the port and the store, and
//!    decides which `release` the cluster is;
//! 2. builds the registry and the API server (`wiring`);
//! 3. stores the default objects (`bootstrap`);
//! 4. starts the API server's own background tasks (`tasks`), and then the scheduler, the
//!    controllers and the simulated nodes (`companions`);
//! 5. serves requests.
//!
//! [`snapshot`], [`invite`] and [`simulate`] do the work of the commands that act on another
//! cluster.

#![warn(missing_docs)]

mod accounts;
mod aggregation;
mod background;
mod bootstrap;
mod changes;
mod cluster;
mod companions;
mod config;
mod config_maps;
mod control;
mod coordinated_leader_election;
mod copy;
mod error;
mod flow_control;
mod folder;
mod identity;
mod identity_lease;
mod interrupted_deletions;
mod join;
mod keys;
mod kubelets;
mod network;
mod pem_files;
mod production;
mod release;
mod serving;
mod simulation;
pub mod snapshot;
mod storage;
mod tasks;
mod threads;
mod wiring;

pub use skeg_admission::{PodLimit, PodRefusals, Selection as AdmissionPlugins, TolerationSeconds};
pub use skeg_allocator::Ranges;
pub use skeg_audit as audit;
pub use skeg_authn::{OidcSettings, RequestHeaderConfig, SIGNING_ALGORITHMS};
pub use skeg_authz::Mode as AuthorizationMode;
pub use skeg_controllers::Selection as Controllers;
pub use skeg_egress::LocalService;
pub use skeg_egress::review::{ReviewVersion, WebhookSettings};
pub use skeg_kinds::net::Cidr;
pub use skeg_object::formats::parse_bool;
pub use skeg_pki::{Cipher, Protocol};
pub use skeg_registry::Config as RegistryConfig;
pub use skeg_scheduler::{Configuration as SchedulerConfiguration, Profile as SchedulerProfile};
pub use skeg_server::{Connections, Limits};
pub use skeg_store::Endpoint;
pub use skeg_testkit::{Answer, FaultLog, Observer, RbacReport};

pub use self::accounts::Accounts;
pub use self::aggregation::Aggregation;
pub use self::cluster::Cluster;
pub use self::companions::Companions;
pub use self::config::Config;
pub use self::control::Testing;
pub use self::copy::{Caller, Copied, Fault, LeftOut, OperatorAccounts};
pub use self::error::StartError;
pub use self::identity::Identity;
pub use self::join::Site;
pub use self::keys::KeySource;
pub use self::kubelets::Kubelets;
pub use self::production::Production;
pub use self::release::ReleaseRequest;
pub use self::serving::{CertificateFiles, Serving};
pub use self::simulation::simulate;
pub use self::storage::{Etcd, Storage};
pub use self::threads::{STACK_BYTES, runtime};
