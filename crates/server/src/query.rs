//! Parses the query string, and converts it to the options of each verb, such as ListOptions.

use std::borrow::Cow;

use skeg_object::{Status, Value};
use skeg_registry::{DeleteOptions, ListOptions, WriteOptions};
use skeg_schema::{Schema, Type};

use crate::Result;

/// The decoded parameters of a query string, in order.
pub(crate) struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).collect())
    }

    /// Returns every value of a parameter.
    pub(crate) fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter(move |(name, _)| name == key)
            .map(|(_, value)| &**value)
    }

    /// Returns the first value of a parameter.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default().to_owned()
    }

    /// Reads a boolean parameter. As in upstream, any value but `0` and `false` is true.
    pub(crate) fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)
            .map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.get(key).map(|text| integer(key, text)).transpose()
    }

    pub(crate) fn list_options(&self) -> Result<ListOptions> {
        Ok(ListOptions {
            label_selector: self.text("labelSelector"),
            field_selector: self.text("fieldSelector"),
            resource_version: self.text("resourceVersion"),
            resource_version_match: self.text("resourceVersionMatch"),
            limit: self
                .integer("limit")?
                .and_then(|limit| limit.try_into().ok())
                .unwrap_or(0),
            continue_token: self.text("continue"),
            timeout_seconds: self
                .integer("timeoutSeconds")?
                .and_then(|seconds| seconds.try_into().ok()),
            allow_watch_bookmarks: self.flag("allowWatchBookmarks").unwrap_or(false),
            send_initial_events: self.flag("sendInitialEvents"),
        })
    }

    pub(crate) fn write_options(&self, user_agent: &str) -> WriteOptions {
        WriteOptions {
            dry_run: self.all("dryRun").map(str::to_owned).collect(),
            field_manager: self.text("fieldManager"),
            user_agent: user_agent.to_owned(),
            field_validation: self.text("fieldValidation"),
            force: self.flag("force"),
        }
    }

    pub(crate) fn delete_options(&self) -> Result<DeleteOptions> {
        Ok(DeleteOptions {
            dry_run: self.all("dryRun").map(str::to_owned).collect(),
            grace_period_seconds: self.integer("gracePeriodSeconds")?,
            orphan_dependents: self.flag("orphanDependents"),
            propagation_policy: self.get("propagationPolicy").map(str::to_owned),
            uid: self.get("uid").map(str::to_owned),
            resource_version: self.get("resourceVersion").map(str::to_owned),
            ignores_read_error: self.flag("ignoreStoreReadErrorWithClusterBreakingPotential")
                == Some(true),
        })
    }

    /// Converts the parameters that are fields of `schema` to an object, such as a PodLogOptions.
    pub(crate) fn to_object(&self, schema: &Schema) -> Result<Value> {
        let mut object = Value::map();
        for field in schema.fields().iter() {
            let name = field.name.as_str();
            if self.get(name).is_none() {
                continue;
            }
            let items = field.schema.items.as_ref();
            let is_string_list = items.is_some_and(|items| items.ty == Type::Str);
            let value: Value = match field.schema.ty {
                Type::Bool => self.flag(name).into(),
                Type::Str => self.get(name).into(),
                Type::Time => self.get(name).filter(|text| !text.is_empty()).into(),
                Type::Int32 | Type::Int64 => self.integer(name)?.into(),
                _ if is_string_list => self.all(name).collect(),
                // The remaining fields are lists of integers, such as the ports of `portforward`.
                _ => self
                    .all(name)
                    .flat_map(|list| list.split(','))
                    .map(|text| integer(name, text))
                    .collect::<Result<_>>()?,
            };
            object.set(name, value);
        }
        Ok(object)
    }
}

fn integer(key: &str, text: &str) -> Result<i64> {
    text.parse().map_err(|_| {
        Status::bad_request(format_args!(
            "the parameter {key} must be an integer, not {text:?}"
        ))
    })
}
