//! Converts objects for the field manager, which compares what each manager owns in the API version
//! that this manager used.

use std::cell::Cell;

use skeg_object::{Str, Value, split_api_version};
use skeg_patch::{ConversionError, Versions};
use skeg_schema::Schema;

use crate::{Resource, Result};

/// The conversions between the versions of one resource.
///
/// The field manager does no I/O, but a conversion may need a webhook. Such a conversion first
/// fails, and is noted. The caller then makes it with [`Self::catch_up`] and runs the field manager
/// again, until no conversion is missing.
pub(super) struct ResourceVersions<'a> {
    resource: &'a Resource,
    /// The conversions that the webhook has answered.
    made: Vec<(Conversion, Result<Value>)>,
    /// The conversion that the last run needed and did not have.
    awaited: Cell<Option<Conversion>>,
}

struct Conversion {
    object: Value,
    api_version: Str,
}

impl<'a> ResourceVersions<'a> {
    pub(super) fn of(resource: &'a Resource) -> Self {
        Self {
            resource,
            made: Vec::new(),
            awaited: Cell::new(None),
        }
    }

    /// Calls the webhook for the conversion that the last run lacked. Returns whether there was
    /// one.
    pub(super) async fn catch_up(&mut self) -> bool {
        let Some(conversion) = self.awaited.take() else {
            return false;
        };
        let outcome = Box::pin(
            self.resource
                .convert_one(conversion.object.clone(), &conversion.api_version),
        )
        .await;
        self.made.push((conversion, outcome));
        true
    }

    fn convert_by_webhook(
        &self,
        object: &Value,
        api_version: &str,
    ) -> Result<Value, ConversionError> {
        let made = self
            .made
            .iter()
            .find(|(made, _)| made.api_version == api_version && made.object == *object);
        if let Some((_, outcome)) = made {
            return outcome.clone().map_err(ConversionError::CallWebhook);
        }
        self.awaited.set(Some(Conversion {
            object: object.clone(),
            api_version: api_version.into(),
        }));
        Err(ConversionError::AwaitsWebhook)
    }
}

impl Versions for ResourceVersions<'_> {
    fn schema(&self, api_version: &str) -> Option<&Schema> {
        // Upstream forgets who wrote an event through the other of its two groups.
        let is_in_group = split_api_version(api_version).0 == self.resource.group;
        self.resource
            .rules_in(api_version)
            .filter(|_| is_in_group)
            .map(|rules| rules.schema)
    }

    fn check(&self, api_version: &str) -> Result<(), ConversionError> {
        if self.resource.is_custom() && self.schema(api_version).is_none() {
            return Err(ConversionError::UnknownVersion(api_version.into()));
        }
        Ok(())
    }

    fn convert(&self, object: &Value, api_version: &str) -> Result<Value, ConversionError> {
        // An object that is yet to be created has nothing that a webhook could convert.
        let is_blank = object
            .entries()
            .all(|(key, _)| matches!(key, "apiVersion" | "kind"));
        if self.resource.has_conversion_webhook() && !is_blank {
            return self.convert_by_webhook(object, api_version);
        }
        let mut converted = object.clone();
        if !self.resource.is_custom() {
            converted = skeg_kinds::convert(converted, api_version);
        }
        converted.set("apiVersion", api_version);
        if let Some(schema) = self.schema(api_version) {
            schema.conform(&mut converted)?;
        }
        Ok(converted)
    }
}
