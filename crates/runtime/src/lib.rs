//! The controller runtime, on which the controllers, the scheduler and the simulated nodes run.
//!
//! A controller is the kinds that it watches and a `reconcile` function:
//!
//! ```ignore
//! Controller::new("replicaset")
//!     .watch(&replica_sets)
//!     .watch_owned(&pods, REPLICA_SETS)
//!     .run(async |key| {
//!         // Compare the ReplicaSet with its pods, and write what is missing.
//!         Ok(Action::await_change())
//!     })
//!     .await;
//! ```
//!
//! Informers and the client come from `skeg_client`. This crate adds what client-go and
//! controller-runtime add upstream:
//!
//! - [`Controller`] turns changes into keys in a [`WorkQueue`], and reconciles each key. It retries
//!   a failure with [`Backoff`], and requeues as the returned [`Action`] asks.
//! - [`Manager`] starts the tasks of a cluster, restarts them after a panic, exports their
//!   `workqueue_*` metrics, and knows when they are all idle.
//! - [`Clock`] is the source of time, so that a test can run hours of timers on paused time.
//! - [`EventRecorder`] writes Events, [`LeaderElector`] holds a Lease, and [`Expectations`] bounds
//!   the creation of pods.

#![warn(missing_docs)]

mod action;
mod activity;
mod backoff;
mod clock;
mod controller;
mod events;
mod expectations;
mod leader_election;
mod manager;
mod metrics;
mod workqueue;

pub use self::action::Action;
pub use self::activity::{PendingWork, track};
pub use self::backoff::{Backoff, BackoffByKey};
pub use self::clock::Clock;
pub use self::controller::Controller;
pub use self::events::EventRecorder;
pub use self::expectations::Expectations;
pub use self::leader_election::LeaderElector;
pub use self::manager::Manager;
pub use self::workqueue::WorkQueue;
