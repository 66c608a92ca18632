//! Compiles FlowSchemas, and matches requests against them to find their priority level and flow.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use http::{HeaderName, HeaderValue};
use skeg_kinds::flowcontrol::mandatory_objects;
use skeg_object::{Access, Str, User, Value, value};
use skeg_registry::{Collection, Object};
use skeg_schema::api::flowcontrol::v1 as api;
use skeg_schema::{List, Text};

use super::ClassificationHeaders;
use super::metrics::SchemaMetrics;

const SCHEMA_HEADER: HeaderName = HeaderName::from_static("x-kubernetes-pf-flowschema-uid");
const LEVEL_HEADER: HeaderName = HeaderName::from_static("x-kubernetes-pf-prioritylevel-uid");

/// A compiled FlowSchema.
pub(super) struct FlowSchema {
    /// The name of the FlowSchema.
    pub name: Str,
    /// The name of its priority level.
    pub level: Str,
    /// The headers to add to the responses of matching requests.
    pub labels: ClassificationHeaders,
    /// The metric series. They are created on first use, so an unused FlowSchema has none.
    pub metrics: OnceLock<Arc<SchemaMetrics>>,
    distinguisher: Str,
    rules: Vec<Rule>,
}

struct Rule {
    subjects: Vec<Subject>,
    resources: Vec<ResourceRule>,
    /// The non-resource rules, each with its verbs and its URLs.
    paths: Vec<(Names, Names)>,
}

enum Subject {
    User(Str),
    /// Every user whose name has this prefix.
    Users(Str),
    Group(Str),
}

struct ResourceRule {
    verbs: Names,
    groups: Names,
    resources: Names,
    namespaces: Names,
    cluster_scope: bool,
}

/// The values that a rule lists, where `*` matches anything.
struct Names(Vec<Str>);

/// Returns the stored objects of a kind, plus any mandatory one (`exempt`, `catch-all`) that is
/// missing from the store.
pub(super) fn stored_or_mandatory(kind: &str, collection: &Collection) -> Vec<Value> {
    let mut all: Vec<_> = collection
        .snapshot()
        .iter()
        .filter_map(|record| {
            let tree = Object::from(&**record).tree();
            tree.inspect_err(|error| {
                tracing::warn!(key = ?record.key, error = ?error.message, "cannot read a {kind}");
            })
            .ok()
        })
        .collect();
    for (_, name, spec) in mandatory_objects().filter(|(found, ..)| *found == kind) {
        if !all.iter().any(|stored| stored.name() == name) {
            all.push(value!({"metadata": {"name": name}, "spec": spec}));
        }
    }
    all
}

/// Compiles the FlowSchemas whose priority level exists, in order of matching precedence.
pub(super) fn compile(schemas: &[Value], levels: &[Value]) -> Vec<Arc<FlowSchema>> {
    let mut schemas: Vec<_> = schemas.iter().collect();
    schemas.sort_by_key(|schema| {
        (
            api::FlowSchema::of(schema)
                .spec()
                .matching_precedence()
                .get(),
            schema.name(),
        )
    });
    let uid = |object: &Value| {
        HeaderValue::from_str(object.uid()).unwrap_or(HeaderValue::from_static(""))
    };
    let compile = |schema: &Value| {
        let spec = api::FlowSchema::of(schema).spec();
        let level = levels
            .iter()
            .find(|level| spec.priority_level_configuration().name() == level.name())?;
        Some(Arc::new(FlowSchema {
            name: schema.name().into(),
            level: level.name().into(),
            labels: [(SCHEMA_HEADER, uid(schema)), (LEVEL_HEADER, uid(level))],
            metrics: OnceLock::new(),
            distinguisher: spec.distinguisher_method().r#type().get().into(),
            rules: spec.rules().iter().map(Rule::of).collect(),
        }))
    };
    schemas.into_iter().filter_map(compile).collect()
}

