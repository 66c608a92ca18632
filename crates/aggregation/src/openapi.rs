//! Fetches the OpenAPI documents of extension API servers, and merges their v2 documents into this
//! server's.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use http::header::ETAG;
use http::{Response, StatusCode};
use skeg_egress::Route;
use skeg_object::{Value, json, value};

use crate::requests::JSON;
use crate::{Aggregator, Api, Document};

const DEFINITIONS: &str = "#/definitions/";
const KINDS: &str = "x-kubernetes-group-version-kind";

impl Document {
    /// Extracts the part for the API at `root` from a response. Returns `None` unless the response
    /// is a 200 with a JSON body.
    fn from_response(response: &Response<Bytes>, root: &str) -> Option<Self> {
        if response.status() != StatusCode::OK {
            return None;
        }
        let whole = json::parse(response.body())
            .inspect_err(|error| tracing::warn!(%error, "cannot parse the OpenAPI v2 of {root}"))
            .ok()?;
        let json = Bytes::from(json::to_vec(&filter_by_prefix(&whole, root)));
        let mut hasher = DefaultHasher::new();
        json.hash(&mut hasher);
        Some(Self {
            fingerprint: hasher.finish(),
            json,
            tag: response.headers().get(ETAG).cloned(),
        })
    }
}

impl Aggregator {
    /// Refreshes an API's cached v2 document and the URL of its v3 document. If a request fails, or
    /// its response cannot be parsed, the cached value is kept.
    pub(crate) async fn fetch_openapi(&self, api: &Api, route: &Route) {
        let root = api.root();
        let known = api.findings().openapi_v2;
        let answer = self
            .get_as_aggregator(
                route,
                "/openapi/v2",
                JSON,
                known.as_ref().and_then(|known| known.tag.as_ref()),
            )
            .await;
        if let Ok(response) = answer
            && let Some(document) = Document::from_response(&response, &root)
        {
            api.discovered.lock().openapi_v2 = Some(document);
        }
        if let Some(index) = self.document(route, "/openapi/v3", JSON).await {
            let url = index["paths"][&root[1..]]["serverRelativeURL"].text();
            let path = format!("/openapi/v3{root}");
            api.discovered.lock().openapi_v3 =
                (url.split('?').next() == Some(&path)).then(|| url.to_owned());
        }
    }
}

/// Extracts the paths below `root` from a v2 document, with the definitions that they need.
///
/// A dangling `$ref` is removed, which leaves a schema that allows any value. With it, kubectl
/// would reject the whole merged document.
fn filter_by_prefix(whole: &Value, root: &str) -> Value {
    let mut part = value!({"paths": {}, "definitions": {}});
    let mut needed = BTreeSet::new();
    for (path, item) in whole["paths"].entries() {
        if path
            .strip_prefix(root)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            let mut item = item.clone();
            inline_parameters(&mut item, &whole["parameters"]);
            references(&item, &mut needed);
            part.entry("paths").set(path, item);
        }
    }
    while let Some(reference) = needed.pop_first() {
        let name = reference.strip_prefix(DEFINITIONS).unwrap_or_default();
        if let Some(definition) = whole["definitions"]
            .get(name)
            .filter(|_| part["definitions"].get(name).is_none())
        {
            references(definition, &mut needed);
            part.entry("definitions").set(name, definition);
        }
    }
    let defined: BTreeSet<_> = part["definitions"]
        .entries()
        .map(|(name, _)| format!("{DEFINITIONS}{name}"))
        .collect();
    rewrite_references(&mut part, &|reference| {
        defined.contains(reference).then(|| reference.to_owned())
    });
    part
}

