//! The verbs `delete` and `deletecollection`.
//!
//! An object is removed at once, or is marked with a deletionTimestamp and removed when its grace
//! period has ended and its finalizers are gone. Its kind's strategy decides which.

use futures_util::{StreamExt, TryStreamExt, stream};
use skeg_kinds::{DeletionAction, Propagation};
use skeg_object::{Status, Value, value};

use crate::call::Live;
use crate::{
    Attempt, Call, DeleteOptions, ListOptions, Object, Operation, Page, Reply, Result, StoreWrite,
};

/// Deletes that are in flight together share a flush to disk.
const CONCURRENT_DELETES: usize = 64;

/// What an eviction stores in the same commit as its deletion.
#[derive(Default)]
struct Extras {
    /// The object with the eviction's changes, such as the `DisruptionTarget` condition.
    amended: Option<Value>,
    /// The update of the PodDisruptionBudget.
    writes: Vec<StoreWrite>,
}

impl Call<'_> {
    /// Deletes the object that the call names.
    pub async fn delete(&self, options: &DeleteOptions) -> Result<Reply> {
        options.validate(self.release())?;
        if options.is_unsafe(self.release()) {
            return self.delete_unreadable(options).await;
        }
        self.delete_named(self.name(), options).await
    }

    /// An unsafe delete, which removes an object that cannot be decrypted or decoded. Its
    /// finalizers are unknown and admission has nothing to look at, so this takes a verb of its own.
    async fn delete_unreadable(&self, options: &DeleteOptions) -> Result<Reply> {
        const VERB: &str = "unsafe-delete-ignore-read-errors";
        const ANNOTATION: &str = "apiserver.k8s.io/unsafe-delete-ignore-read-error";
        let resource = self.resource();
        let name = self.name();
        self.annotate(|| (ANNOTATION.into(), String::new()));
        self.authorize_as(VERB).await.map_err(|_| {
            let why = format!("not permitted to do {VERB:?}, reason: ");
            Status::forbidden(resource.group_resource(), name, why)
        })?;
        let key = resource.key(self.namespace(), name)?;
        loop {
            let Err(unreadable) = resource.collection().check(&key) else {
                self.existing(name).await?;
                let why = format!(
                    "StorageError: invalid object, Code: 4, Key: {key}, ResourceVersion: 0, \
                     AdditionalErrorMsg: unsafe deletion is not allowed because the object is \
                     decodable from storage"
                );
                return Err(Status::conflict(resource.group_resource(), name, why));
            };
            let write = StoreWrite::delete_unreadable(resource.collection(), &unreadable);
            if options.is_dry_run() || self.commit(vec![write]).await?.is_some() {
                return self.report_success(name, "");
            }
        }
    }

    /// The answer to a delete that does not return the object.
    fn report_success(&self, name: &str, uid: &str) -> Result<Reply> {
        let resource = self.resource();
        let details = value!({
            "name": name, "group": (&resource.group), "kind": (&resource.plural), "uid": uid,
        });
        let status = value!({
            "apiVersion": "v1", "kind": "Status", "status": "Success", "details": details,
        });
        Reply::transient(self.scheme(), 200, status)
    }

    /// The delete within an eviction. `amended` is a changed copy of the object, and that change
    /// and `writes` are committed with the deletion.
    ///
    /// Returns false if the object, or anything that `writes` depend on, has changed since it was
    /// read.
    pub async fn delete_amended(
        &self,
        amended: Value,
        writes: Vec<StoreWrite>,
        options: &DeleteOptions,
    ) -> Result<bool> {
        options.validate(self.release())?;
        let live = self.existing(self.name()).await?;
        self.check_preconditions(&live.tree, options)?;
        if live.tree.resource_version() != amended.resource_version() {
            return Ok(false);
        }
        let extras = Extras {
            amended: Some(amended),
            writes,
        };
        let reply = self.try_delete(self.name(), &live, options, extras).await?;
        Ok(reply.is_some())
    }

    /// Deletes each of the selected objects, and answers with them as they were before.
    pub async fn delete_collection(
        &self,
        selection: &ListOptions,
        options: &DeleteOptions,
    ) -> Result<Page> {
        options.validate_for_collection(self.release())?;
        let page = self.list(selection).await?;
        let delete = async |index: usize| {
            let object = page.items[index].tree()?;
            match self.delete_named(object.name(), options).await {
                // Other objects may be gone by now, so the client must not just repeat the request.
                Err(error) if error.code != 404 => Err(error.after_writes()),
                _ => Ok(()),
            }
        };
        stream::iter(0..page.items.len())
            .map(delete)
            .buffer_unordered(CONCURRENT_DELETES)
            .try_collect::<()>()
            .await?;
        Ok(page)
    }

    async fn delete_named(&self, name: &str, options: &DeleteOptions) -> Result<Reply> {
        let strategy = self.resource().rules()?.strategy;
        if let Some(why) = strategy.protection(name) {
            return Err(Status::forbidden(
                self.resource().group_resource(),
                name,
                why,
            ));
        }
        if propagation(options).is_none()
            && let Some(warning) = strategy.traits().propagation_warning
        {
            self.warn(warning.to_owned());
        }
        loop {
            let live = self.existing(name).await?;
            self.check_preconditions(&live.tree, options)?;
            if let Some(reply) = self
                .try_delete(name, &live, options, Extras::default())
                .await?
            {
                return Ok(reply);
            }
        }
    }

    /// Fails with a 409 unless `live` meets the preconditions in `options`.
    pub fn check_preconditions(&self, live: &Value, options: &DeleteOptions) -> Result<()> {
        let conditions = [
            ("UID", &options.uid, live.uid()),
            (
                "ResourceVersion",
                &options.resource_version,
                live.resource_version(),
            ),
        ];
        for (field, wanted, actual) in conditions {
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
                let why = format!(
                    "the {field} in the precondition ({wanted}) does not match the {field} in \
                     record ({actual})"
                );
                return Err(Status::conflict(
                    self.resource().group_kind(),
                    live.name(),
                    why,
                ));
            }
        }
        Ok(())
    }

    /// Makes one attempt at a delete. Returns `None` if another writer came first.
    ///
    /// A pod that goes at once is marked first and then removed, as watchers expect. If the server
    /// stops between those two commits, `interrupted_deletions.rs` in `skeg-cluster` makes the
    /// second.
    async fn try_delete(
        &self,
        name: &str,
        live: &Live,
        options: &DeleteOptions,
        extras: Extras,
    ) -> Result<Option<Reply>> {
        let old = Some(&live.tree);
        let dry_run = options.is_dry_run();
        let attempt = Attempt {
            call: self,
            operation: Operation::Delete,
            name,
            generate_name: "",
            old,
            dry_run,
            options: &|| options.to_value(),
        };
        let rules = self.resource().rules()?;
        let is_amended = extras.amended.is_some();
        let mut marked = extras.amended.unwrap_or_else(|| live.tree.clone());
        let disposal = rules.dispose(
            &mut marked,
            options.grace_period_seconds,
            propagation(options),
            self.registry().now(),
        );
        if disposal != DeletionAction::Underway {
            self.mutate(&attempt, None).await?;
            self.validate(&attempt, None).await?;
        }

        let mut object = Object::from(&*live.record);
        if is_amended
            || matches!(
                disposal,
                DeletionAction::Mark | DeletionAction::MarkAndRemove
            )
        {
            let mut plan = self.store_plan(&attempt, marked, Some(live)).await?;
            plan.writes.extend(extras.writes);
            let Some(stored) = self.execute(plan).await? else {
                return Ok(None);
            };
            object = stored;
        }
        if matches!(disposal, DeletionAction::Underway | DeletionAction::Mark) {
            let code = if options.orphan_dependents == Some(false) {
                202
            } else {
                200
            };
            return self.reply(code, object).await.map(Some);
        }
        if !dry_run {
            let removal = self.removal(&attempt, live, object.revision).await?;
            let is_marked = disposal == DeletionAction::MarkAndRemove;
            match self.commit(removal).await {
                Ok(Some(revision)) => object.revision = revision,
                // A controller that saw the mark has finished what this request began.
                Ok(None) if is_marked && self.is_removed(name, live).await? => {}
                Ok(None) => return Ok(None),
                Err(error) if is_marked => return Err(error.after_writes()),
                Err(error) => return Err(error),
            }
        }
        if rules.strategy.traits().returns_deleted {
            return self.reply(200, object).await.map(Some);
        }
        self.report_success(name, live.tree.uid()).map(Some)
    }

    /// Whether the object has left the store. Another may have taken its name.
    async fn is_removed(&self, name: &str, earlier: &Live) -> Result<bool> {
        let current = self.live(name).await?;
        Ok(current.is_none_or(|current| current.tree.uid() != earlier.tree.uid()))
    }

    /// The writes that take an object, now at `revision`, out of the store.
    pub(crate) async fn removal(
        &self,
        attempt: &Attempt<'_>,
        live: &Live,
        revision: u64,
    ) -> Result<Vec<StoreWrite>> {
        let write = StoreWrite::delete(
            self.resource().collection(),
            live.record.key.clone(),
            revision,
        );
        self.with_companions(write, attempt, None).await
    }
}

/// The propagation policy that the options ask for, also by the deprecated `orphanDependents`.
fn propagation(options: &DeleteOptions) -> Option<Propagation> {
    match (
        options.orphan_dependents,
        options.propagation_policy.as_deref(),
    ) {
        (None, None) => None,
        (Some(true), _) | (_, Some("Orphan")) => Some(Propagation::Orphan),
        (_, Some("Foreground")) => Some(Propagation::Foreground),
        _ => Some(Propagation::Background),
    }
}
