//! Carries out StorageVersionMigrations: has every object of a resource written again, so that it
//! is stored in today's storage version and under today's encryption key.
//!
//! An empty patch is enough for that. The API server writes an object whose stored form would
//! change, and leaves any other alone. So a migration that is interrupted simply starts again.

use std::sync::Arc;
use std::time::Duration;

use skeg_client::resources::{CRDS, STORAGE_VERSION_MIGRATIONS};
use skeg_client::{Entry, Informer, Key, Operation, PatchType, Resource, Result, unless_gone};
use skeg_kinds::conditions::{self, Condition};
use skeg_object::{Value, join_api_version, value};
use skeg_runtime::{Action, Clock, Controller};
use skeg_schema::api::apiextensions::v1::CustomResourceDefinition;

use crate::Context;
use crate::util::metadata;

const RUNNING: &str = "Running";
const SUCCEEDED: &str = "Succeeded";
const FAILED: &str = "Failed";
/// The condition by which a CRD shows that its objects are being migrated.
const STORAGE_MIGRATING: &str = "StorageMigrating";
/// How long a new migration waits for its resource to be served. It may have been applied together
/// with its CRD.
const DISCOVERY_SECONDS: i64 = 60;

struct Migrator<'a> {
    context: &'a Context,
    /// StorageVersionMigrations, in the version that is served.
    resource: Resource,
    migrations: Informer,
}

/// How a migration has ended. A failure has a message for the user.
enum Outcome {
    Succeeded,
    Failed(String),
}

pub(crate) async fn run(context: Context) {
    let resource = context.once_served(STORAGE_VERSION_MIGRATIONS).await;
    let migrator = Migrator {
        context: &context,
        migrations: context.informer(&resource),
        resource,
    };
    Controller::new("storage_version_migrator")
        .watch(&migrator.migrations)
        .run(|key| migrator.reconcile(key))
        .await;
}

fn storage_version_of(crd: &Value) -> &str {
    let mut versions = CustomResourceDefinition::of(crd).spec().versions().iter();
    let stored = versions.find(|version| version.storage().get());
    stored.map_or("", |version| version.name().get())
}

