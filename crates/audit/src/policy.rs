//! Parses and evaluates an `audit.k8s.io/v1` Policy. The first rule that matches a request decides
//! how much of it is recorded.

use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_object::{Access, User, names};

/// How much of a request is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Level {
    /// Nothing.
    #[default]
    None,
    /// The user, verb, resource, times and status, but no bodies.
    Metadata,
    /// The metadata and the request's object.
    Request,
    /// The metadata and the objects of both the request and the response.
    RequestResponse,
}

impl Level {
    pub(crate) fn name(self) -> &'static str {
        ["None", "Metadata", "Request", "RequestResponse"][self as usize]
    }
}

/// A point in the handling of a request at which an event is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Stage {
    /// The request has been received and authenticated.
    RequestReceived,
    /// The response's headers have been sent. This stage is for long-running requests, and for
    /// those that failed authentication.
    ResponseStarted,
    /// The response is complete.
    ResponseComplete,
    /// The handler panicked.
    Panic,
}

/// An audit policy, as `--audit-policy-file` holds it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    rules: Vec<Rule>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

/// One rule of a policy. A list that is empty matches every request.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    level: Option<Level>,
    users: Vec<String>,
    user_groups: Vec<String>,
    verbs: Vec<String>,
    resources: Vec<Resources>,
    namespaces: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    paths: Vec<String>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

/// The audit settings that a policy gives one request.
#[derive(Default)]
pub(crate) struct Treatment {
    /// How much is recorded.
    pub level: Level,
    /// The stages at which no event is written.
    pub omitted_stages: Vec<Stage>,
    /// Whether `managedFields` is left out of recorded objects.
    pub omits_managed_fields: bool,
}

impl Policy {
    /// Parses and validates a policy in YAML or JSON.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        let policy: Self = skeg_schema::yaml::parse_settings(text, "audit.k8s.io/v1", "Policy")?;
        for (index, rule) in policy.rules.iter().enumerate() {
            rule.check()
                .map_err(|why| format!("rules[{index}]: {why}"))?;
        }
        if policy.rules.is_empty() {
            Err("it has no rules".to_owned())
        } else {
            Ok(policy)
        }
    }

    /// Evaluates the policy for a request. If no rule matches, the level is `None`.
    pub(crate) fn treatment(&self, user: Option<&User>, access: &Access<'_>) -> Treatment {
        let rule = self.rules.iter().find(|rule| rule.matches(user, access));
        rule.map_or_else(Treatment::default, |rule| Treatment {
            level: rule.level.unwrap_or_default(),
            omitted_stages: [&self.omit_stages[..], &rule.omit_stages].concat(),
            omits_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
        })
    }
}

/// Whether a rule's list matches: it is empty, or one of its entries `fits`.
fn allows(list: &[String], fits: impl Fn(&str) -> bool) -> bool {
    list.is_empty() || list.iter().any(|entry| fits(entry))
}

