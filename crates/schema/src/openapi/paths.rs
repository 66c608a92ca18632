//! Publishes a resource's URL paths and their operations in an OpenAPI document.

use skeg_object::{Map, Value, split_api_version, value};

use super::definitions::{field_rows, scalar};
use super::{Dialect, Document, KIND_EXTENSION, ResourceDefinition, Served, group_version_kind};
use crate::builtin::Subresource;

const MEDIA_TYPES: [&str; 3] = [
    "application/json",
    "application/yaml",
    "application/vnd.kubernetes.protobuf",
];

/// Custom kinds support all but the last of these, and likewise of [`MEDIA_TYPES`].
const PATCH_TYPES: [&str; 4] = [
    "application/apply-patch+yaml",
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];

/// One path, and what its operations have in common.
#[derive(Clone)]
struct Route<'a> {
    resource: &'a Served<'a>,
    path: String,
    /// The end of an operation's identifier, such as `NamespacedPodStatus`.
    noun: String,
    kind: Value,
    object: Value,
}

#[derive(Default)]
struct Operation<'a> {
    method: &'a str,
    action: &'a str,
    /// The words before and after the group and version in its `operationId`.
    name: (&'a str, &'a str),
    /// The structs whose fields are its query parameters.
    options: &'a [&'a str],
    body: Option<Value>,
    /// The schema of the response, or `None` for a stream of bytes.
    response: Option<Value>,
    /// Its success codes other than 200, each with its description.
    codes: &'a [(&'a str, &'a str)],
}

const CUSTOM_VERBS: &[&str] = &[
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "update",
];

const CREATED: (&str, &str) = ("201", "Created");
const ACCEPTED: (&str, &str) = ("202", "Accepted");
const LIST_OPTIONS: &str = "meta.v1.ListOptions";
const DELETE_OPTIONS: &str = "meta.v1.DeleteOptions";

fn capitalized(word: &str) -> String {
    let mut characters = word.chars();
    match characters.next() {
        Some(first) => format!("{}{}", first.to_ascii_uppercase(), characters.as_str()),
        None => String::new(),
    }
}

/// The words that name a group version in identifiers and tags.
fn words(api_version: &str) -> (Vec<&str>, String) {
    let (group, version) = split_api_version(api_version);
    let group = if group.is_empty() {
        "core"
    } else {
        group.trim_end_matches(".k8s.io")
    };
    (group.split(['.', '-']).collect(), version.replace('-', ""))
}

impl Route<'_> {
    fn with(&self, path: String, noun: String) -> Self {
        Self {
            path,
            noun,
            ..self.clone()
        }
    }
}

impl Document {
    fn kind(&mut self, api_version: &str, kind: &str) -> Option<Value> {
        self.scheme
            .by_kind(api_version, kind)
            .map(|schema| self.builtin(schema.name))
    }

    pub(super) fn add_resource(&mut self, resource: &Served<'_>) {
        let Served {
            api_version,
            plural,
            kind,
            ..
        } = resource;
        let (object, list, verbs, subresources) = match &resource.definition {
            ResourceDefinition::Builtin(builtin) => {
                let list = builtin
                    .verbs
                    .contains(&"list")
                    .then(|| self.kind(api_version, &resource.list_kind))
                    .flatten();
                (
                    self.builtin(builtin.schema().name),
                    list,
                    builtin.verbs.as_slice(),
                    &builtin.subresources,
                )
            }
            ResourceDefinition::Custom(version, subresources) => {
                let (object, list) = self.custom(resource, *version);
                (object, Some(list), CUSTOM_VERBS, subresources)
            }
        };
        let prefix = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let root = format!("/{prefix}/{api_version}");
        let (scope, prefix) = if resource.namespaced {
            ("/namespaces/{namespace}", "Namespaced")
        } else {
            ("", "")
        };
        let path = format!("{root}{scope}/{plural}");
        let noun = format!("{prefix}{kind}");
        let collection = Route {
            resource,
            path,
            noun,
            kind: group_version_kind(api_version, kind),
            object,
        };
        let item = collection.with(
            format!("{}/{{name}}", collection.path),
            collection.noun.clone(),
        );
        let everywhere = resource.namespaced.then(|| {
            collection.with(
                format!("{root}/{plural}"),
                format!("{kind}ForAllNamespaces"),
            )
        });

        for &verb in verbs {
            match verb {
                "list" => {
                    for route in everywhere.iter().chain([&collection]) {
                        self.add_list(route, list.clone());
                    }
                }
                "watch" => {
                    self.add_watch(&root, &item, "watch", item.noun.clone());
                    self.add_watch(
                        &root,
                        &collection,
                        "watchlist",
                        format!("{}List", collection.noun),
                    );
                    if let Some(route) = &everywhere {
                        self.add_watch(
                            &root,
                            route,
                            "watchlist",
                            format!("{kind}ListForAllNamespaces"),
                        );
                    }
                }
                "create" | "deletecollection" => self.add_verb(&collection, verb),
                _ => self.add_verb(&item, verb),
            }
        }
        for subresource in subresources.iter() {
            self.add_subresource(&item, subresource);
        }
        if let ResourceDefinition::Builtin(_) = resource.definition {
            self.add_discovery(&collection.with(format!("{root}/"), "APIResources".into()));
        }
    }