impl Migrator<'_> {
    async fn reconcile(&self, key: Key) -> Result<Action> {
        let Some(migration) = self.migrations.get(&key).map(|entry| entry.tree()) else {
            return Ok(Action::await_change());
        };
        if conditions::holds(&migration, SUCCEEDED) || conditions::holds(&migration, FAILED) {
            return Ok(Action::await_change());
        }
        // Alpha versions of the API name a version too, which makes no difference.
        let group = migration["spec"]["resource"]["group"].text().to_owned();
        // Events are served in two groups, and stored in the core group.
        let group = if group == "events.k8s.io" {
            String::new()
        } else {
            group
        };
        let plural = migration["spec"]["resource"]["resource"].text().to_owned();
        let Some(served) = self.context.connection.served_as(&group, &plural).await? else {
            let created = metadata(&migration).creation_timestamp().opt();
            if created.is_some_and(|time| time.plus_seconds(DISCOVERY_SECONDS) > Clock::now()) {
                return Ok(Action::requeue(Duration::from_secs(1)));
            }
            let message = "resource does not exist in discovery".to_owned();
            self.finish(migration, &Outcome::Failed(message)).await?;
            return Ok(Action::await_change());
        };

        let objects = self.context.informer(&served.resource);
        objects.filled().await;
        objects.catch_up();
        let objects = objects.all();
        let migration = self.begin(migration, &objects).await?;
        let crd = self.begin_for_crd(&format!("{plural}.{group}")).await?;
        // Another version of a custom resource may lack fields, which a write through it would drop.
        let mut resource = served.resource;
        if let Some(version) = crd.as_ref().map(storage_version_of)
            && served.versions.contains(&version.into())
        {
            resource.api_version = join_api_version(&group, version);
        }
        let outcome = self.rewrite(&resource, &objects).await?;
        if let Some(crd) = crd {
            self.finish_for_crd(&crd, &outcome).await?;
        }
        self.finish(migration, &outcome).await?;
        Ok(Action::await_change())
    }

    /// Marks a migration as running, and returns it as it is then stored.
    async fn begin(&self, mut migration: Value, objects: &[Arc<Entry>]) -> Result<Value> {
        if migration["status"]["resourceVersion"].text().is_empty() {
            // Whatever is written after this resource version needs no migration.
            let own = migration["metadata"]["resourceVersion"].text().parse().ok();
            let revisions = objects
                .iter()
                .filter_map(|object| object.resource_version().parse().ok());
            let latest: u64 = revisions.chain(own).max().unwrap_or_default();
            migration
                .entry("status")
                .set("resourceVersion", latest.to_string());
        }
        let running = Condition {
            kind: RUNNING,
            holds: true,
            reason: "MigrationRunning",
            message: "The migration is running",
        };
        running.set(&mut migration, Clock::now());
        self.context
            .client
            .update_status(&self.resource, migration)
            .await
    }

    async fn rewrite(&self, resource: &Resource, objects: &[Arc<Entry>]) -> Result<Outcome> {
        let client = &self.context.client;
        for object in objects {
            let patch = Operation::Patch(PatchType::Merge, value!({}));
            match unless_gone(client.submit(resource, &object.key, "", patch).await) {
                Ok(_) => {}
                // These may pass, so the migration is tried again.
                Err(error) if error.code >= 500 || [409, 429].contains(&error.code) => {
                    return Err(error);
                }
                Err(error) => {
                    let message =
                        format!("migration encountered unhandled error: {}", error.message);
                    return Ok(Outcome::Failed(message));
                }
            }
        }
        Ok(Outcome::Succeeded)
    }

    async fn finish(&self, mut migration: Value, outcome: &Outcome) -> Result<()> {
        let (kind, reason, message) = match outcome {
            Outcome::Succeeded => (SUCCEEDED, "StorageVersionMigrationSucceeded", ""),
            Outcome::Failed(why) => (FAILED, "StorageVersionMigrationFailed", why.as_str()),
        };
        if conditions::holds(&migration, RUNNING) {
            let ended = Condition {
                kind: RUNNING,
                holds: false,
                reason: "MigrationCompleted",
                message: "Migration completed",
            };
            ended.set(&mut migration, Clock::now());
        }
        let result = Condition {
            kind,
            holds: true,
            reason,
            message,
        };
        result.set(&mut migration, Clock::now());
        self.context
            .client
            .update_status(&self.resource, migration)
            .await?;
        Ok(())
    }

    /// If the resource is a custom one, marks its CRD, and returns that as it was at the start.
    async fn begin_for_crd(&self, name: &str) -> Result<Option<Value>> {
        let Some(crd) = self.get_crd(name).await? else {
            return Ok(None);
        };
        let running = Condition {
            kind: STORAGE_MIGRATING,
            holds: true,
            reason: "MigrationRunning",
            message: "",
        };
        self.patch_crd(crd, running).await.map(Some)
    }

    /// Once all objects are in the storage version, the CRD's other versions may be removed.
    async fn finish_for_crd(&self, at_start: &Value, outcome: &Outcome) -> Result<()> {
        let Some(mut crd) = self.get_crd(at_start.name()).await? else {
            return Ok(());
        };
        // After a change to the CRD, some objects may have been written in another version.
        let is_unchanged = crd.uid() == at_start.uid()
            && crd["metadata"]["generation"] == at_start["metadata"]["generation"];
        let (reason, message) = match outcome {
            Outcome::Succeeded if is_unchanged => {
                let stored = value!([(storage_version_of(&crd))]);
                crd.entry("status").set("storedVersions", stored);
                ("MigrationSucceeded", "")
            }
            Outcome::Succeeded => ("MigrationFailed", "the CRD changed during the migration"),
            Outcome::Failed(why) => ("MigrationFailed", why.as_str()),
        };
        let ended = Condition {
            kind: STORAGE_MIGRATING,
            holds: false,
            reason,
            message,
        };
        self.patch_crd(crd, ended).await?;
        Ok(())
    }

    async fn get_crd(&self, name: &str) -> Result<Option<Value>> {
        let key = Key::new("", name);
        unless_gone(
            self.context
                .client
                .send(CRDS, &key, "", Operation::Get)
                .await,
        )
    }

    /// Writes a CRD's status with this condition. Fails if the CRD has changed since it was read.
    async fn patch_crd(&self, mut crd: Value, condition: Condition<'_>) -> Result<Value> {
        condition.set_observing(&mut crd, Clock::now());
        let patch = value!({
            "metadata": {"resourceVersion": (crd["metadata"]["resourceVersion"].clone())},
            "status": (crd["status"].clone()),
        });
        self.context
            .client
            .merge(CRDS, &Key::of(&crd), "status", patch)
            .await
    }
}
