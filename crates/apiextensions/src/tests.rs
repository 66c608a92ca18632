//! Tests of the race between creating a custom resource and deleting its CRD.

use skeg_authz::rbac::Rbac;
use skeg_registry::{DeleteOptions, Plugins, Store};
use skeg_store::CommitError;

use super::*;

const API_VERSION: &str = "apiextensions.k8s.io/v1";

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// This happens when another replica has admitted a creation, but has not yet sent it to etcd.
#[tokio::test]
async fn a_creation_that_was_planned_before_its_definition_went_is_not_stored() {
    let store = Store::in_memory(Default::default());
    let registry = Arc::new(Registry::new(
        store.clone(),
        Default::default(),
        Default::default(),
        Plugins::new(Arc::new(Rbac::new(&store))),
    ));
    tokio::spawn(run(registry.clone(), None));
    let version = value!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let definition = value!({
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [version],
        },
    });
    let options = WriteOptions::system();
    registry
        .system(API_VERSION, PLURAL, "", "")
        .unwrap()
        .create(definition.into(), &options)
        .await
        .unwrap();
    let is_served = || {
        registry
            .catalog()
            .find("example.com", "v1", "widgets")
            .is_some()
    };
    until(is_served).await;

    let widget =
        value!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
    let call = registry
        .system("example.com/v1", "widgets", "", "a")
        .unwrap();
    let writes = call.stage(widget.clone(), &options).await.unwrap();
    let definition = registry
        .system(API_VERSION, PLURAL, "", "widgets.example.com")
        .unwrap();
    definition.delete(&DeleteOptions::default()).await.unwrap();
    until(|| !is_served()).await;

    assert!(matches!(
        skeg_registry::bypass_commit(&store, writes).await,
        Err(CommitError::Conflict { .. })
    ));
    assert!(call.stage(widget, &options).await.is_err());
}
