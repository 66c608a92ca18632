//! Keeps the default FlowSchemas and priority levels, and the condition that says whether a
//! schema's level exists.

mod defaults;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value, value};
use skeg_registry::{Object, PatchType, Registry, Result, WriteOptions, collection_of};
use skeg_schema::api::flowcontrol::v1::FlowSchema;

pub(crate) use self::defaults::repairs;

const GROUP: &str = "flowcontrol.apiserver.k8s.io";
const API_VERSION: &str = "flowcontrol.apiserver.k8s.io/v1";
const KINDS: [(&str, &str); 2] = [
    ("FlowSchema", "flowschemas"),
    ("PriorityLevelConfiguration", "prioritylevelconfigurations"),
];
const MANAGER: &str = "api-priority-and-fairness-config-consumer-v1";
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Leaves time to change a default and then to say, by its annotation, that the change is to stay.
const RESTORE_DELAY: Duration = Duration::from_secs(60);

/// It runs until it is dropped.
pub(crate) async fn run(registry: Arc<Registry>) {
    let marking = async {
        loop {
            let seen = registry.store().revision();
            wait(&registry, seen, mark_all(&registry).await).await;
        }
    };
    let restoring = async {
        loop {
            let seen = registry.store().revision();
            wait(&registry, seen, defaults::restore(&registry).await).await;
            tokio::time::sleep(RESTORE_DELAY).await;
        }
    };
    tokio::join!(marking, restoring);
}

/// Waits until another round is needed: after a failure, or after any change since `revision`.
async fn wait(registry: &Registry, revision: u64, outcome: Result<()>) {
    // An object that has changed or gone meanwhile brings another round anyway.
    if let Some(error) = outcome
        .err()
        .filter(|error| !matches!(error.code, 404 | 409))
    {
        tracing::warn!(error = ?error.message, "cannot update an object of flow control");
        return tokio::time::sleep(RETRY_DELAY).await;
    }
    let change = async |plural| {
        if let Ok(mut changes) =
            collection_of(registry.store(), GROUP, plural).watch(revision, Default::default())
        {
            // Falling behind also means that something has changed.
            drop(changes.next_batch().await);
        }
    };
    select_all(KINDS.map(|(_, plural)| Box::pin(change(plural)))).await;
}

fn stored(registry: &Registry, kinds: &[(&str, &str)]) -> Result<Vec<Value>> {
    let snapshots: Vec<_> = kinds
        .iter()
        .map(|(_, plural)| collection_of(registry.store(), GROUP, plural).snapshot())
        .collect();
    snapshots
        .iter()
        .flat_map(|snapshot| snapshot.iter())
        .map(|record| Object::from(&**record).tree())
        .collect()
}

/// Brings every FlowSchema's `Dangling` condition up to date.
pub(crate) async fn mark_all(registry: &Registry) -> Result<()> {
    join_all(
        stored(registry, &KINDS[..1])?
            .into_iter()
            .map(|schema| mark(registry, schema)),
    )
    .await
    .into_iter()
    .collect()
}

