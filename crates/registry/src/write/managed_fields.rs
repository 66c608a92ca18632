//! Applies patches, and keeps `metadata.managedFields` up to date. The algorithms are in
//! `skeg-patch`; this file gives them the call's schema, field manager and conversions.

use skeg_kinds::Ownable;
use skeg_object::{Status, Value};
use skeg_patch::{ApplyError, FieldManager, Tracked};
use skeg_release::Minor;

use super::versions::ResourceVersions;
use crate::{Call, PatchType, Result, WriteOptions};

impl Call<'_> {
    fn field_manager<'a>(
        &'a self,
        manager: &'a str,
        versions: &'a ResourceVersions<'_>,
    ) -> Result<FieldManager<'a>> {
        let (api_version, kind) = self.kind();
        let is_own_kind = self.subresource_with_own_kind().is_none();
        let tracked = match self.resource().rules()?.ownable(self.subresource()) {
            _ if !is_own_kind => Tracked::Except(&[]),
            Ownable::AllBut(paths) => Tracked::Except(paths),
            Ownable::Only(paths) => Tracked::Only(paths),
        };
        let versions = is_own_kind.then_some(versions as _);
        let schema = self.schema()?;
        let subresource = self.subresource();
        let now = self.registry().now();
        Ok(FieldManager {
            schema,
            api_version,
            kind,
            manager,
            subresource,
            now,
            tracked,
            versions,
        })
    }

    /// Records in the managed fields of `object` that the writer owns what differs from `old`.
    pub(crate) async fn update_managed_fields(
        &self,
        old: Option<&Value>,
        object: &mut Value,
        options: &WriteOptions,
    ) -> Result<()> {
        let manager = options.manager();
        let mut versions = ResourceVersions::of(self.resource());
        // A run of the field manager that waits for a conversion drops the managed fields, so the
        // next run starts from this copy.
        let untracked = self
            .resource()
            .has_conversion_webhook()
            .then(|| object.clone());
        loop {
            let is_recorded = self.field_manager(&manager, &versions)?.update(old, object);
            // Since 1.37, a write that cannot be tracked leaves the managed fields as they were.
            let stored = old.and_then(|old| old["metadata"].get("managedFields"));
            if !is_recorded
                && self.release().is_at_least(Minor::V1_37)
                && let Some(stored) = stored
            {
                object.entry("metadata").set("managedFields", stored);
            }
            match &untracked {
                Some(untracked) if versions.catch_up().await => object.clone_from(untracked),
                _ => return Ok(()),
            }
        }
    }

    /// Returns `old` with the patch applied. Only a server-side apply can do without an old object.
    pub(super) async fn patched(
        &self,
        patch_type: PatchType,
        old: Option<&Value>,
        patch: &Value,
        options: &WriteOptions,
    ) -> Result<Value> {
        let object = || old.cloned().ok_or_else(|| self.not_found(self.name()));
        Ok(match patch_type {
            PatchType::Json => skeg_patch::json_patch(object()?, patch.clone())?,
            PatchType::Merge => skeg_patch::merge_patch(object()?, patch.clone())?,
            PatchType::Strategic => {
                skeg_patch::strategic_merge_patch(object()?, patch.clone(), self.schema()?)?
            }
            PatchType::Apply if patch.as_map().is_none() => {
                return Err(Status::bad_request(format_args!(
                    "an apply needs an object, not {}",
                    patch.type_name()
                )));
            }
            PatchType::Apply => self.applied(old, patch, options).await?,
        })
    }

    /// Server-side apply. It runs again after each conversion that a webhook had to make for it.
    async fn applied(
        &self,
        old: Option<&Value>,
        config: &Value,
        options: &WriteOptions,
    ) -> Result<Value> {
        let force = options.force == Some(true);
        let mut versions = ResourceVersions::of(self.resource());
        loop {
            let mut outcome = self
                .field_manager(&options.field_manager, &versions)?
                .apply(old, config.clone(), force);
            if versions.catch_up().await {
                continue;
            }
            if let Err(ApplyError::Mistyped { path, .. }) = &mut outcome {
                *path = self.shown_path(path);
            }
            return Ok(outcome?);
        }
    }
}
