//! The error that every API request fails with.

use std::fmt::{self, Display};

use crate::{FieldError, GroupName, Map, Value, value};

/// Bounds the size of an answer to a hostile object.
const MAX_CAUSES: usize = 1000;

/// A failure, as `meta.k8s.io/v1` `Status` describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u16,
    pub reason: crate::Str,
    pub message: String,
    pub details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    pub name: String,
    pub group: String,
    /// The kind for `Invalid`, and the plural resource for other reasons.
    pub kind: String,
    pub causes: Vec<Cause>,
    pub retry_after_seconds: u32,
    /// Lets an expired list go on, at the price of consistency.
    pub continue_token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

impl Cause {
    pub fn new(reason: &str, message: impl Into<String>, field: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
            field: field.into(),
        }
    }
}

impl Status {
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.to_string(),
            details: None,
        }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    pub fn forbidden(resource: GroupName<'_>, name: &str, why: impl Display) -> Self {
        let message = match (resource.name, name) {
            ("", _) => format!("forbidden: {why}"),
            (_, "") => format!("{resource} is forbidden: {why}"),
            _ => format!("{resource} {name:?} is forbidden: {why}"),
        };
        Self::new(403, "Forbidden", message).about(resource, name)
    }

    pub fn not_found(resource: GroupName<'_>, name: &str) -> Self {
        Self::new(
            404,
            "NotFound",
            format_args!("{resource} {name:?} not found"),
        )
        .about(resource, name)
    }

    /// For a path that names nothing that is served.
    pub fn no_such_resource() -> Self {
        Self::new(
            404,
            "NotFound",
            "the server could not find the requested resource",
        )
        .about(GroupName::new("", ""), "")
    }

    pub fn method_not_allowed(message: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    pub fn already_exists(resource: GroupName<'_>, name: &str) -> Self {
        Self::new(
            409,
            "AlreadyExists",
            format_args!("{resource} {name:?} already exists"),
        )
        .about(resource, name)
    }

    pub fn conflict(resource: GroupName<'_>, name: &str, why: impl Display) -> Self {
        Self::new(
            409,
            "Conflict",
            format_args!("Operation cannot be fulfilled on {resource} {name:?}: {why}"),
        )
        .about(resource, name)
    }

    /// For a write based on a resourceVersion that is no longer the latest.
    pub fn modified(resource: GroupName<'_>, name: &str) -> Self {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        Self::conflict(resource, name, why)
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(
            413,
            "RequestEntityTooLarge",
            format_args!("Request entity too large: {message}"),
        )
    }

    pub fn invalid(
        kind: GroupName<'_>,
        name: &str,
        errors: impl IntoIterator<Item = FieldError>,
    ) -> Self {
        let errors: Vec<_> = errors.into_iter().take(MAX_CAUSES).collect();
        let mut lines: Vec<_> = errors.iter().map(ToString::to_string).collect();
        lines.dedup();
        let summary = if lines.len() == 1 {
            lines.concat()
        } else {
            format!("[{}]", lines.join(", "))
        };
        Self::new(
            422,
            "Invalid",
            format_args!("{kind} {name:?} is invalid: {summary}"),
        )
        .about(kind, name)
        .caused_by(
            errors
                .iter()
                .map(|error| Cause::new(error.problem.reason(), error.body(), error.field())),
        )
    }

    pub fn internal(why: impl Display) -> Self {
        Self::new(
            500,
            "InternalError",
            format_args!("Internal error occurred: {why}"),
        )
        .caused_by([Cause::new("", why.to_string(), "")])
    }

    /// A 500 without a reason, which is how upstream reports errors that it has not classified.
    pub fn unclassified(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    pub fn timeout(message: impl Display) -> Self {
        Self::new(504, "Timeout", format_args!("Timeout: {message}"))
    }

    /// For a request that may have written something already. A 503 would say that it has not, and
    /// be sent again.
    pub fn after_writes(self) -> Self {
        if self.code == 503 {
            Self::timeout(self.message)
        } else {
            self
        }
    }

    /// Names the object in the details.
    pub fn about(mut self, subject: GroupName<'_>, name: &str) -> Self {
        let details = self.details.get_or_insert_default();
        details.group = subject.group.into();
        details.kind = subject.name.into();
        details.name = name.into();
        self
    }

    pub fn caused_by(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.details.get_or_insert_default().causes.extend(causes);
        self
    }

    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.details.get_or_insert_default().retry_after_seconds = seconds;
        self
    }

    pub fn resumable_with(mut self, continue_token: String) -> Self {
        self.details.get_or_insert_default().continue_token = Some(continue_token);
        self
    }

    pub fn to_value(&self) -> Value {
        let mut status = texts([
            ("status", "Failure"),
            ("message", &self.message),
            ("reason", &self.reason),
        ]);
        status.extend([
            ("apiVersion", value!("v1")),
            ("kind", value!("Status")),
            ("metadata", value!({})),
        ]);
        status.insert("code", self.code);
        match self.details.as_deref() {
            Some(Details {
                continue_token: Some(token),
                ..
            }) => status.insert("metadata", value!({"continue": token})),
            Some(details) => status.insert("details", details.to_map()),
            None => {}
        }
        status.into()
    }
}

impl Details {
    fn to_map(&self) -> Map {
        let mut details = texts([
            ("name", &self.name),
            ("group", &self.group),
            ("kind", &self.kind),
        ]);
        if !self.causes.is_empty() {
            let cause = |c: &Cause| {
                texts([
                    ("reason", &c.reason),
                    ("message", &c.message),
                    ("field", &c.field),
                ])
            };
            details.insert("causes", self.causes.iter().map(cause).collect::<Value>());
        }
        if self.retry_after_seconds > 0 {
            details.insert("retryAfterSeconds", self.retry_after_seconds);
        }
        details
    }
}

fn texts(entries: [(&str, &str); 3]) -> Map {
    entries
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Status {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Path;

    #[test]
    fn an_invalid_object_lists_every_field_in_its_message_and_causes() {
        let spec = Path::from("spec");
        let errors = [
            spec.child("replicas").invalid(-1, "must not be negative"),
            spec.child("selector").required(""),
        ];
        let status =
            Status::invalid(GroupName::new("apps", "Deployment"), "shop", errors).to_value();
        assert_eq!(
            status["message"],
            "Deployment.apps \"shop\" is invalid: \
             [spec.replicas: Invalid value: -1: must not be negative, spec.selector: Required value]"
        );
        assert_eq!(
            status["details"]["causes"][1],
            value!({"reason": "FieldValueRequired", "message": "Required value", "field": "spec.selector"})
        );
    }
}
