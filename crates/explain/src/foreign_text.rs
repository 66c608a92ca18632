//! Reads causes out of text that another program wrote.
//!
//! Skeg's own scheduler, admission and validation say why as enums. But the Events and conditions
//! that are copied from a real cluster hold only the words of its controllers and kubelets, and a
//! CRD's validation rule has only its author's message. This module alone matches on such words.

use skeg_object::Refusal;

/// The rule that refused a pod, by the message of a `FailedCreate` Event or a `ReplicaFailure`
/// condition. Upstream's admission plugins name themselves there.
pub(crate) fn refusal_in(message: &str) -> Option<Refusal> {
    const MARKS: [(&str, Refusal); 5] = [
        ("violates PodSecurity", Refusal::PodSecurity),
        ("exceeded quota", Refusal::Quota),
        ("failed quota", Refusal::Quota),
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
