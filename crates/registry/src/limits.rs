//! How large and how deep a stored object may be.
//!
//! An object that was accepted must stay updatable and deletable. So an update has a little more
//! room than a create, a status update more again, and a deletion has no limit. A write that does
//! not make an object larger is never refused.

use skeg_object::json::{MAX_DEPTH, MAX_TRUSTED_DEPTH};
use skeg_object::{Status, Value};
use skeg_schema::api::meta::v1::ObjectMeta;
use skeg_schema::{Schema, View};
use skeg_store::Stored;

use crate::call::Live;
use crate::etcd::JSON_GROUPS;
use crate::{Attempt, Encoded, Operation, Resource, Result};

/// etcd's default limit on a request. An object that upstream could not store is refused here too.
const ETCD_LIMIT: usize = 1536 << 10;
const MAX_CREATED: usize = ETCD_LIMIT - (16 << 10);
const MAX_UPDATED: usize = ETCD_LIMIT - (12 << 10);
/// The 4 KiB that remain are for a deletionTimestamp and finalizers, and for what the request to
/// etcd adds: keys and encryption.
const MAX_WITH_STATUS: usize = ETCD_LIMIT - (4 << 10);

/// The limits of one write.
pub(crate) struct Limits<'a> {
    bytes: usize,
    depth: usize,
    old: Option<&'a Live>,
}

impl<'a> Limits<'a> {
    /// An object that is being deleted has no limit.
    pub(crate) const DELETION: Self = Self {
        bytes: usize::MAX,
        depth: usize::MAX,
        old: None,
    };

    /// The limits for writing over `old`, or for a create if there is none.
    pub(crate) fn of(attempt: &Attempt<'_>, old: Option<&'a Live>) -> Self {
        let bytes = match old {
            _ if attempt.operation == Operation::Delete => return Self::DELETION,
            None => MAX_CREATED,
            Some(live) if attempt.call.subresource() == "status" || is_terminating(&live.tree) => {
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

    /// Checks the nesting of the final object. The parser checked the request, but patches,
    /// defaults and webhooks can add levels, and a client must be able to send back what it has
    /// read.
    pub(crate) fn check_depth(&self, object: &Value) -> Result<()> {
        let depth_of = |object: &Value| {
            // The metadata is left out. Only its managed fields can be deep, and the parsers allow
            // for them.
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

    /// Encodes the object if it fits. As upstream does, this drops the managed fields if the object
    /// fits only without them.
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
            let is_no_larger = |old: &Live| encoded.size() <= old.record.object.size();
            let fits_as_protobuf = || {
                is_protobuf && skeg_schema::protobuf::message(schema, object).len() <= self.bytes
            };
            if encoded.size() <= self.bytes
                || self.old.is_some_and(is_no_larger)
                || fits_as_protobuf()
            {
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

/// Whether the object has a deletionTimestamp.
pub(crate) fn is_terminating(object: &Value) -> bool {
    ObjectMeta::of(&object["metadata"])
        .deletion_timestamp()
        .is_set()
}
