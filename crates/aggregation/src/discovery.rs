//! Fetches the list of resources from an extension API server, for this server's discovery
//! documents.

use skeg_egress::Route;
use skeg_object::{Value, value};

use crate::requests::JSON;
use crate::{Aggregator, Api};

const API_VERSION: &str = "apidiscovery.k8s.io/v2";
const LIST_KIND: &str = "APIGroupDiscoveryList";
pub(crate) const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

impl Aggregator {
    /// Fetches an API's resources in the form of aggregated discovery. If the server does not
    /// support that, its legacy APIResourceList is converted.
    pub(crate) async fn discover(&self, api: &Api, route: &Route) -> Option<Value> {
        let aggregated = self.document(route, "/apis", AGGREGATED).await;
        let resources = match aggregated {
            Some(list) if list.kind() == LIST_KIND => resources_of(&list, api)?.clone(),
            _ => {
                let list = self.document(route, &api.root(), JSON).await?;
                from_resource_list(&list, &api.group, &api.version)
            }
        };
        well_formed(resources)
    }
}

/// Finds an API's resources in an APIGroupDiscoveryList.
fn resources_of<'a>(list: &'a Value, api: &Api) -> Option<&'a Value> {
    let groups = list["items"].items();
    let group = groups.iter().find(|group| group.name() == api.group)?;
    let versions = group["versions"].items();
    let version = versions
        .iter()
        .find(|entry| entry["version"].text() == api.version)?;
    Some(&version["resources"])
}

/// Checks the resources against the schema of aggregated discovery. One field of the wrong type
/// would break the document that lists every group.
pub(crate) fn well_formed(resources: Value) -> Option<Value> {
    let mut list = value!({"items": [{"versions": [{"resources": (&resources)}]}]});
    skeg_schema::builtin::by_kind(API_VERSION, LIST_KIND)?
        .conform(&mut list)
        .ok()?;
    Some(list["items"][0]["versions"][0]["resources"].clone())
}

/// Converts a legacy APIResourceList to the resources of aggregated discovery.
fn from_resource_list(list: &Value, group: &str, version: &str) -> Value {
    let kind_of = |entry: &Value| {
        let or = |field: &str, usual| {
            Some(entry[field].text())
                .filter(|text| !text.is_empty())
                .unwrap_or(usual)
        };
        value!({
            "group": (or("group", group)),
            "version": (or("version", version)),
            "kind": (&entry["kind"]),
        })
    };
    let mut resources = Vec::<Value>::new();
    for entry in list["resources"].items() {
        let name = entry["name"].text();
        let (name, subresource) = name.split_once('/').unwrap_or((name, ""));
        // A subresource may be listed before its resource, or without it, as in the custom metrics
        // APIs.
        let position = resources
            .iter()
            .position(|earlier| earlier["resource"] == name);
        let index = position.unwrap_or(resources.len());
        if position.is_none() {
            let is_namespaced = entry["namespaced"].as_bool() == Some(true);
            let scope = if is_namespaced {
                "Namespaced"
            } else {
                "Cluster"
            };
            resources.push(
                value!({"resource": name, "scope": scope, "responseKind": {}, "subresources": []}),
            );
        }
        let resource = &mut resources[index];
        if subresource.is_empty() {
            resource
                .make_map()
                .extend(["verbs", "shortNames", "categories"].map(|field| (field, &entry[field])));
            resource.set("singularResource", &entry["singularName"]);
            resource.set("responseKind", kind_of(entry));
        } else if let Some(all) = resource.entry("subresources").as_list_mut() {
            all.push(value!({
                "subresource": subresource,
                "responseKind": (kind_of(entry)),
                "verbs": (&entry["verbs"]),
            }));
        }
    }
    resources.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subresources_are_filed_under_their_resource_whatever_the_order() {
        let list = value!({"resources": [
            {
                "name": "cats/scale",
                "namespaced": true,
                "group": "autoscaling",
                "kind": "Scale",
                "verbs": ["get"],
            },
            {
                "name": "cats",
                "singularName": "cat",
                "namespaced": true,
                "kind": "Cat",
                "verbs": ["list"],
            },
            {"name": "nodes/load", "kind": "Load"},
        ]});
        let resources = well_formed(from_resource_list(&list, "zoo.test", "v1")).unwrap();
        let [cats, nodes] = resources.items() else {
            panic!("{resources}")
        };
        assert_eq!(
            cats["responseKind"],
            value!({"group": "zoo.test", "version": "v1", "kind": "Cat"})
        );
        assert_eq!(
            [&cats["scope"], &cats["singularResource"], &cats["verbs"][0]].map(Value::text),
            ["Namespaced", "cat", "list"]
        );
        assert_eq!(
            cats["subresources"][0]["responseKind"]["group"],
            "autoscaling"
        );
        assert_eq!(
            [&nodes["scope"], &nodes["subresources"][0]["subresource"]].map(Value::text),
            ["Cluster", "load"]
        );
    }

    #[test]
    fn resources_of_the_wrong_shape_are_not_taken() {
        assert_eq!(
            well_formed(value!([{"resource": "cats", "verbs": "list"}])),
            None
        );
    }
}
