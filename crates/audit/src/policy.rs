//! Parses and evaluates an `audit.k8s.io/v1` Policy. The first rule that matches a request decides
//! how much of it is recorded.

use serde::Deserialize;
use serde::de::IgnoredAny;
use skeg_object::{Access, User, names};
use skeg_schema::yaml::{SettingsError, parse_settings};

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
pub(crate) struct RequestAuditConfig {
    /// How much is recorded.
    pub level: Level,
    /// The stages at which no event is written.
    pub omitted_stages: Vec<Stage>,
    /// Whether `managedFields` is left out of recorded objects.
    pub omits_managed_fields: bool,
}

/// The reason why an audit policy was rejected.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// The file could not be parsed.
    #[error(transparent)]
    Parse(#[from] SettingsError),
    /// A rule failed validation.
    #[error("rules[{index}]: {source}")]
    Rule {
        /// The rule's position in `rules`.
        index: usize,
        /// What is wrong with the rule.
        source: RuleError,
    },
    /// The policy has no rules.
    #[error("it has no rules")]
    NoRules,
}

/// The reason why one rule of an audit policy is invalid.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    /// The rule has no `level`.
    #[error("level is required")]
    NoLevel,
    /// The rule is about both resources and non-resource URLs.
    #[error("nonResourceURLs cannot go with resources or namespaces")]
    MixedTargets,
    /// An entry of `nonResourceURLs` is malformed.
    #[error("{0:?} must start with a slash, and may have a * only at its end")]
    BadPath(String),
    /// An API group's name is malformed.
    #[error("{0:?} is not the name of an API group")]
    BadGroup(String),
    /// The rule names objects without naming their resources.
    #[error("resourceNames needs resources")]
    NamesWithoutResources,
}

impl Policy {
    /// Parses and validates a policy in YAML or JSON.
    pub fn parse(text: &[u8]) -> Result<Self, PolicyError> {
        let policy: Self = parse_settings(text, "audit.k8s.io/v1", "Policy")?;
        if policy.rules.is_empty() {
            return Err(PolicyError::NoRules);
        }
        for (index, rule) in policy.rules.iter().enumerate() {
            rule.validate()
                .map_err(|source| PolicyError::Rule { index, source })?;
        }
        Ok(policy)
    }

    /// Evaluates the policy for a request. If no rule matches, the level is `None`.
    pub(crate) fn config_for(
        &self,
        user: Option<&User>,
        access: &Access<'_>,
    ) -> RequestAuditConfig {
        let rule = self.rules.iter().find(|rule| rule.matches(user, access));
        rule.map_or_else(RequestAuditConfig::default, |rule| RequestAuditConfig {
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

    fn validate(&self) -> Result<(), RuleError> {
        self.level.ok_or(RuleError::NoLevel)?;
        if !self.paths.is_empty() && self.is_about_resources() {
            return Err(RuleError::MixedTargets);
        }
        let is_pattern = |path: &str| {
            path.starts_with('/') && !path.strip_suffix('*').unwrap_or(path).contains('*')
        };
        if let Some(path) = self
            .paths
            .iter()
            .find(|path| *path != "*" && !is_pattern(path))
        {
            return Err(RuleError::BadPath(path.clone()));
        }
        for Resources {
            group,
            resources,
            resource_names,
        } in &self.resources
        {
            if !group.is_empty() && names::dns_subdomain(group).is_err() {
                return Err(RuleError::BadGroup(group.clone()));
            }
            if resources.is_empty() && !resource_names.is_empty() {
                return Err(RuleError::NamesWithoutResources);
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

    fn parse(rules: &str) -> Result<Policy, PolicyError> {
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
                .map(|(user, access)| (policy.config_for(user, &access).level as u8).to_string());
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
            let why = parse(rules).err().unwrap().to_string();
            assert!(why.contains(cause), "{why}");
        }
    }
}
