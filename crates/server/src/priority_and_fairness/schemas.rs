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
    pub classification_headers: ClassificationHeaders,
    /// The metric series. They are created on first use, so an unused FlowSchema has none.
    pub metrics: OnceLock<Arc<SchemaMetrics>>,
    distinguisher: Str,
    rules: Vec<Rule>,
}

struct Rule {
    subjects: Vec<Subject>,
    resources: Vec<ResourceRule>,
    non_resources: Vec<NonResourceRule>,
}

enum Subject {
    User(Str),
    /// Every user whose name has this prefix.
    UserPrefix(Str),
    Group(Str),
}

struct ResourceRule {
    verbs: Names,
    groups: Names,
    resources: Names,
    namespaces: Names,
    cluster_scope: bool,
}

struct NonResourceRule {
    verbs: Names,
    urls: Names,
}

/// The values that a rule lists, where `*` matches anything.
struct Names(Vec<Str>);

/// Returns the stored objects of a kind, plus any mandatory one (`exempt`, `catch-all`) that is
/// missing from the store.
pub(super) fn stored_or_mandatory(kind: &str, collection: &Collection) -> Vec<Value> {
    let mut objects = Vec::new();
    for record in collection.snapshot().iter() {
        match Object::from(&**record).tree() {
            Ok(object) => objects.push(object),
            Err(error) => {
                tracing::warn!(key = ?record.key, error = ?error.message, "cannot read a {kind}");
            }
        }
    }
    for (mandatory_kind, name, spec) in mandatory_objects() {
        if mandatory_kind == kind && !objects.iter().any(|stored| stored.name() == name) {
            objects.push(value!({"metadata": {"name": name}, "spec": spec}));
        }
    }
    objects
}

/// Compiles the FlowSchemas whose priority level exists, in order of matching precedence.
pub(super) fn compile(schemas: &[Value], levels: &[Value]) -> Vec<Arc<FlowSchema>> {
    let mut schemas: Vec<_> = schemas.iter().collect();
    schemas.sort_by_key(|schema| {
        let spec = api::FlowSchema::of(schema).spec();
        (spec.matching_precedence().get(), schema.name())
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
            classification_headers: [(SCHEMA_HEADER, uid(schema)), (LEVEL_HEADER, uid(level))],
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
        let distinguisher = match self.distinguisher.as_str() {
            "ByUser" => &user.name,
            "ByNamespace" => access.namespace,
            _ => "",
        };
        BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.name, distinguisher))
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
        let non_resources = rule
            .non_resource_rules()
            .iter()
            .map(|rule| NonResourceRule {
                verbs: Names::of(rule.verbs()),
                urls: Names::of(rule.non_resource_urls()),
            });
        Self {
            subjects: rule.subjects().iter().map(Subject::of).collect(),
            resources: resources.collect(),
            non_resources: non_resources.collect(),
        }
    }

    fn matches(&self, user: &User, access: &Access<'_>) -> bool {
        if !self.subjects.iter().any(|subject| subject.includes(user)) {
            return false;
        }
        if access.is_resource() {
            self.resources.iter().any(|rule| rule.matches(access))
        } else {
            self.non_resources.iter().any(|rule| rule.matches(access))
        }
    }
}

impl NonResourceRule {
    fn matches(&self, access: &Access<'_>) -> bool {
        let covers = |pattern: &str| {
            let rest = access.path.strip_prefix(pattern.trim_end_matches('*'));
            pattern == access.path
                || rest.is_some_and(|rest| pattern.ends_with(['/', '*']) || rest.starts_with('/'))
        };
        self.verbs.include(access.verb) && self.urls.any(covers)
    }
}

impl Subject {
    fn of(subject: api::Subject<'_>) -> Self {
        let account = subject.service_account();
        let account_prefix = || format!("system:serviceaccount:{}:", account.namespace().get());
        let user = subject.user().name().get();
        let group = subject.group().name().get();
        if user == "*" || group == "*" {
            return Self::UserPrefix(Str::default());
        }
        if !user.is_empty() {
            return Self::User(user.into());
        }
        if !group.is_empty() {
            return Self::Group(group.into());
        }
        match account.name().get() {
            "*" => Self::UserPrefix(account_prefix().into()),
            name => Self::User((account_prefix() + name).into()),
        }
    }

    fn includes(&self, user: &User) -> bool {
        match self {
            Self::User(name) => user.name == name,
            Self::UserPrefix(prefix) => user.name.starts_with(prefix.as_str()),
            Self::Group(group) => user.in_group(group),
        }
    }
}

impl ResourceRule {
    fn matches(&self, access: &Access<'_>) -> bool {
        let is_target = |path: &str| {
            path.split_once('/').unwrap_or((path, "")) == (access.resource, access.subresource)
        };
        let is_in_scope = || match access.namespace {
            "" => self.cluster_scope,
            namespace => self.namespaces.include(namespace),
        };
        self.verbs.include(access.verb)
            && self.groups.include(access.group)
            && self.resources.any(is_target)
            && is_in_scope()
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
