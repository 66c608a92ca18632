//! Findings about a cluster, and rehearsals on a copy of it: `skeg why`, `doctor`, `check` and
//! `rehearse`.
//!
//! Every command reads its [`ClusterSource`] once and then works on a [`Replica`]: a sealed Skeg in
//! memory, whose own scheduler, controllers and admission give the answers. Nothing here can write
//! to the source.
//!
//! From the bottom up:
//!
//! - `report` defines findings and prints them, and `manifests` reads files.
//! - `gitops` renders what Flux and Argo CD would deploy from a repository.
//! - `source` reads a cluster, and `caller` finds out what its user may do there.
//! - `upgrade` finds what a newer Kubernetes would have against the source's objects.
//! - `replica` runs the copy, and `world` is the copy at one moment.
//! - `operators` follows the programs that run against a copy.
//! - `diagnosis` says what is wrong with one object of a world.
//! - `forecast` compares the worlds before and after a change.
//! - `why`, `doctor`, `check` and `rehearse` are the commands, and `scenario` has the rehearsals
//!   that need no command.

#![warn(missing_docs)]

mod caller;
mod check;
mod diagnosis;
mod doctor;
mod fields;
mod forecast;
mod foreign_text;
mod gitops;
mod helm;
mod helm_record;
mod isolation;
mod manifests;
mod objects;
mod operators;
mod rehearse;
mod removed_apis;
mod replica;
mod report;
mod scenario;
mod secrets;
mod source;
mod upgrade;
mod why;
mod world;

pub use self::check::{Applier, Proposal, check};
pub use self::doctor::doctor;
pub use self::helm::{Chart, InstalledValues};
pub use self::isolation::check_arguments;
pub use self::manifests::{Manifest, Tree, read_manifests};
pub use self::operators::OperatorSettings;
pub use self::rehearse::{CommandRun, Rehearsal, Role};
pub use self::replica::{Motion, Replica};
pub use self::report::{FailOn, Gate, Report};
pub use self::scenario::{Scenario, play};
pub use self::source::{ClusterSource, Contents};
pub use self::why::why;
