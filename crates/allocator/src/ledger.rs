//! The stored record of allocated node ports.
//!
//! It is written in the same commit as the Service. When two writers pick the same port, the second
//! one's commit conflicts and its request is retried.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_object::{Status, Value, value};
use skeg_registry::{Collection, Encoded, Object, RANGES, Result, Store, StoreWrite};
use skeg_schema::api::core::v1::RangeAllocation;
use skeg_schema::api::meta::v1::PartialObjectMetadata;

/// The key prefix of the per-port records.
pub(super) const CLAIMS: &str = "/skeg/nodeports";

pub(super) type PortSet = BTreeSet<i64>;

/// The form in which allocated node ports are stored.
pub(super) enum PortAllocations {
    /// One record for each port, with the name and UID of its Service. Writers conflict only when
    /// they pick the same port.
    Claims(Collection),
    /// Upstream's single RangeAllocation for all ports. A shared etcd needs this form, because a
    /// kube-apiserver on it allocates by that record.
    Bitmap(Collection),
}

impl PortAllocations {
    pub(super) fn new(store: &Store, is_shared: bool) -> Self {
        if is_shared {
            Self::Bitmap(store.collection(RANGES))
        } else {
            Self::Claims(store.collection(CLAIMS))
        }
    }

    /// Returns a function that tells whether a port is recorded as allocated.
    pub(super) fn is_allocated_fn(&self) -> Result<impl Fn(i64) -> bool + Send + Sync> {
        let bitmap = if let Self::Bitmap(ranges) = self {
            Bitmap::read(ranges)?
        } else {
            None
        };
        Ok(move |port| match self {
            Self::Claims(claims) => claims.get(&claim_key(port)).is_some(),
            Self::Bitmap(_) => bitmap
                .as_ref()
                .is_some_and(|bitmap| bitmap.ports.contains(&port)),
        })
    }
}

fn claim_key(port: i64) -> String {
    format!("{CLAIMS}/{port}")
}

/// Returns the writes that create a record for each port that the Service `holder` gains, and
/// delete its records for those that it releases.
pub(super) fn claim_writes(
    claims: &Collection,
    holder: &Value,
    before: &PortSet,
    after: &PortSet,
) -> Result<Vec<StoreWrite>> {
    let mut writes = Vec::new();
    for &port in after.difference(before) {
        let claim = value!({
            "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata",
            "metadata": {
                "name": (holder.name()),
                "namespace": (holder.namespace()),
                "uid": (holder.uid()),
            },
        });
        writes.push(StoreWrite::create(
            claims,
            claim_key(port),
            Encoded::new(PartialObjectMetadata::schema(), &claim),
        ));
    }
    for claim in before
        .difference(after)
        .filter_map(|&port| claims.get(&claim_key(port)))
    {
        if Object::from(&*claim).tree()?.uid() == holder.uid() {
            writes.push(StoreWrite::delete(
                claims,
                claim.key.clone(),
                claim.revision,
            ));
        }
    }
    Ok(writes)
}

/// A decoded RangeAllocation. Its stored `data` is a big-endian number whose lowest bit stands for
/// the first port of the range.
pub(super) struct Bitmap {
    /// The revision of the record that was read. With `None` the write is a creation, which
    /// conflicts if a record exists.
    pub revision: Option<u64>,
    /// The range of ports that the bitmap covers.
    pub range: RangeInclusive<i64>,
    /// The allocated ports.
    pub ports: PortSet,
}

impl Bitmap {
    const KEY: &str = "/registry/ranges/servicenodeports";

    /// Reads the stored RangeAllocation, if there is one.
    pub(super) fn read(ranges: &Collection) -> Result<Option<Self>> {
        ranges.check(Self::KEY).map_err(Status::internal)?;
        let Some(record) = ranges.get(Self::KEY) else {
            return Ok(None);
        };
        let tree = Object::from(&*record).tree()?;
        let stored = RangeAllocation::of(&tree);
        let ends = stored
            .range()
            .get()
            .split_once('-')
            .map(|(start, end)| (start.parse::<u16>(), end.parse::<u16>()));
        let Some((Ok(start), Ok(end))) = ends else {
            return Err(Status::internal(format_args!(
                "{} in etcd has no range of ports",
                Self::KEY
            )));
        };
        let range = i64::from(start)..=i64::from(end);
        let data = stored.data().get();
        let bits = data
            .iter()
            .rev()
            .flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
        let ports = range
            .clone()
            .zip(bits)
            .filter_map(|(port, is_set)| is_set.then_some(port))
            .collect();
        Ok(Some(Self {
            revision: Some(record.revision),
            range,
            ports,
        }))
    }

    /// Returns the write that stores the bitmap. Ports outside its range are left out.
    pub(super) fn write(&self, ranges: &Collection) -> StoreWrite {
        let start = self.range.start();
        let end = self.range.end();
        let mut data = Vec::new();
        for offset in self
            .ports
            .iter()
            .filter(|port| self.range.contains(port))
            .map(|port| (port - start) as usize)
        {
            data.resize(offset / 8 + 1, 0_u8);
            data[offset / 8] |= 1 << (offset % 8);
        }
        data.reverse();
        let range = format!("{start}-{end}");
        let data = BASE64_STANDARD.encode(data);
        let tree = value!({
            "apiVersion": "v1",
            "kind": "RangeAllocation",
            "metadata": {},
            "range": range,
            "data": data,
        });
        let object = Encoded::new(RangeAllocation::schema(), &tree);
        match self.revision {
            Some(revision) => StoreWrite::update(ranges, Self::KEY, revision, object),
            None => StoreWrite::create(ranges, Self::KEY, object),
        }
    }
}
