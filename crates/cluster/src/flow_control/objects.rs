//! The two kinds of API Priority and Fairness, and reading their objects from the store.

use skeg_object::Value;
use skeg_registry::{Object, Registry, Result, collection_of};

pub(super) const GROUP: &str = "flowcontrol.apiserver.k8s.io";
pub(super) const API_VERSION: &str = "flowcontrol.apiserver.k8s.io/v1";
pub(super) const FLOW_SCHEMAS: &str = "flowschemas";
pub(super) const PRIORITY_LEVELS: &str = "prioritylevelconfigurations";

/// Every stored object of one of the two resources.
pub(super) fn stored(registry: &Registry, plural: &str) -> Result<Vec<Value>> {
    let snapshot = collection_of(registry.store(), GROUP, plural).snapshot();
    snapshot
        .iter()
        .map(|record| Object::from(&**record).tree())
        .collect()
}
