//! Turns the API server's refusals of a manifest, and its warnings, into findings.
//!
//! A finding points at the manifest's line, and never shows a Secret's values.

use std::fmt::Display;
use std::sync::Arc;

use itertools::Itertools;
use skeg_object::{
    Cause, FieldRefusal, Path, Problem, Status, Value, Warning, WarningCause, names,
};
use skeg_registry::Resource;

use crate::objects::what_deletion_loses;
use crate::report::{Basis, Code, Commands, Finding, shortened};
use crate::{Manifest, foreign_text};

/// A manifest, with its object as it is sent and the resource that it is sent to.
pub(super) struct Sent<'a> {
    pub manifest: &'a Manifest,
    pub object: Value,
    pub resource: &'a Arc<Resource>,
    pub commands: &'a Commands,
    /// Whether the tool also sends the whole manifest in an annotation, as `kubectl apply` does.
    pub is_copied_into_annotation: bool,
}

impl Sent<'_> {
    /// A finding at the line of `field`.
    pub(super) fn finding(&self, code: Code, field: &str, cause: impl Display) -> Finding {
        Finding::new(code, &self.object, cause)
            .at(self.manifest.location_of(field))
            .with_fix(code.usual_fix())
    }

    fn is_secret(&self) -> bool {
        self.object.kind() == "Secret"
    }

    /// A finding about an invalid field. If `cause` may quote the field's value and that is a
    /// Secret's data, the finding says less.
    pub(super) fn invalid(&self, field: &str, cause: &str, may_quote_value: bool) -> Finding {
        if !self.is_secret() || !(field.starts_with("data") || field.starts_with("stringData")) {
            return self.finding(Code::InvalidField, field, cause);
        }
        // In YAML, a comma in a value or a missing space before it makes it part of a key.
        if let Some((_, key)) = field.split_once(['.', '['])
            && names::config_key(key.trim_end_matches(']')).is_err()
        {
            let has_string_data = !self.manifest.object["stringData"].is_null();
            let map = if has_string_data {
                "stringData"
            } else {
                "data"
            };
            let cause = "One of its keys is not valid, and is not shown as it may hold a value.";
            let fix = "Use only letters, digits, '-', '_' and '.' in keys, \
                       put a space after each colon, and quote values.";
            return self.finding(Code::InvalidField, map, cause).with_fix(fix);
        }
        if may_quote_value {
            let cause =
                format!("{field} is not valid; data takes base64, and stringData takes strings.");
            return self.finding(Code::InvalidField, field, cause);
        }
        self.finding(Code::InvalidField, field, cause)
    }

    /// A finding for each field that validation refused, or else one for the request as a whole.
    pub(super) fn refused(&self, error: &Status) -> Vec<Finding> {
        let fields = error
            .causes()
            .iter()
            .filter(|cause| !cause.field.is_empty())
            .collect_vec();
        if error.reason == "Invalid" && !fields.is_empty() {
            return fields
                .into_iter()
                .map(|cause| self.refused_field(cause))
                .collect();
        }
        let why = match error.code {
            // A decoder's message quotes what it could not decode.
            400 | 500 if self.is_secret() => "The server cannot decode it.",
            _ => error.explanation(),
        };
        let finding = self.finding(Code::of_refusal(error.refusal), "kind", why);
        vec![finding.with_basis(Basis::of_refusal(error.refusal))]
    }

    fn refused_field(&self, cause: &Cause) -> Finding {
        let field = &cause.field;
        let text = format!("{field}: {}", shortened(&cause.message));
        if field == "metadata.annotations"
            && cause.reason == Problem::TooLong.reason()
            && self.is_copied_into_annotation
        {
            let fix = "Use kubectl apply --server-side, or in Argo CD the option ServerSideApply=true. \
                       Neither keeps a copy in an annotation.";
            return self.finding(Code::InvalidField, field, text).with_fix(fix);
        }
        if !self.is_immutable(cause) {
            let quotes_nothing = cause.reason == Problem::Required.reason()
                || cause.reason == Problem::TooLong.reason();
            let finding = self.invalid(field, &text, !quotes_nothing);
            return match self.quoted_key(cause) {
                Some(key) => finding.at(self.manifest.location_of(&format!("{field}.{key}"))),
                None => finding,
            };
        }
        self.finding(Code::ImmutableField, field, text)
            .with_fix(self.keep_or_recreate())
    }

    /// The server names a whole map, such as `metadata.labels`, for a fault in one of its entries.
    /// This is the entry whose key or value it quotes.
    fn quoted_key(&self, cause: &Cause) -> Option<&str> {
        let path = cause.field.split('.');
        let map = path.fold(&self.object, |value, name| &value[name]);
        let is_quoted = |text: &str| cause.message.contains(&format!(": {text:?}:"));
        let mut entries = map.entries();
        let (key, _) = entries.find(|(key, value)| is_quoted(key) || is_quoted(value.text()))?;
        Some(key)
    }

    /// The fix for a change to an immutable field. It gives no command that would delete data.
    fn keep_or_recreate(&self) -> String {
        const KEEP: &str = "Keep the field's current value";
        if let Some(loss) = what_deletion_loses(&self.object) {
            return format!(
                "{KEEP}, or add a second object under a new name. To recreate this one would \
                 delete {loss}."
            );
        }
        // A StatefulSet may be set to delete its claims with it. As orphans, they and its pods stay.
        let verb = if self.object.kind() == "StatefulSet" {
            "delete --cascade=orphan"
        } else {
            "delete"
        };
        let delete = self.commands.on(&self.object, verb);
        format!("{KEEP}, or recreate the object after {delete}")
    }

    /// Built-in validation marks such an error. A CRD's rule has only its author's message.
    fn is_immutable(&self, cause: &Cause) -> bool {
        cause.refusal == Some(FieldRefusal::Immutable)
            || (self.resource.is_custom() && foreign_text::says_immutable(&cause.message))
    }

    /// A finding for a warning from the server.
    pub(super) fn warned(&self, warning: &Warning) -> Finding {
        // A warning about no field points at the top of the manifest.
        let field = warning.field.as_ref().map_or("", Path::as_str);
        let is_pod_security = warning.cause == Some(WarningCause::PodSecurity);
        self.finding(Code::ApiWarning, field, &warning.text)
            .with_basis(is_pod_security.then_some(Basis::PodSecurityWarning))
    }
}