    fn add_list(&mut self, route: &Route<'_>, response: Option<Value>) {
        let operation = Operation {
            method: "get",
            action: "list",
            name: ("list", ""),
            options: &[LIST_OPTIONS],
            response,
            ..Operation::default()
        };
        self.add(route, operation);
    }

    fn add_discovery(&mut self, route: &Route<'_>) {
        let operation = Operation {
            method: "get",
            name: ("get", ""),
            response: Some(self.builtin("meta.v1.APIResourceList")),
            ..Operation::default()
        };
        self.add(route, operation);
    }

    fn add_watch(&mut self, root: &str, route: &Route<'_>, action: &str, noun: String) {
        let route = route.with(format!("{root}/watch{}", &route.path[root.len()..]), noun);
        let options = &[LIST_OPTIONS][..];
        let response = Some(self.builtin("meta.v1.WatchEvent"));
        self.add(
            &route,
            Operation {
                method: "get",
                action,
                name: ("watch", ""),
                options,
                response,
                ..Operation::default()
            },
        );
    }

    fn add_subresource(&mut self, item: &Route<'_>, subresource: &Subresource) {
        let Subresource {
            name,
            api_version,
            kind,
            verbs,
            ..
        } = subresource;
        let mut route = item.with(
            format!("{}/{name}", item.path),
            format!("{}{}", item.noun, capitalized(name)),
        );
        let schema = self.scheme.by_kind(api_version, kind);
        if let Some(options) = schema.filter(|_| kind.ends_with("Options")) {
            route.kind = group_version_kind(api_version, kind);
            return self.add_connect(&route, verbs, options.name);
        }
        if *name == "log" {
            let options = &["core.v1.PodLogOptions"][..];
            return self.add(
                &route,
                Operation {
                    method: "get",
                    action: "get",
                    name: ("read", ""),
                    options,
                    ..Operation::default()
                },
            );
        }
        if let Some(schema) = schema {
            route.object = self.builtin(schema.name);
            if let ResourceDefinition::Builtin(_) = item.resource.definition {
                route.kind = group_version_kind(api_version, kind);
            }
        }
        for verb in verbs.iter() {
            self.add_verb(&route, verb);
        }
    }

    fn add_connect(&mut self, route: &Route<'_>, verbs: &[&str], options: &str) {
        let is_proxy = verbs.contains(&"delete");
        let methods = ["get", "post", "put", "patch", "delete", "head", "options"];
        let below = is_proxy.then(|| {
            route.with(
                format!("{}/{{path}}", route.path),
                format!("{}WithPath", route.noun),
            )
        });
        let methods = if is_proxy {
            &methods[..]
        } else {
            &methods[..2]
        };
        for route in below.iter().chain([route]) {
            for &method in methods {
                let name = ("connect", &*capitalized(method));
                self.add(
                    route,
                    Operation {
                        method,
                        action: "connect",
                        name,
                        options: &[options],
                        ..Operation::default()
                    },
                );
            }
        }
    }

    fn add_verb(&mut self, route: &Route<'_>, verb: &str) {
        let object = || Some(route.object.clone());
        let returns_deleted = match route.resource.definition {
            ResourceDefinition::Builtin(builtin) => builtin.returns_deleted,
            ResourceDefinition::Custom(..) => false,
        };
        let (method, name, options, codes): (_, _, &[_], &[_]) = match verb {
            "create" => (
                "post",
                ("create", ""),
                &["meta.v1.CreateOptions"],
                &[CREATED, ACCEPTED],
            ),
            "update" => (
                "put",
                ("replace", ""),
                &["meta.v1.UpdateOptions"],
                &[CREATED],
            ),
            "patch" => (
                "patch",
                ("patch", ""),
                &["meta.v1.PatchOptions"],
                &[CREATED],
            ),
            "delete" => ("delete", ("delete", ""), &[DELETE_OPTIONS], &[ACCEPTED]),
            "deletecollection" => (
                "delete",
                ("delete", "Collection"),
                &[DELETE_OPTIONS, LIST_OPTIONS],
                &[],
            ),
            _ => ("get", ("read", ""), &[], &[]),
        };
        let body = match method {
            "get" => None,
            "patch" => Some(self.builtin("Patch")),
            "delete" => Some(self.builtin(DELETE_OPTIONS)),
            _ => object(),
        };
        let returns_status = method == "delete" && !(verb == "delete" && returns_deleted);
        let response = if returns_status {
            Some(self.builtin("meta.v1.Status"))
        } else {
            object()
        };
        let action = if method == "delete" { verb } else { method };
        self.add(
            route,
            Operation {
                method,
                action,
                name,
                options,
                body,
                response,
                codes,
            },
        );
    }

