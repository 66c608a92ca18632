//! Patching, and tracking who owns which field.

use skeg_kinds::Ownable;
use skeg_object::{Status, Time, Value, split_api_version};
use skeg_patch::{FieldManager, Tracked, Versions};
use skeg_schema::Schema;

use crate::{Call, PatchType, Resource, Result, WriteOptions};

impl Call<'_> {
    fn field_manager<'a>(&'a self, manager: &'a str) -> Result<FieldManager<'a>> {
        let ((api_version, kind), own_kind) = (self.kind(), self.foreign_endpoint().is_none());
        let tracked = match self.resource().rules()?.ownable(self.subresource()) {
            _ if !own_kind => Tracked::Except(&[]),
            Ownable::AllBut(paths) => Tracked::Except(paths),
            Ownable::Only(paths) => Tracked::Only(paths),
        };
        let versions = own_kind.then_some(&**self.resource() as _);
        let (schema, subresource, now) = (self.schema()?, self.subresource(), Time::now());
        Ok(FieldManager { schema, api_version, kind, manager, subresource, now, tracked, versions })
    }

    /// Records in `object` that the writer owns what differs from `old`.
    pub(super) fn track(&self, old: Option<&Value>, object: &mut Value, options: &WriteOptions) -> Result<()> {
        self.field_manager(&options.manager())?.update(old, object);
        Ok(())
    }

    /// What a patch makes of `old`. Only an apply can do without one.
    pub(super) fn patched(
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
            PatchType::Strategic => skeg_patch::strategic_merge_patch(object()?, patch.clone(), self.schema()?)?,
            PatchType::Apply if patch.as_map().is_none() => {
                return Err(Status::bad_request(format_args!("an apply needs an object, not {}", patch.type_name())));
            }
            PatchType::Apply => {
                self.field_manager(&options.field_manager)?.apply(old, patch.clone(), options.force == Some(true))?
            }
        })
    }
}

/// A conversion webhook is not called for this: its versions are taken to keep a field in the same place.
impl Versions for Resource {
    fn schema(&self, api_version: &str) -> Option<&Schema> {
        // Upstream forgets who wrote an event through the other of its two groups.
        let is_in_group = split_api_version(api_version).0 == self.group;
        self.rules_in(api_version).filter(|_| is_in_group).map(|rules| rules.schema)
    }

    fn convert(&self, object: &Value, api_version: &str) -> Result<Value, String> {
        let mut converted =
            if self.is_custom() { object.clone() } else { skeg_kinds::convert(object.clone(), api_version) };
        converted.set("apiVersion", api_version);
        if let Some(schema) = self.schema(api_version) {
            schema.conform(&mut converted).map_err(|error| error.to_string())?;
        }
        Ok(converted)
    }
}
