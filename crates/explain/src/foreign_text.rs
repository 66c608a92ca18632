//! Reads causes out of text that another program wrote.
//!
//! Skeg's own scheduler, admission and validation say why as enums. But the Events and conditions
//! that are copied from a real cluster hold only the words of its controllers and kubelets, and a
//! CRD's validation rule has only its author's message. This module alone matches on such words.

use skeg_object::Refusal;

use crate::report::ObjectRef;

/// The rule that refused a pod, by the message of a `FailedCreate` Event or a `ReplicaFailure`
/// condition. Upstream's admission plugins name themselves there.
pub(crate) fn refusal_in(message: &str) -> Option<Refusal> {
    const MARKS: [(&str, Refusal); 8] = [
        ("violates PodSecurity", Refusal::PodSecurity),
        ("exceeded quota", Refusal::Quota),
        ("failed quota", Refusal::QuotaUnspecified),
        (" usage per ", Refusal::LimitRange),
        (" max limit to request ratio per ", Refusal::LimitRange),
        // A LimitRange's default limit can be less than what a container requests.
        ("must be less than or equal to ", Refusal::LimitRange),
        ("ValidatingAdmissionPolicy", Refusal::Policy),
        // A MutatingAdmissionPolicy does not name its kind.
        ("' with binding '", Refusal::Policy),
    ];
    let (_, refusal) = MARKS.iter().find(|(mark, _)| message.contains(mark))?;
    Some(*refusal)
}

/// The part of such a message that says why, without the name of the pod.
pub(crate) fn explanation_in(message: &str) -> &str {
    message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, why)| why)
}

/// The name of the webhook that such a message says could not be called.
pub(crate) fn uncalled_webhook_in(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("failed calling webhook \"")?;
    rest.split('"').next()
}

/// The name of the object in a kubelet's message that ends like `secret "tls" not found`. `noun` is
/// the kind in lower case.
pub(crate) fn missing_object_in<'a>(message: &'a str, noun: &str) -> Option<&'a str> {
    let last_part = message.strip_suffix("\" not found")?.rsplit(": ").next()?;
    last_part.strip_prefix(noun)?.strip_prefix(" \"")
}

/// Whether the message of a CRD's validation rule says that a field cannot be changed.
pub(crate) fn says_immutable(message: &str) -> bool {
    const PHRASES: [&str; 5] = [
        "immutable",
        "may not change",
        "are forbidden",
        "cannot change",
        "may not be changed",
    ];
    PHRASES.iter().any(|phrase| message.contains(phrase))
}

/// Whether an error of Helm comes from running a template, as after `fail` or `required`.
pub(crate) fn is_template_failure(message: &str) -> bool {
    ["execution error at (", "executing \""]
        .iter()
        .any(|mark| message.contains(mark))
}

/// Whether Helm or kustomize has failed on something that Flux or Argo CD might have: a network, a
/// credential, or a chart's dependencies.
pub(crate) fn is_out_of_reach(message: &str) -> bool {
    const MARKS: [&str; 11] = [
        "dial tcp",
        "proxyconnect",
        "cannot be reached",
        "failed to fetch",
        "failed to download",
        "failed to perform",
        "401: unauthorized",
        "git fetch",
        "missing in charts/",
        "--enable-helm",
        "cannot run ",
    ];
    !is_template_failure(message) && MARKS.iter().any(|mark| message.contains(mark))
}

/// What Helm prints from its error on. Before that come its warnings and its log.
pub(crate) fn helms_error_in(output: &str) -> &str {
    let start = output
        .find("\nError: ")
        .filter(|_| !output.starts_with("Error: "));
    output[start.unwrap_or(0)..].trim()
}

/// Whether an error of Helm is about the Secret or ConfigMap in which it keeps a release.
pub(crate) fn is_about_helms_record(message: &str) -> bool {
    [
        "sh.helm.release.v1.",
        "create: failed to create",
        "query: failed to query",
    ]
    .iter()
    .any(|mark| message.contains(mark))
}

/// Whether Helm has failed because a release does not fit its record.
pub(crate) fn is_oversized_helm_record(message: &str) -> bool {
    let marks = ["Too long", "too large"];
    is_about_helms_record(message) && marks.iter().any(|mark| message.contains(mark))
}

/// Whether an error of Helm names this object as what it has failed on.
pub(crate) fn is_helm_failure_about(message: &str, object: &ObjectRef) -> bool {
    if message.contains("another operation (install/upgrade/rollback) is in progress") {
        return is_about_helms_record(&object.name);
    }
    let is_in_name = |c: char| c.is_alphanumeric() || "-.:".contains(c);
    let mut words = message.split(|c| !is_in_name(c));
    !is_about_helms_record(message)
        && words.any(|word| word.trim_end_matches([':', '.']) == object.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_controllers_event_gives_the_refusal() {
        let message = r#"Error creating: pods "web-x" is forbidden: exceeded quota: small"#;
        assert_eq!(refusal_in(message), Some(Refusal::Quota));
        assert_eq!(explanation_in(message), "exceeded quota: small");
        assert_eq!(refusal_in("connection refused"), None);
    }

    #[test]
    fn a_real_kubelets_message_gives_the_missing_object() {
        let message = r#"MountVolume.SetUp failed for volume "a" : secret "tls" not found"#;
        assert_eq!(missing_object_in(message, "secret"), Some("tls"));
        assert_eq!(missing_object_in(message, "configmap"), None);
    }
}