    fn add(&mut self, route: &Route<'_>, operation: Operation<'_>) {
        let Operation {
            method,
            action,
            name: (verb, infix),
            ..
        } = operation;
        let (group, version) = words(&route.resource.api_version);
        let rest = |words: &[&str]| {
            words
                .iter()
                .map(|word| capitalized(word))
                .collect::<String>()
        };
        let group_name = rest(&group);
        let version_name = capitalized(&version);
        let id = format!("{verb}{group_name}{version_name}{infix}{}", route.noun);
        let tag = format!("{}{}_{version}", group[0], rest(&group[1..]));
        let mut entry = value!({"operationId": id, "tags": [tag]});
        if !action.is_empty() {
            entry.set("x-kubernetes-action", action);
            entry.set(KIND_EXTENSION, &route.kind);
        }
        let mut parameters = self.query(&operation);
        self.add_content(
            &mut entry,
            &mut parameters,
            operation,
            matches!(route.resource.definition, ResourceDefinition::Custom(..)),
        );
        if !parameters.is_empty() {
            entry.set("parameters", parameters);
        }

        let variables = route
            .path
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let shared = variables.map(|name| self.parameter(name, "path", "string"));
        let shared: Value = shared
            .chain([self.parameter("pretty", "query", "string")])
            .collect();
        self.paths
            .entry(route.path.clone())
            .or_insert_with(|| value!({"parameters": shared}))
            .set(method, entry);
    }

    fn query(&self, operation: &Operation<'_>) -> Vec<Value> {
        let rows = operation
            .options
            .iter()
            .flat_map(|name| field_rows(self.scheme, self.scheme.block(name)));
        let typed = rows.filter_map(|row| {
            let schema = scalar(
                row.word(2)
                    .trim_start_matches('*')
                    .trim_start_matches("list:"),
            )?;
            let only_for_watches = operation.method == "delete"
                && matches!(row.word(1), "watch" | "allowWatchBookmarks");
            (!only_for_watches && !matches!(row.word(1), "kind" | "apiVersion"))
                .then(|| (row.word(1), schema))
        });
        typed
            .collect::<Map>()
            .iter()
            .map(|(name, schema)| self.parameter(name, "query", schema["type"].text()))
            .collect()
    }

    fn parameter(&self, name: &str, location: &str, ty: &str) -> Value {
        let mut parameter = value!({"name": name, "in": location});
        if location == "path" {
            parameter.set("required", true);
        }
        match self.dialect {
            Dialect::V2 => parameter.set("type", ty),
            Dialect::V3 => parameter.set("schema", value!({"type": ty})),
        }
        parameter
    }

    /// Adds the request's body and the responses.
    fn add_content(
        &self,
        entry: &mut Value,
        parameters: &mut Vec<Value>,
        operation: Operation<'_>,
        custom: bool,
    ) {
        let offered = |types: &'static [&'static str]| &types[..types.len() - usize::from(custom)];
        let consumes = if operation.action == "patch" {
            offered(&PATCH_TYPES)
        } else {
            &["*/*"]
        };
        let produces = if operation.response.is_some() {
            offered(&MEDIA_TYPES)
        } else {
            &["*/*"]
        };
        let holder = |types: &[&str], schema: &Value| match self.dialect {
            Dialect::V2 => value!({"schema": schema}),
            Dialect::V3 => {
                let content: Map = types
                    .iter()
                    .map(|ty| (*ty, value!({"schema": schema})))
                    .collect();
                value!({"content": content})
            }
        };
        if let Some(schema) = &operation.body {
            let mut body = holder(consumes, schema);
            if operation.method != "delete" {
                body.set("required", true);
            }
            if self.dialect == Dialect::V2 {
                body.make_map().extend([("name", "body"), ("in", "body")]);
                parameters.push(body);
            } else {
                entry.set("requestBody", body);
            }
        }
        if self.dialect == Dialect::V2 {
            entry.set("consumes", consumes.to_vec());
            entry.set("produces", produces.to_vec());
        }
        let response = operation
            .response
            .unwrap_or_else(|| value!({"type": "string"}));
        let responses = entry.entry("responses");
        responses.set("401", value!({"description": "Unauthorized"}));
        for (code, meaning) in [("200", "OK")].iter().chain(operation.codes) {
            responses.set(code, holder(produces, &response));
            responses.entry(code).set("description", *meaning);
        }
    }
}
