//! ResourceQuota's `limitedResources`: what a namespace may use only if it has a quota for it, such
//! as a priority class that is kept for the system.

use serde::Deserialize;
use skeg_kinds::core::quota;
use skeg_object::{Refusal, Status, Value, value};
use skeg_pki::config_file::{self, ConfigError, ensure};
use skeg_registry::Attempt;
use skeg_schema::api::core::v1::{ResourceQuota, ResourceQuotaSpec};

use super::Meter;
use crate::Result;
use crate::configuration::{self, DocumentType};

const TYPES: [DocumentType; 3] = [
    ("apiserver.config.k8s.io/v1", "ResourceQuotaConfiguration"),
    ("resourcequota.admission.k8s.io/v1beta1", "Configuration"),
    ("resourcequota.admission.k8s.io/v1alpha1", "Configuration"),
];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LimitedResource {
    #[serde(default)]
    api_group: String,
    resource: String,
    /// Usage needs a quota if its name contains one of these.
    #[serde(default)]
    match_contains: Vec<String>,
    /// An object that is in one of these scopes needs a quota for that scope.
    #[serde(default)]
    match_scopes: Vec<ScopeTerm>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ScopeTerm {
    scope_name: String,
    #[serde(default)]
    operator: String,
    #[serde(default)]
    values: Vec<String>,
}

const OPERATORS: [&str; 5] = ["", "DoesNotExist", "Exists", "In", "NotIn"];

impl LimitedResource {
    pub(crate) fn read_all(settings: &Value) -> Result<Vec<Self>, ConfigError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        struct File {
            #[serde(default)]
            limited_resources: Vec<LimitedResource>,
        }
        let File { limited_resources } = configuration::parse(settings, &TYPES)?;
        config_file::each("limitedResources", &limited_resources, |limited| {
            ensure(
                !limited.resource.is_empty(),
                "resource",
                "must not be empty",
            )?;
            config_file::each("matchScopes", &limited.match_scopes, ScopeTerm::check)?;
            Ok(limited.clone())
        })
    }

    pub(super) fn is_about(&self, attempt: &Attempt<'_>) -> bool {
        attempt.call.resource().is(&self.api_group, &self.resource)
    }

    /// Refuses a write that uses what is limited, unless one of `quotas` covers that.
    pub(super) fn check(
        &self,
        attempt: &Attempt<'_>,
        object: &Value,
        meter: &Meter<'_>,
        quotas: &[ResourceQuota<'_>],
    ) -> Result<()> {
        let added = meter.added(object, attempt.old);
        if added.is_empty() {
            return Ok(());
        }
        let is_covered = |name: &str| {
            quotas.iter().any(|quota| {
                quota.status().hard().contains_key(name)
                    && meter.evaluator.is_in_scope(object, quota.spec())
            })
        };
        let is_limited = |name: &str| self.match_contains.iter().any(|part| name.contains(part));
        let names = added.keys().map(|name| name.as_str());
        let uncovered: Vec<_> = names
            .filter(|name| meter.measures(name) && is_limited(name) && !is_covered(name))
            .collect();
        if !uncovered.is_empty() {
            let why = format!("insufficient quota to consume: {}", uncovered.join(","));
            return Err(attempt.forbidden(why).refused_by(Refusal::Quota));
        }

        let matches = |term: &Value| {
            let spec = value!({"scopeSelector": {"matchExpressions": [term]}});
            let spec = ResourceQuotaSpec::of(&spec);
            meter.evaluator.is_in_scope(object, spec)
        };
        let mut covering = quotas
            .iter()
            .flat_map(|quota| terms_of(*quota))
            .collect::<Vec<_>>();
        covering.retain(matches);
        let mut uncovered = Vec::new();
        for term in &self.match_scopes {
            let name = term.scope_name.as_str();
            if matches(&term.to_value()) && !covering.iter().any(|term| term["scopeName"] == name) {
                let values = term.values.join(" ");
                uncovered.push(format!("{{{name} {} [{values}]}}", term.operator));
            }
        }
        if uncovered.is_empty() {
            return Ok(());
        }
        let scopes = uncovered.join(" ");
        // Upstream gives this refusal no status of its own, so it is a 500.
        let why = format!("insufficient quota to match these scopes: [{scopes}]");
        Err(Status::unclassified(why).refused_by(Refusal::Quota))
    }
}

impl ScopeTerm {
    /// A misspelt term would match nothing, and so lift the limit.
    fn check(&self) -> Result<(), ConfigError> {
        let is_scope = quota::is_scope(&self.scope_name);
        ensure(is_scope, "scopeName", "must be a scope of a ResourceQuota")?;
        let is_operator = OPERATORS.contains(&self.operator.as_str());
        ensure(
            is_operator,
            "operator",
            "must be In, NotIn, Exists or DoesNotExist",
        )
    }

    fn to_value(&self) -> Value {
        let values: Value = self.values.iter().map(String::as_str).collect();
        value!({
            "scopeName": (self.scope_name.as_str()),
            "operator": (self.operator.as_str()),
            "values": values,
        })
    }
}

/// A quota's `scopes` and its `scopeSelector`, all as terms of a selector.
fn terms_of(quota: ResourceQuota<'_>) -> Vec<Value> {
    let spec = quota.spec();
    let mut terms = spec
        .scope_selector()
        .match_expressions()
        .as_slice()
        .to_vec();
    for scope in spec.scopes().strs() {
        terms.push(value!({"scopeName": scope, "operator": "Exists"}));
    }
    terms
}
