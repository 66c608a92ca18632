//! The schemas that CRDs define.
//!
//! When a CRD is written, [`check_structural`] validates its `openAPIV3Schema`. `load` then turns
//! that into a [`Schema`], with which custom resources are pruned (`prune`), defaulted (`defaults`)
//! and validated (`validate` and `members`). CEL rules are left to `skeg-kinds`.

mod defaults;
mod keywords;
mod load;
mod members;
mod prune;
mod structural;
#[cfg(test)]
mod tests;
mod validate;

pub use keywords::{check_status_root, rule_field_path};
use skeg_object::{Errors, FieldError, Path, Value, value};

use crate::place::Place;
use crate::{Field, Schema};

/// The fields that every resource has, whatever its schema says.
pub(crate) const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// A function that validates the `metadata` of an embedded resource. The errors' paths start at
/// that resource.
pub type MetadataRule = fn(&Value, &mut Errors);

/// Whether a number must fit the `format` of its schema, such as `int32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberFormats {
    /// Any number of the schema's type will do.
    Ignored,
    /// The number must be in the format's range.
    Checked,
}

impl Schema {
    /// The fields as the CRD wrote them.
    fn declared_fields(&self) -> impl Iterator<Item = &Field> {
        let own = self.fields.iter().filter(|field| field.schema.is_custom());
        own.chain(
            self.checks
                .iter()
                .flat_map(|checks| &checks.resource_fields),
        )
    }

    /// The schema that the CRD declares for the value under `key`.
    fn declared_child(&self, key: &str) -> Option<&Schema> {
        if let Some(child) = self.child(key).filter(|child| child.is_custom()) {
            return Some(child);
        }
        let mut resource_fields = self.checks.as_ref()?.resource_fields.iter();
        let field = resource_fields.find(|field| field.name == key)?;
        Some(&field.schema)
    }
}

/// Collects errors up to a limit, which keeps a large invalid object from producing a far larger
/// response.
#[derive(Default)]
struct Report(Errors);

impl Report {
    const MAX_ERRORS: usize = 1000;

    fn add(&mut self, place: &Place<'_>, error: impl FnOnce(Path) -> FieldError) {
        if self.0.len() < Self::MAX_ERRORS {
            self.0.push(error(place.path()));
        }
    }

    fn append(&mut self, errors: Errors) {
        self.0
            .extend(errors.into_iter().take(Self::MAX_ERRORS - self.0.len()));
    }

    fn invalid(&mut self, place: &Place<'_>, value: &Value, detail: impl Into<String>) {
        self.add(place, |path| path.invalid(value, detail));
    }

    fn required(&mut self, place: &Place<'_>, detail: &str) {
        self.add(place, |path| path.required(detail));
    }

    fn forbidden(&mut self, place: &Place<'_>, detail: &str) {
        self.add(place, |path| path.forbidden(detail));
    }
}

/// Validates the `openAPIV3Schema` at `path` in a CRD, as upstream does, except that it does not
/// compile CEL rules.
///
/// `schema` must be in canonical form. With the status subresource, [`check_status_root`] applies
/// too.
pub fn check_structural(schema: &Value, path: &Path, metadata: MetadataRule) -> Errors {
    let root = Place::Root(path);
    let (mut report, readable) = keywords::check(schema, &root);
    if readable {
        let mut structure = structural::check(schema, &root);
        for error in &mut structure.0 {
            error.tolerance = Some("schema that is not structural");
        }
        if structure.0.is_empty() {
            structure = defaults::check(&Schema::from_openapi(schema), &root, metadata);
        }
        report.append(structure.0);
    } else if report.0.is_empty() {
        report.invalid(&root, &"".into(), "$schema is not supported");
    }
    report.0
}

/// Visits the schemas under the junctors `allOf`, `anyOf`, `oneOf` and `not`, each with its keyword
/// and index.
fn each_junctor<'a>(
    schema: &'a Value,
    place: &Place<'_>,
    mut visit: impl FnMut((&str, usize), &'a Value, &Place<'_>),
) {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        for (index, branch) in schema[keyword].items().iter().enumerate() {
            visit((keyword, index), branch, &place.field(keyword).index(index));
        }
    }
    if let Some(branch) = schema.get("not") {
        visit(("not", 0), branch, &place.field("not"));
    }
}

pub(crate) fn is_true(schema: &Value, keyword: &str) -> bool {
    schema[keyword].as_bool() == Some(true)
}

/// Whether `anyOf` is exactly "integer or string", the only case in which a junctor may name types.
pub(crate) fn spells_int_or_string(schema: &Value) -> bool {
    schema
        .get("anyOf")
        .is_some_and(|branches| *branches == int_or_string())
}

pub(crate) fn int_or_string() -> Value {
    value!([{"type": "integer"}, {"type": "string"}])
}

/// The schema under a keyword that may also hold a boolean or a list.
fn subschema<'a>(schema: &'a Value, keyword: &str) -> Option<&'a Value> {
    schema.get(keyword).filter(|child| child.as_map().is_some())
}

pub(crate) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
pub(crate) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const MAP_TYPE: &str = "x-kubernetes-map-type";
pub(crate) const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
const RULES: &str = "x-kubernetes-validations";
