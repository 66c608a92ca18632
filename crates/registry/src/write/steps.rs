//! The steps that every proposed object takes: mutating admission, its kind's strategy (prepare and
//! validate), validating admission, and the commit.
//!
//! All steps but the last only make a [`Plan`]. A dry run stops there.

use std::borrow::Cow;
use std::collections::HashSet;

use skeg_kinds::{Rules, Write};
use skeg_object::{GroupName, Path, Status, Str, Time, Value, Warning, names, split_api_version};
use skeg_schema::View;
use skeg_schema::api::meta::v1::{ObjectMeta, OwnerReference};

use crate::call::Live;
use crate::limits::{Limits, is_terminating};
use crate::options::parse_revision;
use crate::{
    Attempt, Call, Encoded, Object, Operation, Resource, Result, StoreWrite, WriteOptions,
};

const TERMINATING: &str = "create not allowed while custom resource definition is terminating";
/// How often a generated name that is taken is replaced by another.
const NAME_TRIES: usize = 8;

/// The outcome of a write that has passed every check and is not yet committed.
pub(crate) struct Plan {
    /// Empty for a dry run, and for a write that changes nothing.
    pub writes: Vec<StoreWrite>,
    /// The object to answer with, in its stored form. It still has its revision from before the
    /// write.
    object: Object,
    /// The tree that `object` was encoded from, if others are likely to read it soon.
    tree: Option<Value>,
}

