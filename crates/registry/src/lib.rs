//! The request pipeline: the one path that every read and write takes, for built-in and custom
//! kinds, from HTTP or from a controller in this process.
//!
//! It is Skeg's counterpart of upstream's generic registry and REST handlers. [`Registry::call`]
//! authorizes a request and finds its resource. The [`Call`] that it returns has a method for each
//! verb. What is particular to a kind comes from its strategy in `skeg-kinds`, and everything else
//! plugs in through [`Plugins`]. The few writes that skip steps are all in `bypass.rs`.

#![warn(missing_docs)]

mod admit;
mod bypass;
mod call;
mod catalog;
mod component_statuses;
mod connect;
mod delete;
mod etcd;
mod limits;
mod list;
mod metrics;
mod mirror;
mod object;
mod options;
mod pace;
mod packed;
mod plugin;
mod protobuf_cache;
mod registry;
mod reinvocation;
mod resource;
mod selection;
pub mod trace;
mod tree_cache;
mod watch;
mod write;

pub use bypass::bypass_commit;
pub use call::{Call, Reply};
pub use catalog::{Catalog, Group, collection_of, stored_version, version_order};
pub use component_statuses::Component;
pub use etcd::{EtcdCodec, MASTER_LEASES, PEER_LEASES, RANGES, SERVER_STATE, SKEG_RECORDS};
pub use list::Page;
pub use metrics::{
    Families, Gathered, Histogram, HistogramVec, Metrics, NativeBuckets, REQUEST_SECONDS,
    WebhookOutcome, histogram_metric,
};
pub use mirror::{Cache, Index, Mirror, Projection, look_up};
pub use object::{Encoded, Object};
pub use options::{DeleteOptions, ListOptions, WriteOptions};
pub use pace::{Pace, give_way};
pub use plugin::{
    Action, Admission, Attempt, Authorizer, Converter, Hook, Operation, Plugins, Verdict,
};
pub use protobuf_cache::ProtobufMessage;
pub use registry::{Config, Registry};
pub use reinvocation::Invocations;
pub use resource::{Resource, Subresource};
pub use selection::NODE_FIELD;
pub use watch::{Event, Watch};
pub use write::PatchType;

/// The store, holding objects.
pub type Store = skeg_store::Store<Encoded>;
/// The stored objects of one resource.
pub type Collection = skeg_store::Collection<Encoded>;
/// One conditional write to the store.
pub type StoreWrite = skeg_store::Write<Encoded>;

type Record = skeg_store::Record<Encoded>;
/// A request fails with the `Status` that its client gets.
pub type Result<T, E = skeg_object::Status> = std::result::Result<T, E>;