impl Rule {
    fn is_about_resources(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn check(&self) -> Result<(), String> {
        self.level.ok_or("level is required")?;
        if !self.paths.is_empty() && self.is_about_resources() {
            return Err("nonResourceURLs cannot go with resources or namespaces".to_owned());
        }
        let is_pattern = |path: &str| {
            path.starts_with('/') && !path.strip_suffix('*').unwrap_or(path).contains('*')
        };
        if let Some(path) = self
            .paths
            .iter()
            .find(|path| *path != "*" && !is_pattern(path))
        {
            return Err(format!(
                "{path:?} must start with a slash, and may have a * only at its end"
            ));
        }
        for Resources {
            group,
            resources,
            resource_names,
        } in &self.resources
        {
            if !group.is_empty() && names::dns_subdomain(group).is_err() {
                return Err(format!("{group:?} is not the name of an API group"));
            }
            if resources.is_empty() && !resource_names.is_empty() {
                return Err("resourceNames needs resources".to_owned());
            }
        }
        Ok(())
    }

    fn matches(&self, user: Option<&User>, access: &Access<'_>) -> bool {
        let fits_target = if access.is_resource() {
            self.paths.is_empty()
                && allows(&self.namespaces, |namespace| namespace == access.namespace)
                && (self.resources.is_empty()
                    || self
                        .resources
                        .iter()
                        .any(|resources| resources.matches(access)))
        } else {
            let covers = |pattern: &str| {
                pattern
                    .strip_suffix('*')
                    .is_some_and(|start| access.path.starts_with(start))
            };
            !self.is_about_resources()
                && allows(&self.paths, |pattern| {
                    pattern == access.path || covers(pattern)
                })
        };
        fits_target
            && allows(&self.verbs, |verb| verb == access.verb)
            && allows(&self.users, |name| {
                user.is_some_and(|user| user.name == name)
            })
            && allows(&self.user_groups, |group| {
                user.is_some_and(|user| user.in_group(group))
            })
    }
}

impl Resources {
    fn matches(&self, access: &Access<'_>) -> bool {
        let covers = |pattern: &str| match pattern.split_once('/').unwrap_or((pattern, "")) {
            _ if pattern == "*" => true,
            ("*", subresource) => subresource == access.subresource,
            (resource, subresource) => {
                resource == access.resource && ["*", access.subresource].contains(&subresource)
            }
        };
        self.group == access.group
            && allows(&self.resources, covers)
            && allows(&self.resource_names, |name| name == access.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rules: &str) -> Result<Policy, String> {
        Policy::parse(
            format!("{{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{rules}]}}").as_bytes(),
        )
    }

    #[test]
    fn a_rule_matches_what_all_its_fields_allow() {
        let pod = Access {
            verb: "get",
            resource: "pods",
            namespace: "a",
            name: "web",
            ..Access::default()
        };
        let ann = User::new("ann", &["staff"]);
        let requests = [
            (Some(&ann), pod),
            (
                Some(&ann),
                Access {
                    subresource: "log",
                    ..pod
                },
            ),
            (
                None,
                Access {
                    verb: "list",
                    group: "apps",
                    resource: "deployments",
                    ..Access::default()
                },
            ),
            (
                None,
                Access {
                    verb: "get",
                    path: "/healthz/ping",
                    ..Access::default()
                },
            ),
        ];
        let cases = [
            ("users: null", "1111"),
            ("users: [ann]", "1100"),
            ("userGroups: [staff], verbs: [list]", "0000"),
            ("verbs: [get]", "1101"),
            ("namespaces: ['']", "0010"),
            ("resources: [{group: apps}]", "0010"),
            ("resources: [{resources: [pods]}]", "1000"),
            ("resources: [{resources: [pods/*]}]", "1100"),
            ("resources: [{resources: ['*/log']}]", "0100"),
            (
                "resources: [{resources: ['*'], resourceNames: [web]}]",
                "1100",
            ),
            (
                "resources: [{resources: [pods], resourceNames: [db]}]",
                "0000",
            ),
            ("nonResourceURLs: [/healthz]", "0000"),
            ("nonResourceURLs: [/health*]", "0001"),
        ];
        for (fields, expected) in cases {
            let policy = parse(&format!("{{level: Metadata, {fields}}}")).unwrap();
            let levels = requests
                .map(|(user, access)| (policy.treatment(user, &access).level as u8).to_string());
            assert_eq!(levels.concat(), expected, "{fields}");
        }
    }

    #[test]
    fn a_wrong_policy_is_refused_with_its_cause() {
        let cases = [
            ("", "no rules"),
            ("{users: [a]}", "rules[0]: level is required"),
            ("{level: All}", "rules[0].level"),
            ("{level: None, user: [a]}", "unknown field `user`"),
            ("{level: None, level: None}", "repeated"),
            ("{level: None, omitStages: [Late]}", "omitStages"),
            ("{level: None, nonResourceURLs: [/a*b]}", "only at its end"),
            (
                "{level: None, nonResourceURLs: [/a], namespaces: [b]}",
                "cannot go with",
            ),
            ("{level: None, resources: [{group: apps/v1}]}", "API group"),
            (
                "{level: None, resources: [{resourceNames: [a]}]}",
                "needs resources",
            ),
        ];
        for (rules, cause) in cases {
            let why = parse(rules).err().unwrap();
            assert!(why.contains(cause), "{why}");
        }
    }
}
