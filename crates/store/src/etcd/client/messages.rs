//! The parts of etcd's v3 messages that Skeg uses. Revisions are never negative, so they are read
//! as unsigned.

#![expect(
    missing_docs,
    reason = "the fields are named and documented in etcd's rpc.proto"
)]

use bytes::Bytes;
use prost::Message;

use crate::etcd::client::Call;

macro_rules! methods {
    ($($request:ty => $reply:ty = $path:literal,)*) => {$(
        impl Call for $request {
            const PATH: &str = concat!("/etcdserverpb.", $path);
            type Reply = $reply;
        }
    )*};
}

methods! {
    Range => RangeReply = "KV/Range",
    Transaction => TransactionReply = "KV/Txn",
    Compact => () = "KV/Compact",
    Watch => WatchReply = "Watch/Watch",
    Status => StatusReply = "Maintenance/Status",
    GrantLease => Lease = "Lease/LeaseGrant",
    InspectLease => Lease = "Lease/LeaseTimeToLive",
}

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    #[prost(uint64, tag = 3)]
    pub revision: u64,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(uint64, tag = 3)]
    pub mod_revision: u64,
    #[prost(uint64, tag = 4)]
    pub version: u64,
    #[prost(bytes = "bytes", tag = 5)]
    pub value: Bytes,
    #[prost(int64, tag = 6)]
    pub lease: i64,
}

/// Reads one key, or those from `key` to before `range_end`. It sees every write that was
/// acknowledged before.
#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub range_end: Bytes,
    #[prost(uint64, tag = 3)]
    pub limit: u64,
    #[prost(uint64, tag = 4)]
    pub revision: u64,
    #[prost(bool, tag = 8)]
    pub keys_only: bool,
    #[prost(bool, tag = 9)]
    pub count_only: bool,
}

#[derive(Clone, Message)]
pub struct RangeReply {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(message, repeated, tag = 2)]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = 3)]
    pub more: bool,
    #[prost(uint64, tag = 4)]
    pub count: u64,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Delete {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub range_end: Bytes,
}

/// One operation of a transaction. Exactly one of its fields is set.
#[derive(Clone, Message)]
pub struct Operation {
    #[prost(message, optional, tag = 2)]
    pub put: Option<Put>,
    #[prost(message, optional, tag = 3)]
    pub delete: Option<Delete>,
}

impl From<Put> for Operation {
    fn from(put: Put) -> Self {
        Self {
            put: Some(put),
            delete: None,
        }
    }
}

impl From<Delete> for Operation {
    fn from(delete: Delete) -> Self {
        Self {
            put: None,
            delete: Some(delete),
        }
    }
}

/// Holds if the key was last written at this revision, which is 0 for a key that is absent.
#[derive(Clone, Message)]
pub struct Condition {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(bytes = "bytes", tag = 3)]
    key: Bytes,
    #[prost(uint64, required, tag = 6)]
    mod_revision: u64,
}

impl Condition {
    pub fn at(key: Bytes, mod_revision: u64) -> Self {
        const MOD_REVISION: i32 = 2;
        Self {
            target: MOD_REVISION,
            key,
            mod_revision,
        }
    }
}

/// Makes all the operations, at one revision, if all the conditions hold.
#[derive(Clone, Message)]
pub struct Transaction {
    #[prost(message, repeated, tag = 1)]
    pub conditions: Vec<Condition>,
    #[prost(message, repeated, tag = 2)]
    pub operations: Vec<Operation>,
}

#[derive(Clone, Message)]
pub struct TransactionReply {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
}

/// Drops the history before a revision.
#[derive(Clone, Message)]
pub struct Compact {
    #[prost(uint64, tag = 1)]
    pub revision: u64,
}

#[derive(Clone, Message)]
pub struct Watch {
    #[prost(message, required, tag = 1)]
    pub create: WatchedRange,
}

#[derive(Clone, Message)]
pub struct WatchedRange {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub range_end: Bytes,
    #[prost(uint64, tag = 3)]
    pub start_revision: u64,
}

/// The events of one revision are never spread over two.
#[derive(Clone, Message)]
pub struct WatchReply {
    #[prost(bool, tag = 4)]
    pub canceled: bool,
    #[prost(uint64, tag = 5)]
    pub compact_revision: u64,
    #[prost(string, tag = 6)]
    pub cancel_reason: String,
    #[prost(message, repeated, tag = 11)]
    pub events: Vec<Event>,
}

#[derive(Clone, Message)]
pub struct Event {
    #[prost(bool, tag = 1)]
    pub is_deletion: bool,
    #[prost(message, required, tag = 2)]
    pub kv: KeyValue,
}

#[derive(Clone, Message)]
pub struct GrantLease {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct InspectLease {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

#[derive(Clone, Message)]
pub struct Lease {
    #[prost(int64, tag = 2)]
    pub id: i64,
    /// Negative once it has expired.
    #[prost(int64, tag = 3)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct Status {}

#[derive(Clone, Message)]
pub struct StatusReply {
    /// The bytes of the member's file.
    #[prost(uint64, tag = 3)]
    pub db_size: u64,
}