/// Returns the first FlowSchema that matches a request, or else `catch-all`.
pub(super) fn classify<'a>(
    schemas: &'a [Arc<FlowSchema>],
    user: &User,
    access: &Access<'_>,
) -> &'a Arc<FlowSchema> {
    let matching = schemas
        .iter()
        .find(|schema| schema.rules.iter().any(|rule| rule.matches(user, access)));
    matching
        .or_else(|| schemas.iter().find(|schema| schema.name == "catch-all"))
        .expect("catch-all is mandatory")
}

impl FlowSchema {
    /// Hashes the FlowSchema's name and the request's distinguisher, which together identify a
    /// flow.
    pub(super) fn flow_of(&self, user: &User, access: &Access<'_>) -> u64 {
        let distinction = match self.distinguisher.as_str() {
            "ByUser" => &user.name,
            "ByNamespace" => access.namespace,
            _ => "",
        };
        BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.name, distinction))
    }
}

impl Rule {
    fn of(rule: api::PolicyRulesWithSubjects<'_>) -> Self {
        let resources = rule.resource_rules().iter().map(|rule| ResourceRule {
            verbs: Names::of(rule.verbs()),
            groups: Names::of(rule.api_groups()),
            resources: Names::of(rule.resources()),
            namespaces: Names::of(rule.namespaces()),
            cluster_scope: rule.cluster_scope().get(),
        });
        let paths = rule
            .non_resource_rules()
            .iter()
            .map(|it| (Names::of(it.verbs()), Names::of(it.non_resource_urls())));
        Self {
            subjects: rule.subjects().iter().map(Subject::of).collect(),
            resources: resources.collect(),
            paths: paths.collect(),
        }
    }

    fn matches(&self, user: &User, access: &Access<'_>) -> bool {
        let covers = |pattern: &str| {
            let rest = access.path.strip_prefix(pattern.trim_end_matches('*'));
            pattern == access.path
                || rest.is_some_and(|rest| pattern.ends_with(['/', '*']) || rest.starts_with('/'))
        };
        self.subjects.iter().any(|subject| subject.includes(user))
            && match access.is_resource() {
                true => self.resources.iter().any(|rule| rule.matches(access)),
                false => self
                    .paths
                    .iter()
                    .any(|(verbs, paths)| verbs.include(access.verb) && paths.any(covers)),
            }
    }
}

impl Subject {
    fn of(subject: api::Subject<'_>) -> Self {
        let account = subject.service_account();
        let accounts = || format!("system:serviceaccount:{}:", account.namespace().get());
        match (
            subject.user().name().get(),
            subject.group().name().get(),
            account.name().get(),
        ) {
            ("*", ..) | (_, "*", _) => Self::Users(Str::default()),
            ("", "", "*") => Self::Users(accounts().into()),
            ("", "", name) => Self::User((accounts() + name).into()),
            ("", group, _) => Self::Group(group.into()),
            (user, ..) => Self::User(user.into()),
        }
    }

    fn includes(&self, user: &User) -> bool {
        match self {
            Self::User(name) => user.name == name,
            Self::Users(start) => user.name.starts_with(start.as_str()),
            Self::Group(group) => user.in_group(group),
        }
    }
}

impl ResourceRule {
    fn matches(&self, access: &Access<'_>) -> bool {
        let is_target = |path: &str| {
            path.split_once('/').unwrap_or((path, "")) == (access.resource, access.subresource)
        };
        self.verbs.include(access.verb)
            && self.groups.include(access.group)
            && self.resources.any(is_target)
            && if access.namespace.is_empty() {
                self.cluster_scope
            } else {
                self.namespaces.include(access.namespace)
            }
    }
}

impl Names {
    fn of(list: List<'_, Text<'_>>) -> Self {
        Self(list.strs().map(Str::from).collect())
    }

    fn any(&self, fits: impl Fn(&str) -> bool) -> bool {
        self.0.iter().any(|name| name == "*" || fits(name))
    }

    fn include(&self, wanted: &str) -> bool {
        self.any(|name| name == wanted)
    }
}
