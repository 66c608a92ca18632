//! Resolves a request's method and path to its verb, resource, namespace and name, like upstream's
//! `RequestInfoFactory`. The result is used for flow control, audit, authorization and dispatch.

use http::Method;
use skeg_object::selector::FieldSelector;
use skeg_object::{Access, Str, names};

use crate::query::Query;

/// What a resource request asks for.
pub(crate) struct RequestInfo<'a> {
    access: Access<'a>,
    /// The name in a `metadata.name` field selector. A list or watch with such a selector is
    /// authorized as a request for that name.
    selected_name: Option<Str>,
    /// Whether the path continues after the subresource, or has an empty segment. Only `proxy`
    /// allows that.
    pub has_extra_segments: bool,
}

impl<'a> RequestInfo<'a> {
    /// Parses a request. Returns `None` for a non-resource path.
    pub(crate) fn of(method: &Method, path: &'a str, query: &'a Query<'_>) -> Option<Self> {
        let segments: Vec<_> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] if !group.is_empty() => (group, version, rest),
            _ => return None,
        };
        // The `/watch/` prefix is the deprecated form of `?watch=true`.
        let (has_watch_prefix, rest) = match rest {
            ["watch", rest @ ..] if method == Method::GET => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match *rest {
            // These paths name a Namespace or its subresource, not a resource inside that
            // namespace.
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => (name, rest),
            ["namespaces", namespace, ref rest @ ..] => (namespace, rest),
            _ => ("", rest),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default();
        let resource = *rest.first()?;
        let name = segment(1);
        let subresource = segment(2);
        let verb = match *method {
            Method::GET
                if has_watch_prefix || (name.is_empty() && query.flag("watch") == Some(true)) =>
            {
                "watch"
            }
            Method::GET if name.is_empty() => "list",
            Method::GET => "get",
            Method::HEAD if subresource == "proxy" => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if name.is_empty() => "deletecollection",
            Method::DELETE => "delete",
            _ => "",
        };
        let selected_name = if name.is_empty() && matches!(verb, "list" | "watch") {
            sole_name(query)
        } else {
            None
        };
        let mut access = Access {
            verb,
            group,
            version,
            resource,
            subresource,
            namespace,
            name,
            ..Access::default()
        };
        if matches!(verb, "list" | "watch" | "deletecollection") {
            access.field_selector = query.get("fieldSelector").unwrap_or_default();
            access.label_selector = query.get("labelSelector").unwrap_or_default();
        }
        Some(Self {
            access,
            selected_name,
            has_extra_segments: rest.len() > 3 || rest.contains(&""),
        })
    }

    /// Whether the path itself names an object.
    pub(crate) fn names_object(&self) -> bool {
        !self.access.name.is_empty()
    }

    /// Returns the attributes by which the request is authorized.
    pub(crate) fn access(&self) -> Access<'_> {
        Access {
            name: self.selected_name.as_deref().unwrap_or(self.access.name),
            ..self.access
        }
    }
}

/// Returns the one name that the field selector requires, if there is such a name.
fn sole_name(query: &Query<'_>) -> Option<Str> {
    let selector: FieldSelector = query.get("fieldSelector")?.parse().ok()?;
    selector
        .exact("metadata.name")
        .filter(|name| names::path_segment(name).is_ok())
        .map(Str::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_its_verb_namespace_resource_name_and_subresource() {
        let cases = [
            ("GET /api/v1/pods", Some("list||pods||")),
            ("GET /api/v1/pods?watch=1", Some("watch||pods||")),
            (
                "GET /api/v1/pods?watch=false&fieldSelector=metadata.name%3Da",
                Some("list||pods|a|"),
            ),
            (
                "GET /api/v1/watch/namespaces/n/pods/a",
                Some("watch|n|pods|a|"),
            ),
            (
                "GET /api/v1/namespaces/n/pods/a?watch=1",
                Some("get|n|pods|a|"),
            ),
            (
                "PUT /api/v1/namespaces/n/finalize",
                Some("update|n|namespaces|n|finalize"),
            ),
            (
                "DELETE /api/v1/namespaces/n",
                Some("delete|n|namespaces|n|"),
            ),
            (
                "DELETE /api/v1/pods?fieldSelector=metadata.name%3Da",
                Some("deletecollection||pods||"),
            ),
            (
                "PATCH /apis/apps/v1/namespaces/n/deployments/a/scale",
                Some("patch|n|deployments|a|scale"),
            ),
            ("GET /apis/apps/v1", None),
            ("GET /apis//v1/secrets", None),
            ("GET /healthz", None),
        ];
        for (line, expected) in cases {
            let (method, target) = line.split_once(' ').unwrap();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let found = RequestInfo::of(&method.parse().unwrap(), path, &Query::parse(query)).map(
                |route| {
                    let Access {
                        verb,
                        namespace,
                        resource,
                        name,
                        subresource,
                        ..
                    } = route.access();
                    [verb, namespace, resource, name, subresource].join("|")
                },
            );
            assert_eq!(found.as_deref(), expected, "{line}");
        }
    }
}
