//! Turns a parsed request body into a defaulted object of the call's kind, and applies the
//! request's `fieldValidation` to unknown and duplicate fields.

use std::fmt::Display;

use skeg_object::json::{self, Document, RepeatedKey, Syntax};
use skeg_object::{GroupName, Path, Status, Value, split_api_version, without_glued_value};
use skeg_schema::{Mistyped, Stage};

use crate::{Call, Result, WriteOptions, trace};

/// How many unknown or duplicate fields one response names.
const MAX_STRICT_ERRORS: usize = 100;

/// Where an object to decode came from. Upstream reports the same fault differently for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BodyOrigin {
    /// The body of a POST or a PUT.
    Request,
    /// The result of a JSON, merge or strategic merge patch.
    Patch,
    /// The result of a server-side apply.
    Apply,
}

/// Why a body is not an object of the call's kind.
#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("the body must be an object, not {0}")]
    NotAnObject(&'static str),
    #[error("Object '{0}' is missing in the body")]
    MissingTypeMeta(&'static str),
    #[error("its {field} is {given}, but {expected:?} is expected here")]
    WrongTypeMeta {
        field: &'static str,
        given: String,
        expected: String,
    },
    #[error("{0}")]
    Mistyped(Mistyped),
    #[error("strict decoding error: {}", .0.join(", "))]
    Strict(Vec<String>),
    #[error("error strict decoding YAML: error converting YAML to JSON: {0}")]
    StrictApply(String),
}

/// The 422 for a patch whose result cannot be decoded.
pub(super) fn bad_patch(why: impl Display) -> Status {
    let error = Path::from("patch").invalid("", why.to_string());
    Status::invalid(GroupName::new("", ""), "", [error])
}

impl Call<'_> {
    /// Checks the types of the fields, drops unknown ones, and fills in defaults. What the body has
    /// in common with the [defaulted](crate::call::Live::defaulted) stored object is skipped.
    pub(crate) fn decode(
        &self,
        body: Document,
        defaulted: &Value,
        options: &WriteOptions,
        origin: BodyOrigin,
    ) -> Result<Value> {
        let Document {
            value: mut object,
            duplicates,
            syntax,
        } = body;
        let (api_version, kind) = self.kind();
        let version = split_api_version(api_version).1;
        let refuse = |why: DecodeError| match origin {
            BodyOrigin::Patch => bad_patch(why),
            _ if matches!(why, DecodeError::StrictApply(_)) => Status::bad_request(why),
            _ => Status::bad_request(format_args!(
                "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
            )),
        };
        if origin == BodyOrigin::Request
            && self.is_custom()
            && !["", api_version].contains(&object.api_version())
        {
            return Err(Status::bad_request(format_args!(
                "the API version in the data ({}) does not match the expected API version \
                 ({api_version})",
                object.api_version()
            )));
        }
        self.check_type(&mut object).map_err(refuse)?;
        skeg_patch::preserve_reset(&mut object, self.schema()?);
        let stage = if origin == BodyOrigin::Apply && self.is_custom() {
            Stage::Validation
        } else {
            Stage::Request
        };
        // A `Scale` has nothing in common with its workload.
        let defaulted = match self.subresource_with_own_kind() {
            Some(_) => &Value::Null,
            None => defaulted,
        };
        let schema = self.schema()?;
        let conform = |object: &mut Value| schema.conform_changes(object, defaulted, stage);
        let unknown = conform(&mut object).map_err(|mut error| {
            error.path = self.shown_path(error.path.as_str()).into();
            refuse(DecodeError::Mistyped(error))
        })?;

        let strict_errors = match &syntax {
            Syntax::Yaml(keys) => self.repeated_keys(keys, options, origin).map_err(refuse)?,
            _ => Vec::new(),
        };
        let strict_errors =
            strict_errors
                .into_iter()
                .chain(self.faulty_fields(&duplicates, &unknown, &syntax));
        self.handle_strict_errors(strict_errors, options)
            .map_err(refuse)?;
        self.set_defaults(&mut object, defaulted)?;
        conform(&mut object).map_err(Status::bad_request)?;
        if self.is_requested && origin == BodyOrigin::Request {
            trace::received(self.schema()?, &object);
        }
        Ok(object)
    }

    /// The strict errors for the keys that a YAML body repeats. In a refusal they make up one error,
    /// and as warnings they stand apart.
    fn repeated_keys(
        &self,
        keys: &[RepeatedKey],
        options: &WriteOptions,
        origin: BodyOrigin,
    ) -> Result<Vec<String>, DecodeError> {
        let describe = |RepeatedKey { line, key }: &RepeatedKey| {
            format!(
                "line {line}: key {:?} already set in map",
                self.shown_path(key)
            )
        };
        let lines: Vec<_> = keys.iter().map(describe).collect();
        if lines.is_empty() || options.field_validation != "Strict" {
            return Ok(lines);
        }
        let error = format!("yaml: unmarshal errors:\n  {}", lines.join("\n  "));
        match origin {
            BodyOrigin::Apply => Err(DecodeError::StrictApply(error)),
            _ => Ok(vec![error]),
        }
    }

    /// The strict errors for duplicate and unknown fields, in the order of a JSON body.
    fn faulty_fields(&self, duplicates: &[Path], unknown: &[Path], syntax: &Syntax) -> Vec<String> {
        let mut fields = Vec::new();
        if !matches!(syntax, Syntax::Yaml(_)) {
            fields.extend(duplicates.iter().map(|path| ("duplicate", path)));
        }
        fields.extend(unknown.iter().map(|path| ("unknown", path)));
        if let Syntax::Json(text) = syntax
            && fields.len() > 1
        {
            let paths: Vec<_> = fields.iter().map(|(_, path)| *path).collect();
            let positions = json::positions(text, &paths);
            let mut placed: Vec<_> = positions.into_iter().zip(fields).collect();
            placed.sort_by_key(|(position, _)| *position);
            fields = placed.into_iter().map(|(_, field)| field).collect();
        }
        let describe = |(fault, path): (&str, &Path)| {
            format!("{fault} field {:?}", self.shown_path(path.as_str()))
        };
        fields.into_iter().map(describe).collect()
    }

    /// A field path as a message may show it. In a Secret, a typo can glue a value to its key, and
    /// that part is left out.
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

    /// Ignores, warns of or refuses unknown and duplicate fields, as `fieldValidation` says.
    pub(super) fn handle_strict_errors(
        &self,
        errors: impl Iterator<Item = String>,
        options: &WriteOptions,
    ) -> Result<(), DecodeError> {
        let errors: Vec<_> = errors.take(MAX_STRICT_ERRORS).collect();
        match options.field_validation.as_str() {
            "Ignore" => {}
            "Strict" if !errors.is_empty() => return Err(DecodeError::Strict(errors)),
            _ => {
                for error in errors {
                    self.warn(error);
                }
            }
        }
        Ok(())
    }

    /// Fills in the defaults of an object of the call's kind, and brings it into canonical form.
    pub fn complete(&self, object: &mut Value) -> Result<()> {
        self.set_defaults(object, &Value::Null)?;
        self.schema()?
            .conform_request(object)
            .map_err(Status::bad_request)?;
        Ok(())
    }

    fn set_defaults(&self, object: &mut Value, defaulted: &Value) -> Result<()> {
        match self.subresource_with_own_kind() {
            Some(endpoint) => skeg_kinds::strategy(&endpoint.api_version, &endpoint.kind)
                .default(object, self.release()),
            None => self.resource().rules()?.default_changes(object, defaulted),
        }
        Ok(())
    }

    /// Checks the object's `apiVersion` and `kind`, and fills them in where a built-in kind lacks
    /// them.
    fn check_type(&self, object: &mut Value) -> Result<(), DecodeError> {
        if object.as_map().is_none() {
            return Err(DecodeError::NotAnObject(object.type_name()));
        }
        let (api_version, kind) = self.kind();
        let is_custom = self.is_custom();
        let former_api_version = skeg_kinds::strategy(api_version, kind)
            .traits()
            .former_api_version;
        if former_api_version == Some(object.api_version()) {
            object.set("apiVersion", api_version);
        }
        for (field, expected) in [("kind", kind), ("apiVersion", api_version)] {
            let given = &object[field];
            let is_missing = given.is_null() || *given == "";
            match given {
                _ if *given == expected => {}
                _ if is_missing && is_custom => {
                    let name = if field == "kind" { "Kind" } else { field };
                    return Err(DecodeError::MissingTypeMeta(name));
                }
                _ if is_missing => object.set(field, expected),
                // A custom object's wrong kind is reported later, by validation.
                Value::Str(_) if is_custom && field == "kind" => {}
                _ => {
                    return Err(DecodeError::WrongTypeMeta {
                        field,
                        given: given.to_string(),
                        expected: expected.to_owned(),
                    });
                }
            }
        }
        Ok(())
    }

    /// Puts the object in the request's namespace, or fails if it names another.
    pub(super) fn ensure_namespace_matches(&self, object: &mut Value) -> Result<()> {
        match (object.namespace(), self.namespace()) {
            (given, wanted) if given == wanted => {}
            (_, "") => {
                object.entry("metadata").remove("namespace");
            }
            ("", wanted) => object.entry("metadata").set("namespace", wanted),
            _ => {
                return Err(Status::bad_request(
                    "the namespace of the provided object does not match the namespace sent on \
                     the request",
                ));
            }
        }
        Ok(())
    }

    /// Makes sure that the object is the one that the request names.
    pub(crate) fn ensure_name_matches(&self, object: &mut Value) -> Result<()> {
        self.ensure_namespace_matches(object)?;
        let given = object.name();
        let wanted = self.name();
        if given == wanted {
            return Ok(());
        }
        Err(Status::bad_request(match given {
            "" => format!(
                "the name of the object ({wanted} based on URL) was undeterminable: name must be \
                 provided"
            ),
            _ => format!(
                "the name of the object ({given}) does not match the name on the URL ({wanted})"
            ),
        }))
    }
}
