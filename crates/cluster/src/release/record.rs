//! The record in which a store remembers its release. It is stored like any object, so snapshots
//! have it too. No API serves it, and it is never encrypted.

use std::fmt;

use skeg_object::{Value, json, value};
use skeg_registry::{Encoded, SKEG_RECORDS, Store, StoreWrite};
use skeg_release::{Minor, Release};
use skeg_schema::api::core::v1::ConfigMap;
use skeg_store::{Backup, Stored};

use super::Error;

const KEY: &str = "/registry/skeg/release";
const MINOR: &str = "kubernetesVersion";
const EMULATED: &str = "emulatedVersion";

/// The versions that decide how a store's objects are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Remembered {
    pub minor: Minor,
    pub emulated: Minor,
}

impl Remembered {
    /// What a data folder or a snapshot is if it has objects and no record.
    pub(super) const UNRECORDED: Self = Self {
        minor: Minor::V1_34,
        emulated: Minor::V1_34,
    };

    /// Reads the store's record, if it has one.
    pub(crate) fn of(store: &Store) -> Result<Option<Self>, Error> {
        let record = store.collection(SKEG_RECORDS).get(KEY);
        record
            .map(|record| Self::parse(&record.object.bytes()))
            .transpose()
    }

    /// What an embedded store is, unless nothing has been written to it yet.
    pub(super) fn of_folder(store: &Store) -> Result<Option<Self>, Error> {
        let has_been_written = store.revision() > 1;
        Ok(Self::of(store)?.or(has_been_written.then_some(Self::UNRECORDED)))
    }

    /// What the cluster was of which this is a snapshot.
    pub(crate) fn of_snapshot(snapshot: &Backup<'_>) -> Result<Self, Error> {
        snapshot
            .value(KEY)
            .map_or(Ok(Self::UNRECORDED), Self::parse)
    }

    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        // A record that cannot be parsed names no version, and is refused as such.
        let record = json::parse_trusted(bytes).unwrap_or(Value::Null);
        Ok(Self {
            minor: record["data"][MINOR].text().parse()?,
            emulated: record["data"][EMULATED].text().parse()?,
        })
    }

    fn encode(self) -> Encoded {
        let record = value!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "release", "uid": "release"},
            "data": {MINOR: (self.minor.to_string()), EMULATED: (self.emulated.to_string())},
        });
        Encoded::new(ConfigMap::schema(), &record)
    }

    /// The record's key and value.
    pub(crate) fn for_snapshots(self) -> (&'static str, Vec<u8>) {
        (KEY, self.encode().bytes().into_owned())
    }

    /// The write that makes `store` remember this.
    pub(super) fn write_to(self, store: &Store) -> StoreWrite {
        let record = self.encode();
        let collection = store.collection(SKEG_RECORDS);
        match collection.get(KEY) {
            Some(old) => StoreWrite::update(&collection, KEY, old.revision, record),
            None => StoreWrite::create(&collection, KEY, record),
        }
    }

    /// A release with these versions, and their default gates and APIs.
    pub(crate) fn with_defaults(self) -> Result<Release, Error> {
        let choices = skeg_release::Choices {
            emulated: Some(self.emulated),
            ..Default::default()
        };
        Ok(Release::new(self.minor, &choices)?)
    }
}

impl From<Release> for Remembered {
    fn from(release: Release) -> Self {
        Self {
            minor: release.minor(),
            emulated: release.emulated(),
        }
    }
}

impl fmt::Display for Remembered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kubernetes {}", self.minor)?;
        if self.emulated != self.minor {
            write!(f, " emulating {}", self.emulated)?;
        }
        Ok(())
    }
}
