//! The controllers for the objects of API Priority and Fairness (APF).
//!
//! One restores the default objects (`defaults`). The other keeps each FlowSchema's `Dangling`
//! condition, which says whether its priority level exists. The `server` crate does the queuing
//! itself.

mod defaults;
mod objects;
mod suggested;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Time, Value, value};
use skeg_registry::{PatchType, Registry, Result, WriteOptions, collection_of};
use skeg_runtime::{Action, Controller, WorkQueue};
use skeg_schema::api::flowcontrol::v1::FlowSchema;

pub(crate) use self::defaults::repairs;
use self::objects::{API_VERSION, FLOW_SCHEMAS, GROUP, PRIORITY_LEVELS, stored};
use crate::changes::on_each_change;

/// Upstream's field manager for the `Dangling` condition.
const FIELD_MANAGER: &str = "api-priority-and-fairness-config-consumer-v1";
/// The only key in each queue, because a reconcile looks at all of the objects.
const ALL_OBJECTS: &str = "all";
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// Leaves a user time to change a default object, and then to say by its annotation that the change
/// is to stay.
const RESTORE_DELAY: Duration = Duration::from_secs(60);

/// Runs both controllers until it is dropped.
pub(crate) async fn run(registry: Arc<Registry>) {
    let conditions_queue = WorkQueue::default();
    let defaults_queue = WorkQueue::default();
    let watch = |plural| {
        let collection = collection_of(registry.store(), GROUP, plural);
        on_each_change(registry.store(), collection, Default::default(), |_| {
            conditions_queue.add(ALL_OBJECTS);
            defaults_queue.add_after(ALL_OBJECTS, RESTORE_DELAY);
        })
    };
    let flow_schemas = watch(FLOW_SCHEMAS);
    let priority_levels = watch(PRIORITY_LEVELS);
    conditions_queue.add(ALL_OBJECTS);
    defaults_queue.add(ALL_OBJECTS);

    let mark = Controller::with_queue(
        "priority_and_fairness_config_queue",
        conditions_queue.clone(),
    )
    .with_max_backoff(MAX_BACKOFF)
    .run(|_| async { next_action(mark_all(&registry).await) });
    let restore = Controller::with_queue("priority_and_fairness_defaults", defaults_queue.clone())
        .with_max_backoff(RESTORE_DELAY)
        .run(|_| async { next_action(defaults::restore(&registry).await) });
    tokio::join!(flow_schemas, priority_levels, mark, restore);
}

/// A write to an object that has changed or gone meanwhile needs no retry, because that change
/// enqueues the key anyway.
fn next_action(outcome: Result<()>) -> Result<Action> {
    match outcome {
        Err(error) if !matches!(error.code, 404 | 409) => Err(error),
        _ => Ok(Action::await_change()),
    }
}

/// Brings every FlowSchema's `Dangling` condition up to date.
pub(crate) async fn mark_all(registry: &Registry) -> Result<()> {
    let schemas = stored(registry, FLOW_SCHEMAS)?;
    // The writes run at once, so that they can share a commit.
    let outcomes = join_all(schemas.iter().map(|schema| mark(registry, schema))).await;
    outcomes.into_iter().collect()
}

async fn mark(registry: &Registry, schema: &Value) -> Result<()> {
    let levels = collection_of(registry.store(), GROUP, PRIORITY_LEVELS);
    let spec = FlowSchema::of(schema).spec();
    let level = spec.priority_level_configuration().name().get();
    let key = format!("{}/{level}", levels.prefix());
    let is_dangling = levels.get(&key).is_none();
    let (reason, ending) = if is_dangling {
        ("NotFound", "but there is no such object")
    } else {
        ("Found", "and it exists")
    };
    let message = format!(
        "This FlowSchema references the PriorityLevelConfiguration object named {level:?} {ending}"
    );
    let condition = Condition {
        kind: "Dangling",
        holds: is_dangling,
        reason,
        message: &message,
    };
    let mut marked = schema.clone();
    condition.set(&mut marked, Time::now());
    if marked == *schema {
        return Ok(());
    }
    let patch = value!({
        "apiVersion": API_VERSION,
        "kind": "FlowSchema",
        "metadata": {"name": (schema.name()), "resourceVersion": (schema.resource_version())},
        "status": {"conditions": [(conditions::find(&marked, "Dangling"))]},
    });
    let options = WriteOptions {
        field_manager: FIELD_MANAGER.to_owned(),
        force: Some(true),
        ..WriteOptions::default()
    };
    let call = registry
        .system(API_VERSION, "flowschemas/status", "", schema.name())?
        .bypass_admission();
    call.patch(PatchType::Apply, patch.into(), &options).await?;
    Ok(())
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
        registry.bypass_bootstrap(vec![copy]).await.unwrap();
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
            "apiVersion": API_VERSION,
            "kind": "FlowSchema",
            "metadata": {"name": "system"},
            "spec": {"priorityLevelConfiguration": {"name": "system"}},
        });
        registry
            .bypass_bootstrap([repairs(&registry).unwrap(), vec![schema]].concat())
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
