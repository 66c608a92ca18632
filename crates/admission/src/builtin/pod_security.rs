//! The plugin PodSecurity. It holds pods to the Pod Security Standard that their namespace's labels
//! name.
//!
//! `policy` reads those labels, and `checks` has the controls of the standards. A pod that violates
//! the enforced standard is refused. A workload is only warned of, as its pods are refused when
//! they are created.

mod checks;
mod culprits;
mod policy;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use skeg_kinds::core::pod::all_containers;
use skeg_object::{GroupName, Refusal, Status, Value, WarningCause};
use skeg_registry::{Admission, Attempt, Cache, ListOptions, Operation, trace};
use skeg_schema::api::core::v1::{Pod, PodTemplateSpec};

use self::checks::{Violation, violations};
use self::policy::{Level, Policy, Standard};
use crate::{Context, Result, targets};

/// How many of a namespace's pods are looked at when its policy tightens.
const MAX_PODS_CHECKED: usize = 3000;

pub(crate) struct PodSecurity {
    namespaces: Arc<Cache<Value>>,
}

impl PodSecurity {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            namespaces: context.namespaces.clone(),
        }
    }
}

/// The path to the pod template in the attempt's object. For a pod itself, the path is empty.
fn template_path(attempt: &Attempt<'_>) -> Option<&'static [&'static str]> {
    let resource = attempt.call.resource();
    match (
        resource.group.as_str(),
        resource.plural.as_str(),
        attempt.call.subresource(),
    ) {
        ("", "pods", "" | "ephemeralcontainers" | "resize") => Some(&[]),
        ("", "podtemplates", "") => Some(&["template"]),
        ("", "replicationcontrollers", "")
        | ("apps", "daemonsets" | "deployments" | "replicasets" | "statefulsets", "")
        | ("batch", "jobs", "") => Some(&["spec", "template"]),
        ("batch", "cronjobs", "") => Some(&["spec", "jobTemplate", "spec", "template"]),
        _ => None,
    }
}

#[async_trait]
impl Admission for PodSecurity {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.operation != Operation::Delete
            && (template_path(attempt).is_some() || targets(attempt, "", "namespaces"))
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        let Some(path) = template_path(attempt) else {
            return check_namespace(attempt, object).await;
        };
        let Some(namespace) = self.namespaces.get("", attempt.call.namespace()) else {
            return Ok(());
        };
        let Some(template) = object.at(path) else {
            return Ok(());
        };
        let policy = Policy::of(&namespace);
        let template = PodTemplateSpec::of(template);
        let is_pod = path.is_empty();
        // A pod that keeps its images runs nothing new, so it stays editable under a policy that
        // came after it.
        if is_pod
            && attempt
                .old
                .is_some_and(|old| images(old).eq(images(object)))
        {
            return Ok(());
        }
        trace::audit(skeg_audit::Level::Metadata, |event| {
            if is_pod {
                event.annotate(
                    "pod-security.kubernetes.io/enforce-policy",
                    policy.enforce.to_string(),
                );
            }
            if let Some(violations) = describe(policy.audit, template) {
                event.annotate(
                    "pod-security.kubernetes.io/audit-violations",
                    format!("would violate PodSecurity {violations}"),
                );
            }
        });
        if is_pod && let Some(violations) = describe(policy.enforce, template) {
            let why = format!("violates PodSecurity {violations}");
            return Err(attempt.forbidden(why).refused_by(Refusal::PodSecurity));
        }
        if let Some(violations) = describe(policy.warn, template) {
            let text = format!("would violate PodSecurity {violations}");
            attempt.call.warn(WarningCause::PodSecurity.warning(text));
        }
        Ok(())
    }
}

fn images(pod: &Value) -> impl Iterator<Item = &str> {
    all_containers(Pod::of(pod).spec()).map(|container| container.image().get())
}

/// The standard and the pod's violations of it, in upstream's words, or `None` if there are none.
fn describe(standard: Standard, template: PodTemplateSpec<'_>) -> Option<String> {
    let texts: Vec<_> = violations(standard, template)
        .iter()
        .map(Violation::to_string)
        .collect();
    (!texts.is_empty()).then(|| format!("\"{standard}\": {}", texts.join(", ")))
}

/// Refuses new errors in a namespace's labels, and warns of the pods that a stricter level would
/// not have admitted.
async fn check_namespace(attempt: &Attempt<'_>, namespace: &Value) -> Result<()> {
    let policy = Policy::of(namespace);
    let before = attempt.old.map(Policy::of);
    if !policy.errors.is_empty()
        && before
            .as_ref()
            .is_none_or(|before| before.errors != policy.errors)
    {
        return Err(Status::invalid(
            GroupName::new("", "Namespace"),
            attempt.name,
            policy.errors,
        ));
    }
    let now = policy.enforce;
    let may_be_stricter =
        |before: Policy| now.version != before.enforce.version || now.level > before.enforce.level;
    if now.level != Level::Privileged && before.is_some_and(may_be_stricter) {
        warn_of_existing_pods(attempt, now).await?;
    }
    Ok(())
}

async fn warn_of_existing_pods(attempt: &Attempt<'_>, standard: Standard) -> Result<()> {
    let call = attempt.call;
    let options = ListOptions {
        limit: MAX_PODS_CHECKED,
        ..ListOptions::default()
    };
    let page = call
        .registry()
        .system("v1", "pods", attempt.name, "")?
        .list(&options)
        .await?;
    if page.continue_token.is_some() {
        call.warn(format!(
            "new PodSecurity enforce level only checked against the first {MAX_PODS_CHECKED} pods"
        ));
    }
    let mut offenders = BTreeMap::<String, Vec<String>>::new();
    for pod in &page.items {
        let pod = pod.tree()?;
        let reasons: Vec<_> = violations(standard, PodTemplateSpec::of(&pod))
            .iter()
            .map(|violation| violation.reason)
            .collect();
        if !reasons.is_empty() {
            offenders
                .entry(reasons.join(", "))
                .or_default()
                .push(pod.name().to_owned());
        }
    }
    for (reasons, pods) in offenders {
        let name = attempt.name;
        call.warn(format!(
            "existing pods in namespace {name:?} violate the new PodSecurity enforce level \
             \"{standard}\""
        ));
        let others = if pods.len() > 1 {
            format!(" (and {} more)", pods.len() - 1)
        } else {
            String::new()
        };
        call.warn(format!("{}{others}: {reasons}", pods[0]));
    }
    Ok(())
}