/// Replaces references to shared parameters, in a path item and in its operations, with their
/// content. The merged document has no section for shared parameters.
fn inline_parameters(item: &mut Value, shared: &Value) {
    for (key, field) in item
        .as_map_mut()
        .into_iter()
        .flat_map(|fields| fields.iter_mut())
    {
        let parameters = if key == "parameters" {
            Some(&mut *field)
        } else {
            field.get_mut("parameters")
        };
        for parameter in parameters
            .and_then(Value::as_list_mut)
            .into_iter()
            .flatten()
        {
            if let Some(found) = parameter["$ref"]
                .text()
                .strip_prefix("#/parameters/")
                .and_then(|name| shared.get(name))
            {
                *parameter = found.clone();
            }
        }
        // Any remaining reference is dangling. Drop the whole parameter, as one without a name is
        // invalid.
        let parameters = if key == "parameters" {
            Some(field)
        } else {
            field.get_mut("parameters")
        };
        if let Some(parameters) = parameters.and_then(Value::as_list_mut) {
            parameters.retain(|parameter| parameter.get("$ref").is_none());
        }
    }
}

/// Collects every `$ref` in a tree.
fn references(tree: &Value, found: &mut BTreeSet<String>) {
    found.extend(tree["$ref"].as_str().map(str::to_owned));
    for inner in tree.entries().map(|(_, field)| field).chain(tree.items()) {
        references(inner, found);
    }
}

/// Replaces each `$ref` with what `target` returns for it, or removes it for `None`.
fn rewrite_references(tree: &mut Value, target: &impl Fn(&str) -> Option<String>) {
    match tree["$ref"].as_str().map(target) {
        Some(Some(reference)) => tree.set("$ref", reference),
        Some(None) => drop(tree.remove("$ref")),
        None => {}
    }
    match tree {
        Value::Map(fields) => {
            for (_, field) in fields.iter_mut() {
                rewrite_references(field, target);
            }
        }
        Value::List(items) => {
            for item in items {
                rewrite_references(item, target);
            }
        }
        _ => {}
    }
}

/// Whether two definitions are equal, apart from their descriptions and the kinds that they claim
/// to describe.
fn same_shape(one: &Value, other: &Value) -> bool {
    fn meaning(value: &Value) -> Vec<(&str, &Value)> {
        let is_prose = |(key, field): &(&str, &Value)| {
            *key == KINDS || (*key == "description" && field.as_str().is_some())
        };
        value.entries().filter(|entry| !is_prose(entry)).collect()
    }
    if one.as_map().is_none() || other.as_map().is_none() {
        return one == other;
    }
    let [one, other] = [one, other].map(meaning);
    one.len() == other.len()
        && one
            .iter()
            .zip(&other)
            .all(|(one, other)| one.0 == other.0 && same_shape(one.1, other.1))
}

/// Chooses new names for the definitions in `theirs` that clash with one in `own`.
///
/// A definition clashes if `own` has another shape under its name. One with the same name and shape
/// clashes too if it refers to a renamed definition, so the search repeats until it finds no more.
fn new_names(own: &Value, theirs: &Value) -> BTreeMap<String, String> {
    let mut renamed = BTreeMap::new();
    loop {
        let known = renamed.len();
        for (name, definition) in theirs.entries() {
            let Some(rival) = own.get(name).filter(|_| !renamed.contains_key(name)) else {
                continue;
            };
            let mut referred = BTreeSet::new();
            references(definition, &mut referred);
            let refers_to_renamed = referred
                .iter()
                .any(|it| renamed.contains_key(it.trim_start_matches(DEFINITIONS)));
            if refers_to_renamed || !same_shape(rival, definition) {
                let mut candidates = (2..).map(|number| format!("{name}_v{number}"));
                let free = candidates
                    .find(|candidate| own.get(candidate).or(theirs.get(candidate)).is_none());
                renamed.extend(free.map(|free| (name.to_owned(), free)));
            }
        }
        if renamed.len() == known {
            return renamed;
        }
    }
}

