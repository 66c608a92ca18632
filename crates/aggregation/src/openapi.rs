//! A server's OpenAPI documents.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use http::header::ETAG;
use http::{HeaderValue, StatusCode};
use skeg_egress::Route;
use skeg_object::{Value, json, value};

use crate::requests::JSON;
use crate::{Aggregator, Api};

/// The paths of one API in version 2, and the definitions that they need.
#[derive(Clone)]
pub struct Document {
    /// Changes whenever the content does.
    pub fingerprint: u64,
    json: Bytes,
    tag: Option<HeaderValue>,
}

impl Aggregator {
    /// What cannot be had stays as it was.
    pub(crate) async fn fetch_openapi(&self, api: &Api, route: &Route) {
        let (root, known) = (api.root(), api.findings().openapi_v2);
        let answer =
            self.inquire(route, "/openapi/v2", JSON, known.as_ref().and_then(|known| known.tag.as_ref())).await;
        if let Some(answer) = answer.ok().filter(|answer| answer.status() == StatusCode::OK) {
            let tag = answer.headers().get(ETAG).cloned();
            let part = json::parse(answer.body()).ok().and_then(|whole| part_under(&whole, &root));
            api.findings.lock().openapi_v2 = part.map(|part| {
                let (json, mut hasher) = (Bytes::from(json::to_vec(&part)), DefaultHasher::new());
                json.hash(&mut hasher);
                Document { fingerprint: hasher.finish(), json, tag }
            });
        }
        if let Some(index) = self.document(route, "/openapi/v3", JSON).await {
            let (url, path) = (index["paths"][&root[1..]]["serverRelativeURL"].text(), format!("/openapi/v3{root}"));
            api.findings.lock().openapi_v3 = (url.split('?').next() == Some(&path)).then(|| url.to_owned());
        }
    }
}

/// `None` if a reference leads nowhere, for which kubectl would refuse the whole merged document.
fn part_under(whole: &Value, root: &str) -> Option<Value> {
    let mut part = value!({"paths": {}, "definitions": {}});
    let mut needed = BTreeSet::new();
    for (path, item) in whole["paths"].entries() {
        if path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) {
            let mut item = item.clone();
            inline_parameters(&mut item, &whole["parameters"]);
            references(&item, &mut needed);
            part.entry("paths").set(path, item);
        }
    }
    while let Some(reference) = needed.pop_first() {
        let name = reference.strip_prefix("#/definitions/")?;
        if part["definitions"].get(name).is_none() {
            let definition = whole["definitions"].get(name)?;
            references(definition, &mut needed);
            part.entry("definitions").set(name, definition);
        }
    }
    Some(part)
}

/// Those of a path and of its operations. The merged document has no section of shared ones.
fn inline_parameters(item: &mut Value, shared: &Value) {
    for (key, field) in item.as_map_mut().into_iter().flat_map(|fields| fields.iter_mut()) {
        let parameters = if key == "parameters" { Some(field) } else { field.get_mut("parameters") };
        for parameter in parameters.and_then(Value::as_list_mut).into_iter().flatten() {
            if let Some(found) =
                parameter["$ref"].text().strip_prefix("#/parameters/").and_then(|name| shared.get(name))
            {
                *parameter = found.clone();
            }
        }
    }
}

fn references(tree: &Value, found: &mut BTreeSet<String>) {
    found.extend(tree["$ref"].as_str().map(str::to_owned));
    tree.entries().map(|(_, field)| field).chain(tree.items()).for_each(|inner| references(inner, found));
}

/// Adds the paths and definitions that `document` lacks.
pub fn merge_v2(document: &mut Value, others: &[Document]) {
    for part in others.iter().filter_map(|other| json::parse_trusted(&other.json).ok()) {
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
    fn a_part_has_its_own_paths_and_all_that_they_refer_to() {
        let mut whole = value!({
            "paths": {
                "/apis/zoo/v1/cats": {"parameters": [{"$ref": "#/parameters/p"}], "get": {"schema": {"$ref": "#/definitions/Cat"}}},
                "/apis/zoo/v10/dogs": {"get": {"schema": {"$ref": "#/definitions/Dog"}}},
            },
            "parameters": {"p": {"name": "pretty"}},
            "definitions": {"Cat": {"items": {"$ref": "#/definitions/Paw"}}, "Paw": {"of": {"$ref": "#/definitions/Cat"}}, "Dog": {}},
        });
        let part = part_under(&whole, "/apis/zoo/v1").unwrap();
        let names = |section: &str| part[section].entries().map(|(name, _)| name).collect::<Vec<_>>();
        assert_eq!((names("paths"), names("definitions")), (vec!["/apis/zoo/v1/cats"], vec!["Cat", "Paw"]));
        assert_eq!(part["paths"]["/apis/zoo/v1/cats"]["parameters"], value!([{"name": "pretty"}]));
        whole.entry("definitions").remove("Paw");
        assert_eq!(part_under(&whole, "/apis/zoo/v1"), None);
    }
}
