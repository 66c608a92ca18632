//! The error that every API request fails with.
//!
//! The constructors mirror upstream's `apierrors.New…` functions and give the same messages. The
//! server sends a [`Status`] as the body of a failed response; callers in the same process get the
//! struct itself, which may also carry a typed [`Refusal`].

use std::fmt::{self, Display};

use crate::{FieldError, FieldRefusal, GroupName, Map, Refusal, Value, value};

/// Bounds the size of an answer to a hostile object.
const MAX_CAUSES: usize = 1000;

/// A failure, as `meta.k8s.io/v1` `Status` describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The HTTP status code.
    pub code: u16,
    /// Upstream's `StatusReason`, such as `NotFound`.
    pub reason: crate::Str,
    /// What kubectl prints.
    pub message: String,
    /// Boxed, to keep every `Result<_, Status>` small.
    pub details: Option<Box<Details>>,
    /// The rule that refused the request, if callers tell it from others. It is never serialized.
    pub refusal: Option<Refusal>,
}

/// Upstream's `StatusDetails`: which object a failure is about, and its causes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// The object's name.
    pub name: String,
    /// The object's API group.
    pub group: String,
    /// The kind for `Invalid`, and the plural resource for other reasons.
    pub kind: String,
    /// The single problems, such as one for each invalid field.
    pub causes: Vec<Cause>,
    /// When the client should try again, or 0 for no advice.
    pub retry_after_seconds: u32,
    /// Lets an expired list go on, at the price of consistency.
    pub continue_token: Option<String>,
    /// Why a request is forbidden, without the resource and name. It is never serialized.
    pub forbidden_because: Option<String>,
}

/// Upstream's `StatusCause`: one of the problems that made a request fail.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cause {
    /// Upstream's `CauseType`, such as `FieldValueRequired`.
    pub reason: String,
    /// The problem in words, without the field's path.
    pub message: String,
    /// The field's path, or empty.
    pub field: String,
    /// Why the field was refused, if callers tell that from other causes. It is never serialized.
    pub refusal: Option<FieldRefusal>,
}

impl Cause {
    /// A cause that has only what goes to a client.
    pub fn new(reason: &str, message: impl Into<String>, field: impl Into<String>) -> Self {
        Self {
            reason: reason.to_owned(),
            message: message.into(),
            field: field.into(),
            refusal: None,
        }
    }
}

impl From<&FieldError> for Cause {
    fn from(error: &FieldError) -> Self {
        Self {
            refusal: error.is_immutable.then_some(FieldRefusal::Immutable),
            ..Self::new(error.problem.reason(), error.body(), error.field())
        }
    }
}