/// Renames the definitions of `part` that clash with those in `own`, and updates the references.
fn rename_clashes(part: &mut Value, own: &Value) {
    let renamed = new_names(own, &part["definitions"]);
    for (name, new_name) in &renamed {
        let mut definition = part.entry("definitions").remove(name).unwrap_or_default();
        // Clients reject a document in which two definitions claim the same kind.
        if let Some(kinds) = definition.get_mut(KINDS).and_then(Value::as_list_mut) {
            kinds.retain(|kind| !own[name.as_str()][KINDS].items().contains(kind));
        }
        part.entry("definitions").set(new_name, definition);
    }
    rewrite_references(part, &|reference| {
        let name = reference.trim_start_matches(DEFINITIONS);
        Some(format!(
            "{DEFINITIONS}{}",
            renamed.get(name).map_or(name, String::as_str)
        ))
    });
}

/// Merges the v2 documents of aggregated APIs into `document`, adding the paths and definitions
/// that it lacks. A different definition under an existing name is renamed to `NAME_v2` or the
/// like.
pub fn merge_v2(document: &mut Value, others: &[Document]) {
    for mut part in others
        .iter()
        .filter_map(|other| json::parse_trusted(&other.json).ok())
    {
        rename_clashes(&mut part, &document["definitions"]);
        for section in ["paths", "definitions"] {
            let own = document.entry(section);
            for (name, entry) in part[section].entries() {
                if own.get(name).is_none() {
                    own.set(name, entry);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unparsable_response_gives_no_document_to_replace_the_cached_one() {
        let read = |body: &'static str| {
            Document::from_response(&Response::new(body.into()), "/apis/zoo/v1")
        };
        assert!(read(r#"{"paths": {}}"#).is_some());
        assert!(read("<html>").is_none());
    }

    #[test]
    fn a_part_has_its_own_paths_and_all_that_they_refer_to() {
        let mut whole = value!({
            "paths": {
                "/apis/zoo/v1/cats": {
                    "parameters": [{"$ref": "#/parameters/p"}],
                    "get": {"schema": {"$ref": "#/definitions/Cat"}},
                },
                "/apis/zoo/v10/dogs": {"get": {"schema": {"$ref": "#/definitions/Dog"}}},
            },
            "parameters": {"p": {"name": "pretty"}},
            "definitions": {
                "Cat": {"items": {"$ref": "#/definitions/Paw"}},
                "Paw": {"of": {"$ref": "#/definitions/Cat"}},
                "Dog": {},
            },
        });
        let part = filter_by_prefix(&whole, "/apis/zoo/v1");
        let names = |section: &str| {
            part[section]
                .entries()
                .map(|(name, _)| name)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (names("paths"), names("definitions")),
            (vec!["/apis/zoo/v1/cats"], vec!["Cat", "Paw"])
        );
        assert_eq!(
            part["paths"]["/apis/zoo/v1/cats"]["parameters"],
            value!([{"name": "pretty"}])
        );
        whole.entry("definitions").remove("Paw");
        assert_eq!(
            filter_by_prefix(&whole, "/apis/zoo/v1")["definitions"],
            value!({"Cat": {"items": {}}})
        );
    }

    #[test]
    fn a_definition_whose_name_is_taken_is_renamed_with_those_that_refer_to_it() {
        let cat = value!({"items": {"$ref": "#/definitions/Paw"}});
        let mut document = value!({
            "definitions": {"Cat": (&cat), "Paw": {"type": "string"}, "Tail": {"description": "a"}},
        });
        let part = value!({
            "paths": {"/cats": {"$ref": "#/definitions/Cat"}},
            "definitions": {
                "Cat": (&cat),
                "Paw": {"type": "integer"},
                "Tail": {"description": "b"},
            },
        });
        merge_v2(
            &mut document,
            &[Document {
                fingerprint: 0,
                json: json::to_vec(&part).into(),
                tag: None,
            }],
        );
        let definitions = &document["definitions"];
        let names: Vec<_> = definitions.entries().map(|(name, _)| name).collect();
        assert_eq!(names, ["Cat", "Cat_v2", "Paw", "Paw_v2", "Tail"]);
        assert_eq!(definitions["Cat"], cat);
        assert_eq!(
            definitions["Cat_v2"]["items"]["$ref"],
            "#/definitions/Paw_v2"
        );
        assert_eq!(document["paths"]["/cats"]["$ref"], "#/definitions/Cat_v2");
    }
}
