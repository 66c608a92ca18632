//! Collects the `x-kubernetes-validations` of a CRD's schema into a tree, and compiles them on
//! demand.

use std::sync::{Arc, OnceLock};

use skeg_cel::{CompileError, Env, Origin, Program, Shape, Type};
use skeg_object::{Path, Problem, Str, Value};
use skeg_release::{Minor, Release};
use skeg_schema::api::apiextensions::v1::ValidationRule;

use super::shape::{self, CONTENT_BYTES, Measured, REQUEST_BYTES};

pub(crate) const KEYWORD: &str = "x-kubernetes-validations";
/// The index of `oldSelf` among a rule's inputs.
pub(crate) const OLD_SELF: usize = 1;

/// A schema that has CEL rules, or contains one that does. Parts without rules are left out.
pub(crate) struct RuleTree {
    pub shape: Arc<Shape>,
    pub type_name: Str,
    pub rules: Vec<Rule>,
    pub default: Option<Value>,
    /// The most values of this schema that fit in one request.
    pub most_per_request: u64,
    /// The most values that each child schema can have within one value of this one, if that is
    /// bounded.
    pub most_per_child: Option<u64>,
    pub children: Vec<(Step, RuleTree)>,
}

/// How a child schema is nested in its parent: as a property, `additionalProperties` or `items`.
pub(crate) enum Step {
    Field(Str),
    Values,
    Items,
}

/// One entry of `x-kubernetes-validations`.
pub(crate) struct Rule {
    pub source: String,
    pub message: String,
    pub message_expression: String,
    pub problem: Problem,
    pub field_path: Option<Path>,
    pub optional_old_self: Option<bool>,
    compiled: OnceLock<Box<Compiled>>,
}

/// The programs of a rule's `rule` and `messageExpression`.
pub(crate) struct Compiled {
    pub env: Env,
    pub test: Result<Program, CompileError>,
    pub message: Option<Result<Program, CompileError>>,
}

impl RuleTree {
    /// Builds the tree, or returns `None` if the schema has no rules.
    pub(crate) fn new(root: &Value) -> Option<Self> {
        Self::with_names_up_to(root, CONTENT_BYTES)
    }

    /// Like [`Self::new`], with the sizes by which `release` estimates the cost of a new rule.
    /// Since 1.37 it takes an object's name to be no longer than a DNS subdomain.
    pub(crate) fn for_estimates(root: &Value, release: Release) -> Option<Self> {
        if release.is_at_least(Minor::V1_37) {
            Self::with_names_up_to(root, 253 * 4)
        } else {
            Self::new(root)
        }
    }

    fn with_names_up_to(root: &Value, name_bytes: u64) -> Option<Self> {
        has_rules(root)
            .then(|| build(root, true, name_bytes).1)
            .flatten()
    }

    /// Visits this and every schema below it.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        for (_, child) in self.children.iter() {
            child.walk(visit);
        }
    }
}

impl Step {
    /// The path of the child schema, given the `path` of its parent.
    pub(crate) fn after(&self, path: &Path) -> Path {
        match self {
            Self::Field(name) => path.child("properties").key(name),
            Self::Values => path.child("additionalProperties"),
            Self::Items => path.child("items"),
        }
    }
}

/// The schemas directly inside `schema`, each with its name if it is a property.
fn children(schema: &Value) -> impl Iterator<Item = (Option<&str>, &Value)> {
    let elements = [&schema["items"], &schema["additionalProperties"]]
        .into_iter()
        .filter(|child| child.as_map().is_some());
    schema["properties"]
        .entries()
        .map(|(name, child)| (Some(name), child))
        .chain(elements.map(|child| (None, child)))
}

fn has_rules(schema: &Value) -> bool {
    schema.get(KEYWORD).is_some() || children(schema).any(|(_, child)| has_rules(child))
}

fn build(schema: &Value, is_root: bool, name_bytes: u64) -> (Measured, Option<RuleTree>) {
    let is_list = schema["type"] == "array";
    let mut element = None;
    let mut fields = Vec::new();
    let mut below = Vec::new();
    for (name, child) in children(schema) {
        let (measured, tree) = build(child, false, name_bytes);
        let step = || {
            name.map_or(if is_list { Step::Items } else { Step::Values }, |name| {
                Step::Field(name.into())
            })
        };
        if let Some(tree) = tree {
            below.push((step(), tree));
        }
        match name {
            Some(name) => fields.push((name, measured)),
            None => element = Some(measured),
        }
    }
    let measured = shape::measure(schema, is_root, name_bytes, element, fields);
    let rules: Vec<_> = schema[KEYWORD]
        .items()
        .iter()
        .map(|rule| Rule::new(ValidationRule::of(rule), schema))
        .collect();
    let tree = (!rules.is_empty() || !below.is_empty()).then(|| RuleTree {
        shape: measured.shape.clone(),
        type_name: schema["type"].text().into(),
        rules,
        default: schema.get("default").cloned(),
        most_per_request: REQUEST_BYTES / (measured.min_bytes + 1),
        most_per_child: match schema.get("additionalProperties") {
            _ if is_list => shape::bound(schema, "maxItems"),
            Some(_) => shape::bound(schema, "maxProperties"),
            None => Some(1),
        },
        children: below,
    });
    (measured, tree)
}

impl Rule {
    fn new(rule: ValidationRule<'_>, schema: &Value) -> Self {
        let reasons = [Problem::Forbidden, Problem::Required, Problem::Duplicate];
        Self {
            source: rule.rule().get().into(),
            message: rule.message().get().trim().into(),
            message_expression: rule.message_expression().get().into(),
            problem: reasons
                .into_iter()
                .find(|problem| problem.reason() == rule.reason().get())
                .unwrap_or(Problem::Invalid),
            field_path: rule
                .field_path()
                .opt()
                .and_then(|path| skeg_schema::rule_field_path(schema, path)),
            optional_old_self: rule.optional_old_self().opt(),
            compiled: OnceLock::new(),
        }
    }

    pub(crate) fn has_optional_old_self(&self) -> bool {
        self.optional_old_self == Some(true)
    }

    /// How errors refer to the rule: by its message, or else its source.
    pub(crate) fn title(&self) -> &str {
        if self.message.is_empty() {
            self.source.trim()
        } else {
            &self.message
        }
    }

    /// Compiles the rule for a `self` of type `ty`. `origin` says whether an expression is new or
    /// was stored.
    pub(crate) fn compile(&self, ty: Type, origin: impl Fn(&str) -> Origin) -> Compiled {
        let old = if self.has_optional_old_self() {
            Type::optional(ty.clone())
        } else {
            ty.clone()
        };
        let env = Env::new([("self", ty), ("oldSelf", old)]);
        let compile = |source: &str, result| env.compile(source, origin(source), &[result]);
        let test = compile(&self.source, Type::Bool);
        let message = (!self.message_expression.is_empty())
            .then(|| compile(&self.message_expression, Type::String));
        Compiled { env, test, message }
    }

    /// The rule's programs, which are compiled on first use.
    pub(super) fn compiled(&self, shape: &Arc<Shape>) -> &Compiled {
        self.compiled.get_or_init(|| {
            self.compile(shape.ty().unwrap_or_default(), |_| Origin::Stored)
                .into()
        })
    }
}
