//! From a parsed body to an object of the call's kind.

use skeg_object::json::Document;
use skeg_object::{GroupName, Path, Status, Value, split_api_version, without_glued_value};
use skeg_schema::Schema;

use crate::{Call, Result, WriteOptions, trace};

/// Where a tree came from. Upstream reports the same fault differently for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Body,
    Patch,
    Apply,
}

pub(super) fn bad_patch(why: String) -> Status {
    Status::invalid(
        GroupName::new("", ""),
        "",
        [Path::from("patch").invalid("", why)],
    )
}

impl Call<'_> {
    /// Checks the types of the fields, drops unknown ones, and fills in defaults.
    pub(super) fn decode(
        &self,
        body: Document,
        options: &WriteOptions,
        source: Source,
    ) -> Result<Value> {
        let Document {
            value: mut object,
            duplicates,
        } = body;
        let (api_version, kind) = self.kind();
        let version = split_api_version(api_version).1;
        let refuse = |why: String| match source {
            Source::Patch => bad_patch(why),
            _ => Status::bad_request(format_args!(
                "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
            )),
        };
        if source == Source::Body
            && self.is_custom()
            && !["", api_version].contains(&object.api_version())
        {
            return Err(Status::bad_request(format_args!(
                "the API version in the data ({}) does not match the expected API version ({api_version})",
                object.api_version()
            )));
        }
        self.check_type(&mut object).map_err(refuse)?;
        skeg_patch::preserve_reset(&mut object, self.schema()?);
        let keeps_nulls = source == Source::Apply && self.is_custom();
        let conform = if keeps_nulls {
            Schema::conform_but_nulls
        } else {
            Schema::conform_request
        };
        let unknown = conform(self.schema()?, &mut object).map_err(|mut error| {
            error.path = self.shown_path(error.path.as_str()).into();
            refuse(error.to_string())
        })?;

        let unknown = unknown
            .iter()
            .map(|path| format!("unknown field {:?}", self.shown_path(path.as_str())));
        let remarks = duplicates
            .iter()
            .map(|path| format!("duplicate field {:?}", self.shown_path(path.as_str())))
            .chain(unknown);
        self.remark(remarks, options).map_err(refuse)?;
        self.fill_in(&mut object)?;
        conform(self.schema()?, &mut object).map_err(Status::bad_request)?;
        if self.is_requested && source == Source::Body {
            trace::received(self.schema()?, &object);
        }
        Ok(object)
    }

    /// A path into the request's object, as a message may show it.
    pub fn shown_path(&self, path: &str) -> String {
        let is_confidential = self
            .resource()
            .rules()
            .is_ok_and(|rules| rules.strategy.traits().confidential);
        if is_confidential {
            without_glued_value(path)
        } else {
            path.to_owned()
        }
    }

    /// Ignores, warns of or refuses stray fields, as `fieldValidation` says.
    pub(super) fn remark(
        &self,
        remarks: impl Iterator<Item = String>,
        options: &WriteOptions,
    ) -> Result<(), String> {
        let remarks: Vec<_> = remarks.take(100).collect();
        match options.field_validation.as_str() {
            "Ignore" => {}
            "Strict" if !remarks.is_empty() => {
                return Err(format!("strict decoding error: {}", remarks.join(", ")));
            }
            _ => {
                for remark in remarks {
                    self.warn(remark);
                }
            }
        }
        Ok(())
    }

    /// Fills in the defaults of an object of the call's kind, and brings it into canonical form.
    pub fn complete(&self, object: &mut Value) -> Result<()> {
        self.fill_in(object)?;
        self.schema()?
            .conform_request(object)
            .map(drop)
            .map_err(Status::bad_request)
    }

    fn fill_in(&self, object: &mut Value) -> Result<()> {
        match self.foreign_endpoint() {
            Some(endpoint) => {
                skeg_kinds::strategy(&endpoint.api_version, &endpoint.kind).default(object)
            }
            None => self.resource().rules()?.strategy.default(object),
        }
        Ok(())
    }

    fn check_type(&self, object: &mut Value) -> Result<(), String> {
        if object.as_map().is_none() {
            return Err(format!(
                "the body must be an object, not {}",
                object.type_name()
            ));
        }
        let (api_version, kind) = self.kind();
        let custom = self.is_custom();
        if skeg_kinds::strategy(api_version, kind)
            .traits()
            .former_api_version
            == Some(object.api_version())
        {
            object.set("apiVersion", api_version);
        }
        for (key, expected) in [("kind", kind), ("apiVersion", api_version)] {
            match &object[key] {
                given if *given == expected => {}
                given if (given.is_null() || *given == "") && custom => {
                    return Err(format!(
                        "Object '{key}' is missing in the body",
                        key = if key == "kind" { "Kind" } else { key }
                    ));
                }
                given if given.is_null() || *given == "" => object.set(key, expected),
                // For a custom resource, validation reports this.
                Value::Str(_) if custom && key == "kind" => {}
                given => {
                    return Err(format!(
                        "its {key} is {given}, but {expected:?} is expected here"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Puts the object in the namespace of the request.
    pub(super) fn place(&self, object: &mut Value) -> Result<()> {
        match (object.namespace(), self.namespace()) {
            (given, wanted) if given == wanted => {}
            (_, "") => drop(object.entry("metadata").remove("namespace")),
            ("", wanted) => object.entry("metadata").set("namespace", wanted),
            _ => {
                let why = "the namespace of the provided object does not match the namespace sent on the request";
                return Err(Status::bad_request(why));
            }
        }
        Ok(())
    }

    /// Makes sure that the object is the one that the request names.
    pub(super) fn identify(&self, object: &mut Value) -> Result<()> {
        self.place(object)?;
        let given = object.name();
        let wanted = self.name();
        if given == wanted {
            return Ok(());
        }
        Err(Status::bad_request(match given {
            "" => format!(
                "the name of the object ({wanted} based on URL) was undeterminable: name must be provided"
            ),
            _ => format!(
                "the name of the object ({given}) does not match the name on the URL ({wanted})"
            ),
        }))
    }
}
