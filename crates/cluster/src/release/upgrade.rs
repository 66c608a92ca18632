//! Brings the objects of an embedded store to another release.
//!
//! kube-apiserver converts and defaults an object each time that it reads one from etcd. Skeg serves
//! stored bytes as they are, so it does both once, at the upgrade.

use std::collections::BTreeMap;

use itertools::Itertools;
use skeg_object::json;
use skeg_registry::{Encoded, Store, StoreWrite, stored_version};
use skeg_release::Release;
use skeg_schema::builtin::{self, Scheme};
use skeg_store::Stored;

use super::Error;

/// Why an object cannot be kept whole.
#[derive(Debug, thiserror::Error)]
enum Misfit {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] json::SyntaxError),
    #[error("is of {0}, which that version does not have")]
    UnknownVersion(&'static str),
    #[error("has a field of the wrong type, at {}", .0.path)]
    Mistyped(#[from] skeg_schema::Mistyped),
    #[error("would lose {}", .0.iter().join(", "))]
    WouldLose(Vec<skeg_object::Path>),
}

/// The writes for the built-in objects that `release` keeps differently. It refuses an upgrade that
/// would drop a field, as happens when an alpha feature has been withdrawn.
pub(super) fn writes(store: &Store, release: Release) -> Result<Vec<StoreWrite>, Error> {
    let mut versions = BTreeMap::new();
    for resource in builtin::resources() {
        let strategy = skeg_kinds::strategy(resource.api_version, resource.kind);
        // Events have no defaults, and a write would make one live for ever.
        if let Some(storage) = &resource.storage
            && !strategy.traits().expires
        {
            versions.insert(storage.prefix, stored_version(release, storage));
        }
    }
    let mut writes = Vec::new();
    for (prefix, api_version) in versions {
        let collection = store.collection(prefix);
        for record in collection.snapshot().iter() {
            let stranded = |why: Misfit| Error::Stranded {
                wanted: release.minor(),
                key: record.key.to_string(),
                why: why.to_string(),
            };
            let upgraded = upgraded(&record.object, api_version, release).map_err(stranded)?;
            if upgraded.bytes() != record.object.bytes() {
                let key = record.key.clone();
                writes.push(StoreWrite::update(
                    &collection,
                    key,
                    record.revision,
                    upgraded,
                ));
            }
        }
    }
    Ok(writes)
}

fn upgraded(
    stored: &Encoded,
    api_version: &'static str,
    release: Release,
) -> Result<Encoded, Misfit> {
    let object = json::parse_trusted(&stored.bytes())?;
    let schema = Scheme::of(release.minor())
        .by_kind(api_version, object.kind())
        .ok_or(Misfit::UnknownVersion(api_version))?;
    let mut object = skeg_kinds::convert(object, api_version);
    let dropped = schema.conform(&mut object)?;
    if !dropped.is_empty() {
        return Err(Misfit::WouldLose(dropped));
    }
    skeg_kinds::strategy(api_version, object.kind()).default(&mut object, release);
    schema.conform(&mut object)?;
    Ok(Encoded::new(schema, &object))
}
