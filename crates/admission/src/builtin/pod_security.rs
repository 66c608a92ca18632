//! The plugin PodSecurity. It holds pods to the Pod Security Standard that their namespace's labels
//! name.
//!
//! `policy` reads those labels, `settings` has the cluster's defaults and exemptions, and `checks`
//! has the controls of the standards. A pod that violates
//! the enforced standard is refused. A workload is only warned of, as its pods are refused when
//! they are created.

mod checks;
mod culprits;
mod policy;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use skeg_kinds::core::pod::all_containers;
use skeg_object::{GroupName, Refusal, Status, Value, WarningCause};
use skeg_registry::{Admission, Attempt, Cache, ListOptions, Operation, trace};
use skeg_release::Release;
use skeg_schema::api::core::v1::{Pod, PodTemplateSpec};

use self::checks::{Violation, violations};
use self::policy::{Level, Policy, Standard};
pub(crate) use self::settings::PodSecuritySettings;
use crate::{Context, Result, targets};

/// How many of a namespace's pods are looked at when its policy tightens.
const MAX_PODS_CHECKED: usize = 3000;

pub(crate) struct PodSecurity {
    namespaces: Arc<Cache<Value>>,
    settings: PodSecuritySettings,
}

impl PodSecurity {
    pub(crate) fn new(context: &Context) -> Self {
        Self {
            namespaces: context.namespaces.clone(),
            settings: context.configuration.pod_security.clone(),
        }
    }

    fn policy_of(&self, namespace: &Value) -> Policy {
        Policy::of(namespace, self.settings.defaults)
    }

    fn exempts_namespace(&self, name: &str) -> bool {
        is_listed(&self.settings.exemptions.namespaces, name)
    }

    fn exempts_runtime_class(&self, template: PodTemplateSpec<'_>) -> bool {
        let name = template.spec().runtime_class_name().get();
        is_listed(&self.settings.exemptions.runtime_classes, name)
    }

    /// Which of the exemptions a write falls under, in the words of the audit log.
    fn exemption(&self, attempt: &Attempt<'_>, template: PodTemplateSpec<'_>) -> Option<&str> {
        let call = attempt.call;
        if self.exempts_namespace(call.namespace()) {
            Some("namespace")
        } else if is_listed(&self.settings.exemptions.usernames, &call.user().name) {
            Some("user")
        } else {
            self.exempts_runtime_class(template)
                .then_some("runtimeClass")
        }
    }

    /// Refuses new errors in a namespace's labels, and warns of the pods that a stricter level
    /// would not have admitted.
    async fn check_namespace(&self, attempt: &Attempt<'_>, namespace: &Value) -> Result<()> {
        let policy = self.policy_of(namespace);
        let before = attempt.old.map(|old| self.policy_of(old));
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
        let may_be_stricter = |before: Policy| {
            now.version != before.enforce.version || now.level > before.enforce.level
        };
        let has_tightened = now.level != Level::Privileged && before.is_some_and(may_be_stricter);
        if self.exempts_namespace(attempt.name) {
            if has_tightened || attempt.old.is_none() {
                self.warn_of_ignored_labels(attempt, namespace, &policy);
            }
        } else if has_tightened {
            self.warn_of_existing_pods(attempt, now).await?;
        }
        Ok(())
    }

    /// Warns that the labels of an exempt namespace have no effect.
    fn warn_of_ignored_labels(&self, attempt: &Attempt<'_>, namespace: &Value, policy: &Policy) {
        let defaults = self.settings.defaults;
        let modes = [
            ("enforce", policy.enforce, defaults.enforce),
            ("audit", policy.audit, defaults.audit),
            ("warn", policy.warn, defaults.warn),
        ];
        if modes
            .iter()
            .all(|(_, standard, default)| standard == default)
        {
            return;
        }
        let mut ignored = Vec::new();
        for (mode, standard, _) in modes {
            let label = format!("pod-security.kubernetes.io/{mode}");
            let has_label = namespace.label(&label).is_some()
                || namespace.label(&format!("{label}-version")).is_some();
            if has_label && standard.level != Level::Privileged {
                ignored.push(format!("{mode}={standard}"));
            }
        }
        if !ignored.is_empty() {
            attempt.call.warn(format!(
                "namespace {:?} is exempt from Pod Security, and the policy ({}) will be ignored",
                attempt.name,
                ignored.join(", ")
            ));
        }
    }

    async fn warn_of_existing_pods(&self, attempt: &Attempt<'_>, standard: Standard) -> Result<()> {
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
                "new PodSecurity enforce level only checked against the first {MAX_PODS_CHECKED} \
                 pods"
            ));
        }
        let mut offenders = BTreeMap::<String, Vec<String>>::new();
        for pod in &page.items {
            let pod = pod.tree()?;
            let template = PodTemplateSpec::of(&pod);
            let reasons: Vec<_> = violations(standard, template, call.release())
                .iter()
                .map(|violation| violation.reason)
                .collect();
            if !reasons.is_empty() && !self.exempts_runtime_class(template) {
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
}

fn is_listed(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == name)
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
            return self.check_namespace(attempt, object).await;
        };
        let Some(template) = object.at(path).map(PodTemplateSpec::of) else {
            return Ok(());
        };
        if let Some(exemption) = self.exemption(attempt, template) {
            let key = "pod-security.kubernetes.io/exempt";
            attempt
                .call
                .annotate(|| (key.to_owned(), exemption.to_owned()));
            return Ok(());
        }
        // Without NamespaceLifecycle the namespace may be missing, and then the defaults hold.
        let namespace = self.namespaces.get("", attempt.call.namespace());
        let policy = self.policy_of(namespace.as_deref().unwrap_or(&Value::Null));
        let describe = |standard| describe(standard, template, attempt.call.release());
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
            if let Some(violations) = describe(policy.audit) {
                event.annotate(
                    "pod-security.kubernetes.io/audit-violations",
                    format!("would violate PodSecurity {violations}"),
                );
            }
        });
        if is_pod && let Some(violations) = describe(policy.enforce) {
            let why = format!("violates PodSecurity {violations}");
            return Err(attempt.forbidden(why).refused_by(Refusal::PodSecurity));
        }
        if let Some(violations) = describe(policy.warn) {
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
fn describe(standard: Standard, template: PodTemplateSpec<'_>, release: Release) -> Option<String> {
    let texts: Vec<_> = violations(standard, template, release)
        .iter()
        .map(Violation::to_string)
        .collect();
    (!texts.is_empty()).then(|| format!("\"{standard}\": {}", texts.join(", ")))
}