async fn mark(registry: &Registry, schema: Value) -> Result<()> {
    let levels = collection_of(registry.store(), GROUP, KINDS[1].1);
    let level = FlowSchema::of(&schema)
        .spec()
        .priority_level_configuration()
        .name()
        .get();
    let dangles = levels
        .get(&format!("{}/{level}", levels.prefix()))
        .is_none();
    let (reason, ending) = if dangles {
        ("NotFound", "but there is no such object")
    } else {
        ("Found", "and it exists")
    };
    let message = format!(
        "This FlowSchema references the PriorityLevelConfiguration object named {level:?} {ending}"
    );
    let mut wanted = schema.clone();
    Condition {
        kind: "Dangling",
        holds: dangles,
        reason,
        message: &message,
    }
    .set(&mut wanted, Time::now());
    if wanted == schema {
        return Ok(());
    }
    let config = value!({
        "apiVersion": API_VERSION, "kind": "FlowSchema",
        "metadata": {"name": (schema.name()), "resourceVersion": (schema.resource_version())},
        "status": {"conditions": [(conditions::find(&wanted, "Dangling"))]},
    });
    let options = WriteOptions {
        field_manager: MANAGER.to_owned(),
        force: Some(true),
        ..WriteOptions::default()
    };
    let call = registry
        .system(API_VERSION, "flowschemas/status", "", schema.name())?
        .without_admission();
    call.patch(PatchType::Apply, config.into(), &options)
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use skeg_authz::rbac::Rbac;
    use skeg_registry::{DeleteOptions, Plugins, Store};

    use super::*;

    fn registry() -> Arc<Registry> {
        let store = Store::in_memory(Default::default());
        Arc::new(Registry::new(
            store.clone(),
            Default::default(),
            Plugins::new(Arc::new(Rbac::new(&store))),
        ))
    }

    #[tokio::test]
    async fn a_default_is_restored_unless_its_annotation_says_otherwise() {
        let registry = registry();
        defaults::restore(&registry).await.unwrap();
        assert!(repairs(&registry).unwrap().is_empty());
        let call = |name| {
            registry
                .system(API_VERSION, "flowschemas", "", name)
                .unwrap()
        };
        let key = "apf.kubernetes.io/autoupdate-spec";
        let cases = [
            ("probes", Some("true"), 7, ("true", 2)),
            ("system-nodes", Some("false"), 7, ("false", 7)),
            ("kube-scheduler", None, 7, ("false", 7)),
            ("service-accounts", None, 9000, ("true", 9000)),
            ("exempt", Some("false"), 1, ("true", 1)),
        ];
        for (name, annotation, precedence, _) in cases {
            let mut object = call(name).find().await.unwrap().unwrap();
            object
                .entry("metadata")
                .entry("annotations")
                .set(key, annotation.unwrap_or("perhaps"));
            object.entry("spec").set("matchingPrecedence", precedence);
            call(name)
                .update(object.into(), &WriteOptions::default())
                .await
                .unwrap();
        }
        let mut copy = call("probes").find().await.unwrap().unwrap();
        copy.entry("metadata").set("name", "copy");
        registry.seed(vec![copy]).await.unwrap();
        call("catch-all")
            .delete(&DeleteOptions::default())
            .await
            .unwrap();

        defaults::restore(&registry).await.unwrap();
        for (name, .., expected) in cases {
            let object = call(name).find().await.unwrap().unwrap();
            let precedence = object["spec"]["matchingPrecedence"].as_int().unwrap();
            assert_eq!(
                (object["metadata"]["annotations"][key].text(), precedence),
                expected,
                "{name}"
            );
        }
        assert!(
            call("catch-all").find().await.unwrap().is_some()
                && call("copy").find().await.unwrap().is_none()
        );
    }

    #[tokio::test]
    async fn a_schema_dangles_once_its_level_is_gone() {
        let registry = registry();
        let store = registry.store();
        let schema = value!({
            "apiVersion": API_VERSION, "kind": "FlowSchema",
            "metadata": {"name": "system"}, "spec": {"priorityLevelConfiguration": {"name": "system"}},
        });
        registry
            .seed([repairs(&registry).unwrap(), vec![schema]].concat())
            .await
            .unwrap();
        tokio::spawn(run(registry.clone()));
        let call = |plural| registry.system(API_VERSION, plural, "", "system").unwrap();
        let becomes = async |status: &str| loop {
            let seen = store.revision();
            let schema = call("flowschemas").find().await.unwrap().unwrap();
            if conditions::find(&schema, "Dangling")
                .is_some_and(|condition| condition["status"] == status)
            {
                break;
            }
            tokio::time::timeout(Duration::from_secs(30), store.wait_for(seen + 1))
                .await
                .expect(status);
        };
        becomes("False").await;
        call("prioritylevelconfigurations")
            .delete(&DeleteOptions::default())
            .await
            .unwrap();
        becomes("True").await;
    }
}
