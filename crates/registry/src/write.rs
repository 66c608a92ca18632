//! The verbs that write. Each turns its request into a proposed object, which then takes the same
//! steps.

mod decode;
mod ownership;
mod scale;
mod steps;
mod versions;

use skeg_kinds::Write;
use skeg_object::json::Document;
use skeg_object::{Errors, GroupName, Status, Value, split_api_version};

use self::decode::Source;
use self::steps::Plan;
use crate::call::Live;
use crate::{Attempt, Call, Object, Operation, Reply, Result, StoreWrite, WriteOptions, trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    Json,
    Merge,
    Strategic,
    Apply,
}

/// How an update says what the object should become.
enum Proposal {
    Replace(Value),
    Patch(PatchType, Document),
}

impl Call<'_> {
    pub async fn create(&self, body: Document, options: &WriteOptions) -> Result<Reply> {
        options.validate("CreateOptions", None)?;
        let was_unlabelled = lacks_labels(&body.value);
        let mut object = self.decode(body, options, Source::Body)?;
        self.place(&mut object)?;
        // For a subresource, they are preconditions on its object.
        if self.subresource().is_empty() {
            steps::drop_server_owned(&mut object);
        }
        if !self.subresource().is_empty() || self.resource().storage_api_version.is_empty() {
            return self.act(object, options).await;
        }
        let has_version = !matches!(object.resource_version(), "" | "0");
        loop {
            let mut object = object.clone();
            self.track(None, &mut object, options).await?;
            let plan = self.plan_create(object, was_unlabelled, options).await?;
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

    pub async fn update(&self, body: Document, options: &WriteOptions) -> Result<Reply> {
        options.validate("UpdateOptions", None)?;
        let mut object = self.decode(body, options, Source::Body)?;
        self.identify(&mut object)?;
        self.modify(&Proposal::Replace(object), options).await
    }

    pub async fn patch(
        &self,
        patch_type: PatchType,
        patch: Document,
        options: &WriteOptions,
    ) -> Result<Reply> {
        options.validate("PatchOptions", Some(patch_type))?;
        if self.is_requested {
            trace::received_other(&patch.value);
        }
        if patch_type == PatchType::Json {
            let unknown = skeg_patch::unknown_json_patch_fields(&patch.value);
            let remarks = unknown.map(|field| format!("json patch unknown field {field:?}"));
            self.remark(remarks, options).map_err(decode::bad_patch)?;
        }
        self.modify(&Proposal::Patch(patch_type, patch), options)
            .await
    }

    /// The writes that would create or replace `object`, for the caller to commit together with
    /// others.
    pub async fn stage(&self, object: Value, options: &WriteOptions) -> Result<Vec<StoreWrite>> {
        let mut object = self.decode(object.into(), options, Source::Body)?;
        self.identify(&mut object)?;
        let live = self.live(self.name()).await?;
        self.track(live.as_ref().map(|live| &live.tree), &mut object, options)
            .await?;
        let plan = match &live {
            Some(live) => self.plan_update(object, live, &live.tree, options).await?,
            None if !self.subresource().is_empty() => return Err(self.not_found(self.name())),
            None => self.plan_create(object, false, options).await?,
        };
        Ok(plan.writes)
    }

    /// Stores what `change` makes of the object, past the rules of its kind and without tracking
    /// fields.
    ///
    /// It is for an [`Action`](crate::Action) that sets what no update may, as a binding sets a
    /// pod's node. It returns the object's revision.
    pub async fn amend(
        &self,
        dry_run: bool,
        change: impl Fn(&mut Value) -> Result<()>,
    ) -> Result<u64> {
        loop {
            let live = self
                .live(self.name())
                .await?
                .ok_or_else(|| self.not_found(self.name()))?;
            let mut object = live.tree.clone();
            change(&mut object)?;
            let name = self.name();
            let old = Some(&live.tree);
            let attempt = Attempt {
                call: self,
                operation: Operation::Update,
                name,
                generate_name: "",
                old,
                dry_run,
                options: &Value::map,
            };
            if let Some(stored) = self
                .execute(self.store_plan(&attempt, object, Some(&live)).await?)
                .await?
            {
                return Ok(stored.revision);
            }
        }
    }

    async fn modify(&self, proposal: &Proposal, options: &WriteOptions) -> Result<Reply> {
        if self.foreign_endpoint().is_some() && !self.is_scale() {
            return Err(self.not_built());
        }
        loop {
            let (code, plan) = match self.live(self.name()).await? {
                Some(live) => (200, self.plan_change(proposal, &live, options).await?),
                None => (201, self.plan_first(proposal, options).await?),
            };
            if let Some(stored) = self.execute(plan).await? {
                return self.reply(code, stored).await;
            }
        }
    }

    async fn plan_change(
        &self,
        proposal: &Proposal,
        live: &Live,
        options: &WriteOptions,
    ) -> Result<Plan> {
        if let Proposal::Replace(object) = proposal {
            self.check_uid(object, live.tree.uid())?;
        }
        let scale = self
            .is_scale()
            .then(|| self.owned_scale(&live.tree))
            .transpose()?;
        let old = scale.as_ref().unwrap_or(&live.tree);
        let proposed = self.propose(proposal, Some(old), options).await?;
        self.plan_update(proposed, live, old, options).await
    }

    /// An update of an object that does not exist, which an apply, and for a few kinds a PUT, turns
    /// into a create.
    async fn plan_first(&self, proposal: &Proposal, options: &WriteOptions) -> Result<Plan> {
        let creates = match proposal {
            Proposal::Replace(_) => self.resource().rules()?.strategy.traits().create_on_update,
            Proposal::Patch(patch_type, _) => *patch_type == PatchType::Apply,
        };
        if !creates || !self.subresource().is_empty() {
            return Err(self.not_found(self.name()));
        }
        self.authorize_as("create").await?;
        let object = self.propose(proposal, None, options).await?;
        self.check_uid(&object, "")?;
        let was_unlabelled =
            matches!(proposal, Proposal::Patch(_, config) if lacks_labels(&config.value));
        self.plan_create(object, was_unlabelled, options).await
    }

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

    /// What `proposal` makes of `old`: decoded, defaulted, and with its fields tracked.
    async fn propose(
        &self,
        proposal: &Proposal,
        old: Option<&Value>,
        options: &WriteOptions,
    ) -> Result<Value> {
        let mut object = match proposal {
            Proposal::Replace(object) => object.clone(),
            Proposal::Patch(patch_type, patch) => {
                let value = self
                    .patched(*patch_type, old, &patch.value, options)
                    .await?;
                let source = if *patch_type == PatchType::Apply {
                    Source::Apply
                } else {
                    Source::Patch
                };
                self.decode(
                    Document {
                        value,
                        duplicates: patch.duplicates.clone(),
                    },
                    options,
                    source,
                )?
            }
        };
        self.identify(&mut object)?;
        if !matches!(proposal, Proposal::Patch(PatchType::Apply, _)) {
            self.track(old, &mut object, options).await?;
        }
        Ok(object)
    }

    /// A POST that stores nothing itself.
    async fn act(&self, mut object: Value, options: &WriteOptions) -> Result<Reply> {
        let action = self.action().ok_or_else(|| self.not_built())?;
        let name = if self.name().is_empty() {
            object.name()
        } else {
            self.name()
        }
        .to_owned();
        let options_value = || options.to_value("CreateOptions");
        let attempt = self.attempt(&name, None, options, &options_value);
        self.track(None, &mut object, options).await?;
        self.mutate(&attempt, Some(&mut object)).await?;
        let (api_version, kind) = self.kind();
        let mut errors = Errors::new();
        let strategy = skeg_kinds::strategy(api_version, kind);
        strategy.validate(&object, &Write::default(), &mut errors);
        if !errors.is_empty() {
            let named = |kind| GroupName::new(split_api_version(api_version).0, kind);
            let shown = if strategy.traits().refused_namelessly {
                ""
            } else {
                kind
            };
            return Err(Status::invalid(named(kind), "", errors).about(named(shown), ""));
        }
        self.validate(&attempt, Some(&object)).await?;
        Reply::transient(201, action.perform(&attempt, object).await?)
    }

    /// A stored object as this call shows it.
    pub(crate) async fn reply(&self, code: u16, stored: Object) -> Result<Reply> {
        if self.is_scale() {
            return Reply::transient(code, self.scale_of(&self.resource().read(&stored).await?)?);
        }
        Ok(Reply::stored(code, self.resource().serve(stored).await?))
    }
}

fn lacks_labels(object: &Value) -> bool {
    object["metadata"]["labels"].entries().next().is_none()
}
