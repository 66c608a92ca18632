//! Findings about a cluster, and rehearsals on a copy of it.
//!
//! Every command reads its [`Source`] once and then works on a [`Replica`]: a sealed Skeg in
//! memory, whose own scheduler, controllers and admission give the answers. Nothing here can write
//! to the source.

mod check;
mod doctor;
mod forecast;
mod manifests;
mod rehearse;
mod replica;
mod report;
mod source;
mod why;
mod world;

pub use self::check::{Applier, Chart, Proposal, check};
pub use self::doctor::doctor;
pub use self::manifests::{Manifest, read_manifests};
pub use self::rehearse::{Rehearsal, check_arguments};
pub use self::replica::{Motion, Replica};
pub use self::report::Report;
pub use self::source::{Contents, Source};
pub use self::why::why;
