//! The verbs `create`, `update` and `patch`.
//!
//! Each turns its request into a proposed object, which then takes the steps in `steps.rs`. If
//! another writer changes the object before the commit, the verb starts again from the new object.

mod decode;
mod managed_fields;
mod scale;
mod steps;
mod versions;

use skeg_kinds::Write;
use skeg_object::json::{Document, Syntax};
use skeg_object::{Errors, GroupName, Status, Value, split_api_version};
use skeg_schema::api::meta::v1::ObjectMeta;

pub(crate) use self::decode::BodyOrigin;
use self::steps::Plan;
pub(crate) use self::steps::fill_system_fields;
use crate::call::Live;
use crate::{Call, Object, Reply, Result, StoreWrite, WriteOptions, trace};

/// The kind of a patch, which a request gives as its `Content-Type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    /// A JSON patch (RFC 6902): a list of operations.
    Json,
    /// A JSON merge patch (RFC 7386).
    Merge,
    /// A strategic merge patch, which merges lists by their keys.
    Strategic,
    /// Server-side apply.
    Apply,
}

/// How an update says what the object should become.
enum Proposal {
    Replace(Value),
    Patch(PatchType, Document),
}

impl Call<'_> {
    /// Creates an object, or performs the [`Action`](crate::Action) of a resource that stores none.
    pub async fn create(&self, body: Document, options: &WriteOptions) -> Result<Reply> {
        options.validate("CreateOptions", None)?;
        // Defaulting may add labels, and the strategy for Jobs must know if the client sent none.
        let sent_without_labels = lacks_labels(&body.value);
        let mut object = self.decode(body, &Value::Null, options, BodyOrigin::Request)?;
        self.ensure_namespace_matches(&mut object)?;
        // A POST to a subresource keeps the uid, which is a precondition on the parent object.
        if self.subresource().is_empty() {
            steps::drop_server_owned(&mut object);
        }
        if !self.subresource().is_empty() || self.resource().storage_api_version.is_empty() {
            return self.perform_action(object, options).await;
        }
        let has_version = !matches!(object.resource_version(), "" | "0");
        loop {
            let mut object = object.clone();
            self.update_managed_fields(None, &mut object, options)
                .await?;
            let plan = self
                .plan_create(object, sent_without_labels, options)
                .await?;
            if has_version && !options.is_dry_run() {
                return Err(Status::unclassified(
                    "resourceVersion should not be set on objects to be created",
                ));
            }
            if let Some(stored) = self.execute(plan).await? {
                return self.reply(201, stored).await;
            }
        }
    }

    /// Replaces an object, or its subresource.
    pub async fn update(&self, body: Document, options: &WriteOptions) -> Result<Reply> {
        options.validate("UpdateOptions", None)?;
        let live = self.defaulted_live(self.name());
        let defaulted = Live::defaulted(live.as_ref());
        let mut object = self.decode(body, defaulted, options, BodyOrigin::Request)?;
        self.ensure_name_matches(&mut object)?;
        self.modify(&Proposal::Replace(object), live, options).await
    }

    /// Patches an object, or its subresource. A server-side apply creates a missing object.
    pub async fn patch(
        &self,
        patch_type: PatchType,
        patch: Document,
        options: &WriteOptions,
    ) -> Result<Reply> {
        options.validate("PatchOptions", Some(patch_type))?;
        // Only a client's own patch goes into the audit event.
        if self.is_requested {
            trace::audit_request_body(&patch.value);
        }
        if patch_type == PatchType::Json {
            let unknown = skeg_patch::unknown_json_patch_fields(&patch.value);
            let strict_errors = unknown.map(|field| format!("json patch unknown field {field:?}"));
            self.handle_strict_errors(strict_errors, options)
                .map_err(decode::bad_patch)?;
        }
        self.modify(&Proposal::Patch(patch_type, patch), None, options)
            .await
    }

    /// The writes that would create or replace `object`, for the caller to commit together with
    /// others.
    pub async fn stage(&self, object: Value, options: &WriteOptions) -> Result<Vec<StoreWrite>> {
        let mut object = self.decode(object.into(), &Value::Null, options, BodyOrigin::Request)?;
        self.ensure_name_matches(&mut object)?;
        let live = self.live(self.name()).await?;
        self.update_managed_fields(live.as_ref().map(|live| &live.tree), &mut object, options)
            .await?;
        let plan = match &live {
            Some(live) => self.plan_update(object, live, &live.tree, options).await?,
            None if !self.subresource().is_empty() => return Err(self.not_found(self.name())),
            None => self.plan_create(object, false, options).await?,
        };
        Ok(plan.writes)
    }

    /// Runs an update or a patch until it commits without a conflict. `just_read` is the stored object,
    /// if the caller has it at hand.
    async fn modify(
        &self,
        proposal: &Proposal,
        mut just_read: Option<Live>,
        options: &WriteOptions,
    ) -> Result<Reply> {
        // Of the subresources that take another kind than their parent, only `scale` can be
        // updated. The others get a 501.
        if self.subresource_with_own_kind().is_some() && !self.is_scale() {
            return Err(self.not_implemented());
        }
        loop {
            let live = match just_read.take() {
                Some(live) => Some(live),
                None => self.live(self.name()).await?,
            };
            let (code, plan) = match live {
                Some(live) => (200, self.plan_change(proposal, &live, options).await?),
                None => (201, self.plan_create_on_update(proposal, options).await?),
            };
            if let Some(stored) = self.execute(plan).await? {
                return self.reply(code, stored).await;
            }
        }
    }

    /// Plans an update of an object that exists.
    async fn plan_change(
        &self,
        proposal: &Proposal,
        live: &Live,
        options: &WriteOptions,
    ) -> Result<Plan> {
        if let Proposal::Replace(object) = proposal {
            self.check_uid(object, live.tree.uid())?;
        }
        let scale = if self.is_scale() {
            Some(self.owned_scale(&live.tree)?)
        } else {
            None
        };
        let old = scale.as_ref().unwrap_or(&live.tree);
        let proposed = self
            .propose(proposal, Some(old), Live::defaulted(Some(live)), options)
            .await?;
        self.plan_update(proposed, live, old, options).await
    }

    /// Plans an update of an object that does not exist. A server-side apply then creates it, and
    /// so does a PUT for the kinds that allow create-on-update.
    async fn plan_create_on_update(
        &self,
        proposal: &Proposal,
        options: &WriteOptions,
    ) -> Result<Plan> {
        let creates = match proposal {
            Proposal::Replace(_) => self.resource().rules()?.strategy.traits().create_on_update,
            Proposal::Patch(patch_type, _) => *patch_type == PatchType::Apply,
        };
        if !creates || !self.subresource().is_empty() {
            return Err(self.not_found(self.name()));
        }
        self.authorize_as("create").await?;
        let object = self.propose(proposal, None, &Value::Null, options).await?;
        self.check_uid(&object, "")?;
        let sent_without_labels =
            matches!(proposal, Proposal::Patch(_, config) if lacks_labels(&config.value));
        self.plan_create(object, sent_without_labels, options).await
    }

    /// A uid in an updated object is a precondition. The message is the one from upstream's
    /// storage.
    fn check_uid(&self, object: &Value, stored: &str) -> Result<()> {
        if object.uid().is_empty() || object.uid() == stored {
            return Ok(());
        }
        let why = format!(
            "StorageError: invalid object, Code: 4, Key: {}, ResourceVersion: 0, AdditionalErrorMsg: \
             Precondition failed: UID in precondition: {}, UID in object meta: {stored}",
            self.resource().key(self.namespace(), self.name())?,
            object.uid()
        );
        Err(Status::conflict(
            self.resource().group_resource(),
            self.name(),
            why,
        ))
    }

    /// What `proposal` makes of `old`: decoded, defaulted, and with its `managedFields` updated.
    async fn propose(
        &self,
        proposal: &Proposal,
        old: Option<&Value>,
        defaulted: &Value,
        options: &WriteOptions,
    ) -> Result<Value> {
        let mut object = match proposal {
            Proposal::Replace(object) => object.clone(),
            Proposal::Patch(patch_type, patch) => {
                let value = self
                    .patched(*patch_type, old, &patch.value, options)
                    .await?;
                let origin = match patch_type {
                    PatchType::Apply => BodyOrigin::Apply,
                    _ => BodyOrigin::Patch,
                };
                // The patched object is another text than the patch, with its keys sorted.
                let syntax = match &patch.syntax {
                    Syntax::Json(_) => Syntax::Unknown,
                    other => other.clone(),
                };
                let document = Document {
                    value,
                    duplicates: patch.duplicates.clone(),
                    syntax,
                };
                self.decode(document, defaulted, options, origin)?
            }
        };
        self.ensure_name_matches(&mut object)?;
        if !matches!(proposal, Proposal::Patch(PatchType::Apply, _)) {
            self.update_managed_fields(old, &mut object, options)
                .await?;
        }
        Ok(object)
    }

    /// Answers a POST that stores nothing itself, such as a review or an eviction.
    async fn perform_action(&self, mut object: Value, options: &WriteOptions) -> Result<Reply> {
        let action = self.action().ok_or_else(|| self.not_implemented())?;
        let name = match self.name() {
            "" => object.name().to_owned(),
            name => name.to_owned(),
        };
        let options_value = || options.to_value("CreateOptions");
        let attempt = self.attempt(&name, None, options, &options_value);
        self.update_managed_fields(None, &mut object, options)
            .await?;
        self.mutate(&attempt, Some(&mut object)).await?;
        let (api_version, kind) = self.kind();
        let mut errors = Errors::new();
        let strategy = skeg_kinds::strategy(api_version, kind);
        strategy.validate(&object, &Write::create(self.release()), &mut errors);
        if !errors.is_empty() {
            let named = |kind| GroupName::new(split_api_version(api_version).0, kind);
            let shown = if strategy.traits().omits_kind_in_errors {
                ""
            } else {
                kind
            };
            return Err(Status::invalid(named(kind), "", errors).about(named(shown), ""));
        }
        self.validate(&attempt, Some(&object)).await?;
        Reply::transient(self.scheme(), 201, action.perform(&attempt, object).await?)
    }

    /// Makes the reply for a stored object: in the call's version, or as its `Scale`.
    pub(crate) async fn reply(&self, code: u16, stored: Object) -> Result<Reply> {
        if self.is_scale() {
            return Reply::transient(
                self.scheme(),
                code,
                self.scale_of(&self.resource().read(&stored).await?)?,
            );
        }
        Ok(Reply::stored(code, self.resource().serve(stored).await?))
    }
}

fn lacks_labels(object: &Value) -> bool {
    ObjectMeta::of(&object["metadata"]).labels().is_empty()
}
