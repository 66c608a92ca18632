//! The AdmissionReview or ConversionReview that goes to a webhook, and the checks on what comes
//! back.

use skeg_egress::{Destination, Egress, Limits};
use skeg_object::{Cause, GroupName, Status, Str, Value, join_api_version, json, value};
use skeg_schema::{Bytes, List, Text};

use super::error::CallError;

/// The first of a webhook's review versions that Skeg speaks. Validation has made sure that there
/// is one.
pub(super) fn preferred_version(versions: List<'_, Text<'_>>) -> &'static str {
    const SUPPORTED: [&str; 2] = ["v1", "v1beta1"];
    versions
        .strs()
        .find_map(|version| {
            SUPPORTED
                .into_iter()
                .find(|supported| *supported == version)
        })
        .unwrap_or("v1")
}

/// An `AdmissionReview` or a `ConversionReview`.
pub(super) struct Review {
    api_version: Str,
    kind: &'static str,
}

impl Review {
    pub(super) fn new(group: &str, version: &str, kind: &'static str) -> Self {
        Self {
            api_version: join_api_version(group, version),
            kind,
        }
    }

    /// Sends a review with this `request`, and returns the `response` in the answer.
    pub(super) async fn exchange(
        &self,
        egress: &Egress,
        destination: &Destination,
        mut request: Value,
        limits: Limits,
    ) -> Result<Value, CallError> {
        let Self { api_version, kind } = self;
        let uid = uuid::Uuid::new_v4().to_string();
        request.set("uid", uid.as_str());
        let body =
            json::to_vec(&value!({"apiVersion": api_version, "kind": (*kind), "request": request}));
        // A conversion sends back as much as it was sent.
        let limits = Limits {
            max_response_bytes: limits.max_response_bytes.max(4 * body.len()),
            ..limits
        };
        let answer = egress.post(destination, body.into(), limits).await?;

        let mut review = json::parse(&answer)?;
        let Some(response @ Value::Map(_)) = review.remove("response") else {
            return Err(CallError::NoResponse);
        };
        // `v1beta1` did not ask a webhook to repeat the kind and the uid.
        if api_version.ends_with("/v1") {
            if review.api_version() != api_version || review.kind() != *kind {
                return Err(CallError::WrongKind {
                    api_version: api_version.clone(),
                    kind,
                });
            }
            if response["uid"] != uid.as_str() {
                return Err(CallError::WrongUid {
                    expected: uid,
                    given: response["uid"].to_string(),
                });
            }
        }
        Ok(response)
    }
}

/// An `AdmissionResponse`, as the webhook sent it.
pub(super) struct Response(pub Value);

impl Response {
    /// Checks the types of the fields, and the rules that `v1` has for a patch.
    pub(super) fn check(&self, version: &str, mutates: bool) -> Result<(), CallError> {
        let Self(response) = self;
        let samples = [
            ("allowed", Value::from(false)),
            ("status", Value::map()),
            ("warnings", value!([])),
            ("patch", Value::from("")),
            ("patchType", Value::from("")),
        ];
        for (field, sample) in samples {
            let expected = sample.type_name();
            let given = response[field].type_name();
            if !response[field].is_null() && given != expected {
                return Err(CallError::WrongType {
                    field,
                    expected,
                    given,
                });
            }
        }
        if version != "v1" {
            return Ok(());
        }
        let has_patch = !response["patch"].text().is_empty();
        match (has_patch, response["patchType"].as_str()) {
            (false, None) => Ok(()),
            _ if !mutates => Err(CallError::PatchFromValidatingWebhook),
            (true, Some("JSONPatch")) => Ok(()),
            (true, Some(other)) => Err(CallError::UnsupportedPatchType(other.to_owned())),
            (true, None) => Err(CallError::NoPatchType),
            (false, Some(_)) => Err(CallError::NoPatch),
        }
    }

    pub(super) fn is_allowed(&self) -> bool {
        self.0["allowed"].as_bool() == Some(true)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.0["warnings"]
            .items()
            .iter()
            .map(Value::text)
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    }

    /// The operations of the JSON patch.
    pub(super) fn patch(&self) -> Result<Vec<Value>, CallError> {
        let encoded = &self.0["patch"];
        if encoded.text().is_empty() {
            return Ok(Vec::new());
        }
        let bytes = Bytes::decode(encoded).ok_or(CallError::PatchNotBase64)?;
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        let is_operation = |item: &Value| item.as_map().is_some();
        match json::parse(&bytes) {
            Ok(Value::Null) => Ok(Vec::new()),
            Ok(Value::List(operations)) if operations.iter().all(is_operation) => Ok(operations),
            _ => Err(CallError::NotAJsonPatch),
        }
    }

    /// The error that the client gets for a request that is not allowed.
    pub(super) fn denial(&self, webhook: &str) -> Status {
        let status = &self.0["status"];
        let details = &status["details"];
        // A denial is a failure, whatever code the webhook names.
        let code = match status["code"].as_int().map(u16::try_from) {
            Some(Ok(code @ 400..1000)) => code,
            _ => 400,
        };
        let why = match (status["message"].text(), status["reason"].text()) {
            ("", "") => " without explanation".to_owned(),
            ("", why) | (why, _) => format!(": {why}"),
        };
        let denial = Status::new(
            code,
            status["reason"].text(),
            format_args!("admission webhook {webhook:?} denied the request{why}"),
        );
        if details.is_null() {
            return denial;
        }
        let cause = |cause: &Value| {
            Cause::new(
                cause["reason"].text(),
                cause["message"].text(),
                cause["field"].text(),
            )
        };
        denial
            .about(
                GroupName::new(details["group"].text(), details["kind"].text()),
                details["name"].text(),
            )
            .caused_by(details["causes"].items().iter().map(cause))
            .retry_after(
                details["retryAfterSeconds"]
                    .as_int()
                    .and_then(|seconds| seconds.try_into().ok())
                    .unwrap_or(0),
            )
    }
}
