//! How large and how deep a stored object may be.
//!
//! Whatever is accepted can be updated and deleted. So each later step in an object's life has some
//! more room, and a write that does not add to an object is never refused.

use skeg_object::json::{MAX_DEPTH, MAX_TRUSTED_DEPTH};
use skeg_object::{Status, Value};
use skeg_schema::Schema;
use skeg_store::Stored;

use crate::call::Live;
use crate::etcd::JSON_GROUPS;
use crate::{Attempt, Encoded, Operation, Resource, Result};

/// etcd's default limit on a request. An object that upstream could not store is refused here too.
const ETCD_LIMIT: usize = 1536 << 10;
const MAX_CREATED: usize = ETCD_LIMIT - (16 << 10);
const MAX_UPDATED: usize = ETCD_LIMIT - (12 << 10);
/// The limit of a status update, or of an update to a terminating object. The last 4 KiB are for
/// the fields that a delete adds, and for the keys and encryption in the request to etcd.
const MAX_WITH_STATUS: usize = ETCD_LIMIT - (4 << 10);

/// The limits of one write.
pub(crate) struct Limits<'a> {
    bytes: usize,
    depth: usize,
    old: Option<&'a Live>,
}

impl<'a> Limits<'a> {
    /// No limits, so that a delete can always add its `deletionTimestamp` and finalizers.
    pub(crate) const DELETION: Self = Self {
        bytes: usize::MAX,
        depth: usize::MAX,
        old: None,
    };

    pub(crate) fn of(attempt: &Attempt<'_>, old: Option<&'a Live>) -> Self {
        let is_deleted = |live: &Live| !live.tree["metadata"]["deletionTimestamp"].is_null();
        let bytes = match old {
            _ if attempt.operation == Operation::Delete => return Self::DELETION,
            None => MAX_CREATED,
            Some(live) if attempt.call.subresource() == "status" || is_deleted(live) => {
                MAX_WITH_STATUS
            }
            Some(_) => MAX_UPDATED,
        };
        Self {
            bytes,
            depth: MAX_DEPTH,
            old,
        }
    }

    /// Refuses an object that is nested too deeply. Patches, defaults and webhooks can add levels
    /// after parsing, and a client must be able to send back what it has read.
    pub(crate) fn check_depth(&self, object: &Value) -> Result<()> {
        let depth_of = |object: &Value| {
            // The parsers leave room for the managed fields, which are all that is deep in the
            // metadata.
            let content = object.entries().filter(|(key, _)| *key != "metadata");
            1 + content.map(|(_, value)| value.depth()).max().unwrap_or(0)
        };
        let depth = depth_of(object);
        let is_no_deeper = || self.old.is_some_and(|old| depth <= depth_of(&old.tree));
        if (depth <= self.depth || is_no_deeper()) && object["metadata"].depth() < MAX_TRUSTED_DEPTH
        {
            return Ok(());
        }
        Err(Status::bad_request(format_args!(
            "the object would be nested more than {MAX_DEPTH} levels deep"
        )))
    }

    /// Encodes an object, or fails with 413 if it is too large. As upstream does, it drops the
    /// managed fields if the object fits only without them.
    pub(crate) fn encode(
        &self,
        resource: &Resource,
        schema: &Schema,
        object: &mut Value,
    ) -> Result<Encoded> {
        // Upstream keeps most built-in kinds as protobuf, which is smaller.
        let is_protobuf = !resource.is_custom() && !JSON_GROUPS.contains(&resource.group.as_str());
        loop {
            let encoded = Encoded::new(schema, object);
            let fits = encoded.size() <= self.bytes
                || self
                    .old
                    .is_some_and(|old| encoded.size() <= old.record.object.size())
                || is_protobuf
                    && skeg_schema::protobuf::message(schema, object).len() <= self.bytes;
            if fits {
                return Ok(encoded);
            }
            if object.entry("metadata").remove("managedFields").is_none() {
                return Err(Status::too_large(format_args!(
                    "a stored object may have {} bytes",
                    self.bytes
                )));
            }
        }
    }
}
