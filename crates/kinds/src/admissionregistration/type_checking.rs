//! Checks a ValidatingAdmissionPolicy's expressions against the schemas of the kinds that it
//! matches. The result is its `status.typeChecking`, which only warns: on a request, `object` and
//! `params` have no declared type.

use std::collections::BTreeMap;
use std::sync::Arc;

use skeg_cel::{Env, Form, Identity, Origin, Shape, admission};
use skeg_object::{Value, join_api_version, split_api_version, value};
use skeg_schema::api::admissionregistration::v1::ValidatingAdmissionPolicySpec as Spec;
use skeg_schema::{Field, Schema, Text, Type, View};

/// The most kinds that one policy is checked against.
const MAX_KINDS: usize = 10;

/// A kind, with its fields as expressions see them.
pub struct TypedKind {
    /// How warnings name it, such as `apps/v1, Kind=Deployment`.
    title: String,
    shape: Arc<Shape>,
}

impl TypedKind {
    /// Reads the schema of a built-in or a custom kind.
    pub fn new(api_version: &str, kind: &str, schema: &Schema) -> Self {
        let (group, version) = split_api_version(api_version);
        Self {
            title: format!("{group}/{version}, Kind={kind}"),
            shape: shape_of(schema, true, &mut Vec::new()),
        }
    }
}

/// Finds the kinds that a cluster serves.
pub trait SchemaResolver {
    /// The kind of a resource in one version.
    fn of_resource(&self, api_version: &str, plural: &str) -> Option<TypedKind>;
    /// A kind in one version.
    fn of_kind(&self, api_version: &str, kind: &str) -> Option<TypedKind>;
}

/// The `expressionWarnings` for a policy's `spec`.
pub fn expression_warnings(spec: Spec<'_>, resolver: &impl SchemaResolver) -> Vec<Value> {
    let params = spec.param_kind().present().map(|kind| {
        let found = resolver.of_kind(kind.api_version().get(), kind.kind().get());
        found.and_then(|kind| kind.shape.ty()).unwrap_or_default()
    });
    let mut environments = Vec::new();
    for kind in matched_kinds(spec, resolver) {
        let object = kind.shape.ty().unwrap_or_default();
        let mut env = admission::typed_policy_env(object, params.clone());
        for variable in spec.variables() {
            // Upstream does not warn of a variable that does not compile.
            let source = variable.expression().get();
            let _ = env.define(variable.name().get(), source, Origin::Stored);
        }
        environments.push((kind.title, env));
    }
    spec.validations()
        .iter()
        .flat_map(|validation| [validation.expression(), validation.message_expression()])
        .filter(|source| !source.is_empty())
        .filter_map(|source| warning(source, &environments))
        .collect()
}

/// The warning about one expression, with a line for each kind that it does not fit.
fn warning(source: Text<'_>, environments: &[(String, Env)]) -> Option<Value> {
    let mut lines = Vec::new();
    for (title, env) in environments {
        if let Err(why) = env.compile(source.get(), Origin::Stored, &[]) {
            lines.push(format!("{title}: {why}\n"));
        }
    }
    let field = source.path();
    (!lines.is_empty())
        .then(|| value!({"fieldRef": (field.as_str()), "warning": (lines.join("\n"))}))
}

/// The kinds that the policy's rules name. A wildcard or a subresource names none.
fn matched_kinds(spec: Spec<'_>, resolver: &impl SchemaResolver) -> Vec<TypedKind> {
    let mut kinds = BTreeMap::new();
    for rule in spec.match_constraints().resource_rules() {
        for group in rule.api_groups().strs() {
            for version in rule.api_versions().strs() {
                let api_version = join_api_version(group, version);
                for plural in rule.resources().strs() {
                    if kinds.len() < MAX_KINDS
                        && let Some(kind) = resolver.of_resource(&api_version, plural)
                    {
                        kinds.insert(kind.title.clone(), kind);
                    }
                }
            }
        }
    }
    kinds.into_values().collect()
}

/// `enclosing` names the built-in structs around `schema`, since some contain themselves.
fn shape_of(schema: &Schema, is_root: bool, enclosing: &mut Vec<&'static str>) -> Arc<Shape> {
    if !schema.name.is_empty() && enclosing.contains(&schema.name) {
        return Shape::new(Form::Any, 0);
    }
    enclosing.push(schema.name);
    let format = schema.checks.as_ref().map_or("", |checks| &checks.format);
    let mut nested = |child: &Schema| shape_of(child, false, enclosing);
    let form = match (schema.ty, format, &schema.items, &schema.values) {
        (Type::Bool, ..) => Form::Bool,
        (Type::Int32 | Type::Int64, ..) => Form::Int,
        (Type::Float, ..) => Form::Double,
        (Type::Bytes, ..) | (Type::Str, "byte", ..) => Form::Bytes,
        (Type::Time | Type::MicroTime, ..) | (Type::Str, "date" | "date-time", ..) => {
            Form::DateTime
        }
        (Type::Str, "duration", ..) => Form::Duration,
        (Type::Str, ..) => Form::String,
        (Type::List, _, Some(items), _) => Form::List(nested(items), Identity::Position),
        (Type::Map | Type::Object, _, _, Some(values)) => Form::Map(nested(values)),
        (Type::Map | Type::Object, ..) => {
            let field = |field: &Field| (field.name.clone(), nested(&field.schema));
            let mut fields: BTreeMap<_, _> = schema.fields().iter().map(field).collect();
            if is_root || schema.embedded_resource {
                for name in ["apiVersion", "kind"] {
                    fields.insert(name.into(), Shape::new(Form::String, 0));
                }
            }
            Form::Object(fields)
        }
        _ => Form::Any,
    };
    enclosing.pop();
    Shape::new(form, 0)
}
