//! Deleting objects: at once, gracefully, or once their finalizers are gone.

use futures_util::{StreamExt, TryStreamExt, stream};
use skeg_kinds::{Disposal, Propagation};
use skeg_object::{Status, Time, Value, value};

use crate::call::Live;
use crate::{
    Attempt, Call, DeleteOptions, ListOptions, Object, Operation, Page, Reply, Result, StoreWrite,
};

/// Deletes that are in flight together share a flush to disk.
const CONCURRENT_DELETES: usize = 64;

/// What an eviction stores in the same commit as its deletion.
#[derive(Default)]
struct Extras {
    /// The object, changed.
    amended: Option<Value>,
    writes: Vec<StoreWrite>,
}

impl Call<'_> {
    pub async fn delete(&self, options: &DeleteOptions) -> Result<Reply> {
        options.validate()?;
        self.delete_named(self.name(), options).await
    }

    /// Deletes the object that `amended` is a changed copy of, and commits that change and `writes`
    /// with the deletion. False if the object, or what one of the writes rests on, has changed
    /// since it was read.
    pub async fn delete_amended(
        &self,
        amended: Value,
        writes: Vec<StoreWrite>,
        options: &DeleteOptions,
    ) -> Result<bool> {
        options.validate()?;
        let live = self
            .live(self.name())
            .await?
            .ok_or_else(|| self.not_found(self.name()))?;
        self.check_preconditions(&live.tree, options)?;
        if live.tree.resource_version() != amended.resource_version() {
            return Ok(false);
        }
        let extras = Extras {
            amended: Some(amended),
            writes,
        };
        Ok(self
            .try_delete(self.name(), &live, options, extras)
            .await?
            .is_some())
    }

    /// Deletes each of the selected objects, and answers with them as they were before.
    pub async fn delete_collection(
        &self,
        selection: &ListOptions,
        options: &DeleteOptions,
    ) -> Result<Page> {
        options.validate()?;
        let page = self.list(selection).await?;
        let delete = async |index: usize| match self
            .delete_named(page.items[index].tree()?.name(), options)
            .await
        {
            Err(error) if error.code != 404 => Err(error.after_writes()),
            _ => Ok(()),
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
        if let Some(warning) = strategy
            .traits()
            .propagation_warning
            .filter(|_| propagation(options).is_none())
        {
            self.warn(warning.to_owned());
        }
        loop {
            let live = self.live(name).await?.ok_or_else(|| self.not_found(name))?;
            self.check_preconditions(&live.tree, options)?;
            if let Some(reply) = self
                .try_delete(name, &live, options, Extras::default())
                .await?
            {
                return Ok(reply);
            }
        }
    }

    /// Fails with a conflict unless `live` is the object that the options mean.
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
                    "the {field} in the precondition ({wanted}) does not match the {field} in record ({actual})"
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

    /// Tries the delete once. Returns `None` if it lost a race with another write.
    ///
    /// A pod that is removed at once gets its `deletionTimestamp` first, as watchers expect. If the
    /// server stops between those two commits, `interrupted_deletions` in `skeg-cluster` makes the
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
            Time::now(),
        );
        if disposal != Disposal::Underway {
            self.mutate(&attempt, None).await?;
            self.validate(&attempt, None).await?;
        }

        let mut object = Object::from(&*live.record);
        if is_amended || matches!(disposal, Disposal::Mark | Disposal::MarkAndRemove) {
            let mut plan = self.store_plan(&attempt, marked, Some(live)).await?;
            plan.writes.extend(extras.writes);
            let Some(stored) = self.execute(plan).await? else {
                return Ok(None);
            };
            object = stored;
        }
        if matches!(disposal, Disposal::Underway | Disposal::Mark) {
            return self
                .reply(
                    if options.orphan_dependents == Some(false) {
                        202
                    } else {
                        200
                    },
                    object,
                )
                .await
                .map(Some);
        }
        if !dry_run {
            let outcome = self
                .commit(self.removal(&attempt, live, object.revision).await?)
                .await;
            let is_marked = disposal == Disposal::MarkAndRemove;
            match outcome.map_err(|error| {
                if is_marked {
                    error.after_writes()
                } else {
                    error
                }
            })? {
                Some(revision) => object.revision = revision,
                // A controller saw the `deletionTimestamp`, and has already removed the object.
                None if is_marked && self.has_gone(name, live).await? => {}
                None => return Ok(None),
            }
        }
        if rules.strategy.traits().returns_deleted {
            return self.reply(200, object).await.map(Some);
        }
        let resource = self.resource();
        let details = value!({"name": name, "group": (&resource.group), "kind": (&resource.plural), "uid": (live.tree.uid())});
        Reply::transient(
            200,
            value!({"apiVersion": "v1", "kind": "Status", "status": "Success", "details": details}),
        )
        .map(Some)
    }

    async fn has_gone(&self, name: &str, known: &Live) -> Result<bool> {
        Ok(self
            .live(name)
            .await?
            .is_none_or(|found| found.tree.uid() != known.tree.uid()))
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
