//! The messages that go to a webhook and come back. An error here is the webhook's failure, in
//! words.

use skeg_egress::{Destination, Egress, Limits};
use skeg_object::{Cause, GroupName, Status, Str, Value, join_api_version, json, value};
use skeg_schema::{Bytes, List, Text};

/// The first of a webhook's review versions that exists. Validation has made sure that there is
/// one.
pub(super) fn preferred_version(versions: List<'_, Text<'_>>) -> &'static str {
    versions
        .strs()
        .find_map(|version| {
            ["v1", "v1beta1"]
                .into_iter()
                .find(|known| *known == version)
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

    /// Sends `request`, and gives the `response` to it.
    pub(super) async fn exchange(
        &self,
        egress: &Egress,
        destination: &Destination,
        mut request: Value,
        limits: Limits,
    ) -> Result<Value, String> {
        let Self { api_version, kind } = self;
        let uid = uuid::Uuid::new_v4().to_string();
        request.set("uid", uid.as_str());
        let body =
            json::to_vec(&value!({"apiVersion": api_version, "kind": (*kind), "request": request}));
        // A conversion sends back as much as it was sent.
        let limits = Limits {
            answer_size: limits.answer_size.max(4 * body.len()),
            ..limits
        };
        let answer = egress
            .post(destination, body.into(), limits)
            .await
            .map_err(|error| error.to_string())?;

        let mut review =
            json::parse(&answer).map_err(|error| format!("the answer is not JSON: {error}"))?;
        let response = review
            .remove("response")
            .filter(|response| response.as_map().is_some());
        let response = response.ok_or("webhook response was absent")?;
        if api_version.ends_with("/v1") {
            if (review.api_version(), review.kind()) != (api_version, kind) {
                return Err(format!(
                    "expected webhook response of {api_version}, Kind={kind}"
                ));
            }
            if response["uid"] != uid.as_str() {
                return Err(format!(
                    "expected response.uid={uid:?}, got {}",
                    response["uid"]
                ));
            }
        }
        Ok(response)
    }
}

/// An `AdmissionResponse`.
pub(super) struct Response(pub Value);

impl Response {
    /// Checks the types of the fields, and the rules that `v1` has for a patch.
    pub(super) fn check(&self, version: &str, mutates: bool) -> Result<(), String> {
        let text = Value::from("");
        let samples = [
            ("allowed", &false.into()),
            ("status", &Value::map()),
            ("warnings", &value!([])),
        ];
        for (field, sample) in samples
            .into_iter()
            .chain([("patch", &text), ("patchType", &text)])
        {
            let given = &self.0[field];
            if !given.is_null() && given.type_name() != sample.type_name() {
                return Err(format!(
                    "response.{field} must be {}, not {}",
                    sample.type_name(),
                    given.type_name()
                ));
            }
        }
        let fault = match (
            !self.0["patch"].text().is_empty(),
            self.0["patchType"].as_str(),
        ) {
            _ if version != "v1" => return Ok(()),
            (false, None) => return Ok(()),
            _ if !mutates => {
                "validating webhook may not return response.patch or response.patchType"
            }
            (true, Some("JSONPatch")) => return Ok(()),
            (true, None) => "webhook returned response.patch but not response.patchType",
            (true, Some(other)) => return Err(format!("unsupported patch type {other:?}")),
            (false, Some(_)) => "webhook returned response.patchType but not response.patch",
        };
        Err(fault.to_owned())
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

    /// The operations of the JSON patch. That of a webhook that only validates does not count.
    pub(super) fn patch(&self, mutates: bool) -> Result<Vec<Value>, String> {
        if !mutates || self.0["patch"].text().is_empty() {
            return Ok(Vec::new());
        }
        let bytes = Bytes::decode(&self.0["patch"]).ok_or("response.patch is not base64")?;
        match json::parse(&bytes) {
            _ if bytes.is_empty() => Ok(Vec::new()),
            Ok(Value::Null) => Ok(Vec::new()),
            Ok(Value::List(operations))
                if operations
                    .iter()
                    .all(|operation| operation.as_map().is_some()) =>
            {
                Ok(operations)
            }
            _ => Err(
                "received undecodable patch in webhook response: it is not a JSON patch".to_owned(),
            ),
        }
    }

    /// The error that the client gets for a request that is not allowed.
    pub(super) fn denial(&self, webhook: &str) -> Status {
        let status = &self.0["status"];
        let details = &self.0["status"]["details"];
        let code = status["code"]
            .as_int()
            .and_then(|code| u16::try_from(code).ok());
        let why = [&status["message"], &status["reason"]]
            .into_iter()
            .map(Value::text)
            .find(|why| !why.is_empty());
        let why = why.map_or_else(
            || " without explanation".to_owned(),
            |why| format!(": {why}"),
        );
        let denial = Status::new(
            code.filter(|code| (400..1000).contains(code))
                .unwrap_or(400),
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