impl Status {
    /// A failure without details.
    pub fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.to_string(),
            details: None,
            refusal: None,
        }
    }

    /// 400: the request cannot be understood.
    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// 401: the request has no valid credentials.
    pub fn unauthorized() -> Self {
        Self::new(401, "Unauthorized", "Unauthorized")
    }

    /// 403: authorization or admission refused the request.
    pub fn forbidden(resource: GroupName<'_>, name: &str, why: impl Display) -> Self {
        let why = why.to_string();
        let message = match (resource.name, name) {
            ("", _) => format!("forbidden: {why}"),
            (_, "") => format!("{resource} is forbidden: {why}"),
            _ => format!("{resource} {name:?} is forbidden: {why}"),
        };
        let mut status = Self::new(403, "Forbidden", message).about(resource, name);
        status.details.get_or_insert_default().forbidden_because = Some(why);
        status
    }

    /// 404: there is no object of this name.
    pub fn not_found(resource: GroupName<'_>, name: &str) -> Self {
        Self::new(
            404,
            "NotFound",
            format_args!("{resource} {name:?} not found"),
        )
        .about(resource, name)
    }

    /// 404: the path names no resource that is served.
    pub fn no_such_resource() -> Self {
        Self::new(
            404,
            "NotFound",
            "the server could not find the requested resource",
        )
        .about(GroupName::new("", ""), "")
    }

    /// 405: the resource does not support this verb.
    pub fn method_not_allowed(message: impl Display) -> Self {
        Self::new(405, "MethodNotAllowed", message)
    }

    /// 409: a create names an object that exists.
    pub fn already_exists(resource: GroupName<'_>, name: &str) -> Self {
        Self::new(
            409,
            "AlreadyExists",
            format_args!("{resource} {name:?} already exists"),
        )
        .about(resource, name)
    }

    /// 409: the write does not fit the object's current state.
    pub fn conflict(resource: GroupName<'_>, name: &str, why: impl Display) -> Self {
        Self::new(
            409,
            "Conflict",
            format_args!("Operation cannot be fulfilled on {resource} {name:?}: {why}"),
        )
        .about(resource, name)
    }

    /// 409: the write is based on a resourceVersion that is no longer the latest.
    pub fn modified(resource: GroupName<'_>, name: &str) -> Self {
        let why = "the object has been modified; \
                   please apply your changes to the latest version and try again";
        Self::conflict(resource, name, why)
    }

    /// 410: a watch or a list asks for a resourceVersion that is no longer kept.
    pub fn expired(message: impl Display) -> Self {
        Self::new(410, "Expired", message)
    }

    /// 413: the request, or the object that it would make, is too large.
    pub fn too_large(message: impl Display) -> Self {
        Self::new(
            413,
            "RequestEntityTooLarge",
            format_args!("Request entity too large: {message}"),
        )
    }

    /// 422: validation found these errors. Each becomes a cause.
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
        .caused_by(errors.iter().map(Cause::from))
    }

    /// 500: the server failed.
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

    /// 503: the request was not carried out, and can be sent again.
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(503, "ServiceUnavailable", message)
    }

    /// 504: time ran out, and the request may or may not have been carried out.
    pub fn timeout(message: impl Display) -> Self {
        Self::new(504, "Timeout", format_args!("Timeout: {message}"))
    }

    /// Turns a 503 into a 504, for a request that may have written something already. A 503 would
    /// say that it has not, and clients would send it again.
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

    /// Says which rule refused the request.
    pub fn refused_by(mut self, refusal: Refusal) -> Self {
        self.refusal = Some(refusal);
        self
    }

    /// The message, but for a forbidden request only the part that says why.
    pub fn explanation(&self) -> &str {
        let details = self.details.as_deref();
        let why = details.and_then(|details| details.forbidden_because.as_deref());
        why.unwrap_or(&self.message)
    }

    /// The causes in the details.
    pub fn causes(&self) -> &[Cause] {
        self.details
            .as_deref()
            .map_or(&[], |details| &details.causes)
    }

    /// Adds causes to the details.
    pub fn caused_by(mut self, causes: impl IntoIterator<Item = Cause>) -> Self {
        self.details.get_or_insert_default().causes.extend(causes);
        self
    }

    /// Tells the client when to try again.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.details.get_or_insert_default().retry_after_seconds = seconds;
        self
    }

    /// Offers a continue token with which an expired list can go on.
    pub fn resumable_with(mut self, continue_token: String) -> Self {
        self.details.get_or_insert_default().continue_token = Some(continue_token);
        self
    }

    /// The `Status` object that a client gets.
    pub fn to_value(&self) -> Value {
        let mut status = non_empty_fields([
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
        let mut details = non_empty_fields([
            ("name", &self.name),
            ("group", &self.group),
            ("kind", &self.kind),
        ]);
        if !self.causes.is_empty() {
            let cause = |c: &Cause| {
                non_empty_fields([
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

/// A map of the entries whose text is not empty, as Go's `omitempty` would leave it.
fn non_empty_fields(entries: [(&str, &str); 3]) -> Map {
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
    fn a_typed_cause_does_not_reach_a_client() {
        let pods = GroupName::new("", "pods");
        let plain = Status::forbidden(pods, "web", "exceeded quota");
        let typed = plain.clone().refused_by(Refusal::Quota);
        assert_eq!(typed.to_value(), plain.to_value());
        assert_eq!(typed.explanation(), "exceeded quota");

        let error = Path::from("spec").forbidden("may not change");
        let typed = Status::invalid(pods, "web", [error.clone().immutable()]);
        assert_eq!(typed.causes()[0].refusal, Some(FieldRefusal::Immutable));
        assert_eq!(
            typed.to_value(),
            Status::invalid(pods, "web", [error]).to_value()
        );
    }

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
