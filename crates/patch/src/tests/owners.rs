//! A test fixture: one object that several field managers write to. The clock advances by a second
//! between writes.

use itertools::Itertools;
use skeg_object::{Time, Value, value};
use skeg_schema::{Schema, builtin};

use super::parse;
use crate::fields::FieldSet;
use crate::{ApplyError, FieldManager, Tracked, preserve_reset};

pub(super) struct Object<'a> {
    pub(super) endpoint: FieldManager<'a>,
    pub(super) live: Option<Value>,
}

impl<'a> Object<'a> {
    pub(super) fn builtin(api_version: &'a str, kind: &'a str) -> Self {
        Self::new(
            builtin::by_kind(api_version, kind).unwrap(),
            api_version,
            kind,
        )
    }

    pub(super) fn new(schema: &'a Schema, api_version: &'a str, kind: &'a str) -> Self {
        let now = Time::from_unix(0, 5).unwrap();
        let tracked = Tracked::ALL;
        let endpoint = FieldManager {
            schema,
            api_version,
            kind,
            manager: "",
            subresource: "",
            now,
            tracked,
            versions: None,
        };
        Self {
            endpoint,
            live: None,
        }
    }

    pub(super) fn get(&self) -> &Value {
        self.live.as_ref().unwrap()
    }

    pub(super) fn apply(&mut self, manager: &str, config: &str) -> Result<(), ApplyError> {
        self.apply_with(manager, config, false)
    }

    pub(super) fn apply_with(
        &mut self,
        manager: &str,
        config: &str,
        force: bool,
    ) -> Result<(), ApplyError> {
        let config = self.request(config);
        let mut applied = FieldManager {
            manager,
            ..self.endpoint
        }
        .apply(self.live.as_ref(), config, force)?;
        self.endpoint.schema.conform(&mut applied).unwrap();
        self.store(applied);
        Ok(())
    }

    pub(super) fn update(&mut self, manager: &str, body: &str) {
        let mut new = self.request(body);
        preserve_reset(&mut new, self.endpoint.schema);
        self.endpoint.schema.conform(&mut new).unwrap();
        FieldManager {
            manager,
            ..self.endpoint
        }
        .update(self.live.as_ref(), &mut new);
        self.store(new);
    }

    /// A line for each entry, with its manager and fields.
    pub(super) fn owners(&self) -> Vec<String> {
        let describe = |entry: &Value| {
            let paths = FieldSet::decode(&entry["fieldsV1"]).unwrap().paths();
            format!(
                "{}: {}",
                entry["manager"].text(),
                paths.iter().join(" ").replace('"', "'")
            )
        };
        self.entries().iter().map(describe).collect()
    }

    pub(super) fn entries(&self) -> &[Value] {
        self.get()["metadata"]["managedFields"].items()
    }

    fn request(&mut self, body: &str) -> Value {
        self.endpoint.now = self.endpoint.now.plus_seconds(1);
        let mut request =
            value!({"apiVersion": (self.endpoint.api_version), "kind": (self.endpoint.kind)});
        for (key, value) in parse(body).entries() {
            request.set(key, value);
        }
        request.entry("metadata").set("name", "a");
        request
    }

    fn store(&mut self, mut object: Value) {
        object.entry("metadata").set("uid", "1");
        self.live = Some(object);
    }
}