impl Call<'_> {
    /// Describes a create, or with `old` an update, to admission plugins and hooks.
    pub(crate) fn attempt<'a>(
        &'a self,
        name: &'a str,
        old: Option<&'a Value>,
        given: &WriteOptions,
        options: &'a (dyn Fn() -> Value + Sync),
    ) -> Attempt<'a> {
        let operation = if old.is_some() {
            Operation::Update
        } else {
            Operation::Create
        };
        Attempt {
            call: self,
            operation,
            name,
            generate_name: "",
            old,
            dry_run: given.is_dry_run(),
            options,
        }
    }

    /// Takes a new object through the steps. `sent_without_labels` says that its body had no labels
    /// before defaulting.
    pub(super) async fn plan_create(
        &self,
        mut object: Value,
        sent_without_labels: bool,
        options: &WriteOptions,
    ) -> Result<Plan> {
        drop_server_owned(&mut object);
        let name = Str::from(object.name());
        let options_value = || options.to_value("CreateOptions");
        let generate_name = &Str::from(ObjectMeta::of(&object["metadata"]).generate_name().get());
        let attempt = Attempt {
            generate_name,
            ..self.attempt(&name, None, options, &options_value)
        };
        self.refuse_if_crd_is_terminating(&attempt)?;
        self.admit(&attempt, &mut object).await?;

        let name = self.choose_name(&object);
        let attempt = Attempt {
            name: &name,
            ..attempt
        };
        fill_system_fields(&mut object, &name, self.registry().now());
        let write = Write {
            sent_without_labels,
            ..Write::create(self.release())
        };
        self.apply_strategy(&attempt, &mut object, write).await?;
        self.validate(&attempt, Some(&object)).await?;

        if let Some(existing) = self.record(&name)? {
            let mut error = Status::already_exists(self.resource().group_resource(), &name);
            if is_terminating(&Object::from(&*existing).tree()?) {
                error.message.insert_str(0, "object is being deleted: ");
            }
            return Err(error);
        }
        self.store_plan(&attempt, object, None).await
    }

    fn refuse_if_crd_is_terminating(&self, attempt: &Attempt<'_>) -> Result<()> {
        if self.resource().is_terminating() {
            Err(attempt.forbidden(TERMINATING))
        } else {
            Ok(())
        }
    }

    /// Makes the creation of a custom object conditional on its CRD being unchanged.
    ///
    /// An object that is stored after its CRD's cleanup would outlive the CRD. The deletion may
    /// come while a webhook is being called, or through another server, so the commit itself must
    /// check.
    fn require_unchanged_crd(
        &self,
        attempt: &Attempt<'_>,
        creation: StoreWrite,
    ) -> Result<StoreWrite> {
        let Resource { group, plural, .. } = &**self.resource();
        let catalog = self.registry().catalog();
        let definitions = catalog.definitions();
        let definition = definitions.get(&format!("{}/{plural}.{group}", definitions.prefix()));
        // The catalog is read second, so that it is no older than the CRD's record.
        match (definition, catalog.versions(group, plural).first()) {
            (Some(_), Some(latest)) if latest.is_terminating() => {
                Err(attempt.forbidden(TERMINATING))
            }
            (Some(definition), Some(_)) => {
                Ok(creation.provided_unchanged(definitions, &definition))
            }
            _ => Err(Status::no_such_resource()),
        }
    }

    /// The object's own name, or a free one that starts with its `generateName`.
    fn choose_name(&self, object: &Value) -> Str {
        let prefix = ObjectMeta::of(&object["metadata"]).generate_name().get();
        if prefix.is_empty() || !object.name().is_empty() {
            return object.name().into();
        }
        for _ in 0..NAME_TRIES {
            let name = names::generate(prefix);
            let is_taken = matches!(self.record(&name), Ok(Some(_)));
            if !is_taken {
                return name;
            }
        }
        names::generate(prefix)
    }

    /// Takes a changed object through the steps. `proposed` and `old` are of the call's kind, so
    /// for the `scale` subresource they are `Scale`s while `live` is the workload.
    pub(super) async fn plan_update(
        &self,
        mut proposed: Value,
        live: &Live,
        old: &Value,
        options: &WriteOptions,
    ) -> Result<Plan> {
        let options_value = || options.to_value("UpdateOptions");
        let attempt = self.attempt(self.name(), Some(old), options, &options_value);
        self.admit(&attempt, &mut proposed).await?;

        let mut object = if self.is_scale() {
            self.rescaled(&live.tree, &proposed)?
        } else {
            proposed
        };
        self.check_resource_version(&mut object, live)?;
        let stored = self.with_hidden_fields(live)?;
        let write = Write {
            old: Some(&stored),
            defaulted: Live::defaulted(Some(live)),
            ..Write::create(self.release())
        };
        self.apply_strategy(&attempt, &mut object, write).await?;
        skeg_patch::keep_times_if_unchanged(&live.tree, &mut object);
        let scale = if self.is_scale() {
            Some(self.scale_of(&object)?)
        } else {
            None
        };
        self.validate(&attempt, Some(scale.as_ref().unwrap_or(&object)))
            .await?;

        let attempt = Attempt {
            old: Some(&live.tree),
            ..attempt
        };
        if !self.resource().rules()?.is_finalized(&object, &live.tree) {
            return self.store_plan(&attempt, object, Some(live)).await;
        }
        // The update took the last finalizer off a terminating object, so the object is removed.
        let writes = if attempt.dry_run {
            Vec::new()
        } else {
            self.removal(&attempt, live, live.record.revision).await?
        };
        let (encoded, _) = self
            .encode(&mut object, Some(live), Limits::DELETION)
            .await?;
        Ok(Plan {
            writes,
            object: Object {
                encoded,
                revision: live.record.revision,
            },
            tree: None,
        })
    }

    /// The stored object as its strategy must see it.
    fn with_hidden_fields<'l>(&self, live: &'l Live) -> Result<Cow<'l, Value>> {
        let resource = self.resource();
        let mut tree = Cow::Borrowed(&live.tree);
        if resource.api_version != resource.storage_api_version
            && !resource
                .rules()?
                .strategy
                .traits()
                .hidden_spec_fields
                .is_empty()
        {
            resource.restore_hidden_fields(tree.to_mut(), &live.record)?;
        }
        Ok(tree)
    }

    /// Optimistic concurrency: the object's resourceVersion must be the stored one. Some kinds also
    /// allow an update without any.
    fn check_resource_version(&self, object: &mut Value, live: &Live) -> Result<()> {
        let resource = self.resource();
        match parse_revision(object.resource_version())? {
            0 if resource.rules()?.strategy.traits().unconditional_update || self.is_scale() => {
                object
                    .entry("metadata")
                    .set("resourceVersion", live.tree.resource_version());
                Ok(())
            }
            0 => {
                let error = Path::from("metadata.resourceVersion")
                    .invalid(0, "must be specified for an update");
                Err(Status::invalid(
                    resource.group_resource(),
                    self.name(),
                    [error],
                ))
            }
            revision if revision == live.record.revision => Ok(()),
            _ => Err(Status::modified(resource.group_resource(), self.name())),
        }
    }

    /// Runs mutating admission, and tidies what a webhook may have left.
    async fn admit(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        self.mutate(attempt, Some(object)).await?;
        self.ensure_namespace_matches(object)?;
        self.drop_duplicate_owner_references(object);
        Ok(())
    }

    fn drop_duplicate_owner_references(&self, object: &mut Value) {
        let owners = object
            .get_mut("metadata")
            .and_then(|metadata| metadata.get_mut("ownerReferences"))
            .and_then(Value::as_list_mut);
        let Some(owners) = owners.filter(|owners| owners.len() > 1) else {
            return;
        };
        let mut seen = HashSet::new();
        for repeated in owners.extract_if(.., |owner| !seen.insert(owner.to_string())) {
            let uid = OwnerReference::of(&repeated).uid().to_value();
            let text =
                format!("metadata.ownerReferences has {uid} more than once; it is kept once");
            self.warn(Warning::about(Path::from("metadata.ownerReferences"), text));
        }
    }

    /// Runs the resource's hook, and then its strategy's preparation and validation.
    pub(crate) async fn apply_strategy(
        &self,
        attempt: &Attempt<'_>,
        object: &mut Value,
        write: Write<'_>,
    ) -> Result<()> {
        if let Some(hook) = self.hook() {
            let attempt = Attempt {
                old: write.old,
                ..*attempt
            };
            hook.prepare(&attempt, object).await?;
        }
        let subresource = if self.is_scale() {
            ""
        } else {
            self.subresource()
        };
        let write = Write {
            subresource,
            settings: self.registry().config.settings,
            ..write
        };
        match self.resource().rules()?.enforce(object, &write) {
            Ok(warnings) => {
                for warning in warnings {
                    self.warn(warning);
                }
                Ok(())
            }
            Err(errors) => {
                let (group, _) = split_api_version(&self.resource().storage_api_version);
                Err(Status::invalid(
                    GroupName::new(group, object.kind()),
                    object.name(),
                    errors,
                ))
            }
        }
    }

    /// Encodes a final object, and works out what must be written to store it.
    pub(crate) async fn store_plan(
        &self,
        attempt: &Attempt<'_>,
        mut object: Value,
        live: Option<&Live>,
    ) -> Result<Plan> {
        let resource = self.resource();
        let (encoded, stored) = self
            .encode(&mut object, live, Limits::of(attempt, live))
            .await?;
        let answer = Object {
            encoded: encoded.clone(),
            revision: live.map_or(0, |live| live.record.revision),
        };
        // A stale record, such as one under an old encryption key, is written again even if it is
        // equal.
        let store = self.registry().store();
        let is_same = |live: &Live| {
            live.record.object.has_same_json(&encoded)
                && !store.is_stale(resource.collection(), &live.record)
        };
        if attempt.dry_run || live.is_some_and(is_same) {
            return Ok(Plan {
                writes: Vec::new(),
                object: answer,
                tree: None,
            });
        }
        let mut write = match live {
            Some(live) => StoreWrite::update(
                resource.collection(),
                live.record.key.clone(),
                live.record.revision,
                encoded,
            ),
            None => StoreWrite::create(
                resource.collection(),
                resource.key(self.namespace(), object.name())?,
                encoded,
            ),
        };
        if live.is_none() && resource.is_custom() {
            write = self.require_unchanged_crd(attempt, write)?;
        }
        let expires = resource.rules()?.strategy.traits().expires;
        if expires {
            write = write.expiring_after(self.registry().config.event_time_to_live);
        }
        // No controller reads Events, which are the kind that expires.
        let is_read_soon = self.registry().config.keeps_trees && !expires;
        Ok(Plan {
            writes: self.with_companions(write, attempt, Some(&object)).await?,
            object: answer,
            tree: is_read_soon.then_some(stored),
        })
    }

    /// Converts the object to its storage version, and encodes it within `limits`. Also returns the
    /// tree of that version.
    async fn encode(
        &self,
        object: &mut Value,
        live: Option<&Live>,
        limits: Limits<'_>,
    ) -> Result<(Encoded, Value)> {
        let resource = self.resource();
        let rules = resource.rules()?;
        rules
            .complete_changes(object, Live::defaulted(live))
            .map_err(Status::internal)?;
        debug_assert!(
            resource.is_custom() || is_complete(&rules, object),
            "a {} lacks a default, or is not in canonical form",
            object.kind()
        );
        limits.check_depth(object)?;
        let mut converted = None;
        if resource.api_version != resource.storage_api_version {
            let conversion = resource.convert_one(object.clone(), &resource.storage_api_version);
            let converted = converted.insert(conversion.await?);
            if let Some(live) = live {
                resource.restore_hidden_fields(converted, &live.record)?;
            }
        }
        let in_this_version = converted.is_none();
        let stored = converted.as_mut().unwrap_or(object);
        stored.entry("metadata").remove("resourceVersion");
        let schema = resource
            .rules_in(stored.api_version())
            .map_or(rules.schema, |rules| rules.schema);

        let encoded = limits.encode(resource, schema, stored)?;
        if in_this_version {
            encoded.settle_for(resource.id);
        }
        Ok((encoded, stored.clone()))
    }

    /// Commits a plan. Returns the object as it now stands, or `None` if another writer came first.
    pub(crate) async fn execute(&self, plan: Plan) -> Result<Option<Object>> {
        let Plan {
            writes,
            object,
            tree,
        } = plan;
        if writes.is_empty() {
            return Ok(Some(object));
        }
        // Informers hear of the write before the commit returns.
        if let Some(tree) = tree {
            object.encoded.keep_tree(tree);
        }
        Ok(self
            .commit(writes)
            .await?
            .map(|revision| Object { revision, ..object }))
    }
}

/// Whether nothing was missed by completing only the parts of an object that have changed.
fn is_complete(rules: &Rules<'_>, object: &Value) -> bool {
    let mut again = object.clone();
    rules.complete(&mut again).is_ok() && again == *object
}

/// Gives a new object its name, uid and creationTimestamp.
pub(crate) fn fill_system_fields(object: &mut Value, name: &str, now: Time) {
    let mut buffer = uuid::Uuid::encode_buffer();
    let uid = uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer);
    let metadata = object.entry("metadata");
    metadata.set("name", name);
    metadata.set("uid", &*uid);
    metadata.set("creationTimestamp", now);
}

/// Removes the metadata that only the server may set from a new object.
pub(super) fn drop_server_owned(object: &mut Value) {
    let owned = [
        "uid",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "selfLink",
    ];
    object
        .entry("metadata")
        .make_map()
        .retain(|key, _| !owned.contains(&key));
}
