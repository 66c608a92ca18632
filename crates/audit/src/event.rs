//! The audit event of one request. It is filled in as the request proceeds, and is written to the
//! backends at each stage.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use skeg_object::{Access, Str, Time, User, Value, json, value};

use crate::policy::RequestAuditConfig;
use crate::{Audit, Format, Level, Mode, Stage};

const MAX_USER_AGENT_BYTES: usize = 1024;

/// What an audit event records about the source of a request.
pub struct Origin {
    /// The audit ID.
    pub id: Str,
    /// The path and query of the request.
    pub uri: String,
    /// The source IPs: those that forwarding headers claim, and last the peer's.
    pub addresses: Vec<IpAddr>,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// When the request arrived.
    pub received: Time,
}

/// An `audit.k8s.io/v1` Event that is being assembled.
pub struct Event {
    audit: Arc<Audit>,
    config: RequestAuditConfig,
    origin: Origin,
    verb: Str,
    user: Value,
    /// The `objectRef`, or null for a non-resource path.
    target: Value,
    /// The `responseStatus`, or null until the response has started.
    status: Value,
    annotations: BTreeMap<String, String>,
    /// The `impersonatedUser`, as a UserInfo.
    pub impersonated: Option<Value>,
    /// The verb that allowed a constrained impersonation.
    pub impersonation_constraint: Option<String>,
    /// The `requestObject`, as JSON. Set it only if [`Self::level`] asks for it.
    pub request: Option<Vec<u8>>,
    /// The `responseObject`, as JSON. Set it only if [`Self::level`] asks for it.
    pub response: Option<Vec<u8>>,
}

impl Event {
    pub(crate) fn new(
        audit: Arc<Audit>,
        config: RequestAuditConfig,
        user: Option<&User>,
        access: &Access<'_>,
        mut origin: Origin,
    ) -> Self {
        if origin.user_agent.len() > MAX_USER_AGENT_BYTES {
            let end = origin.user_agent.floor_char_boundary(MAX_USER_AGENT_BYTES);
            origin.user_agent.replace_range(end.., "...TRUNCATED");
        }
        let verb = access.verb.into();
        let user = user.map_or_else(Value::map, User::to_value);

        let mut event = Self {
            audit,
            config,
            origin,
            verb,
            user,
            target: Default::default(),
            status: Default::default(),
            annotations: Default::default(),
            impersonated: Default::default(),
            impersonation_constraint: None,
            request: Default::default(),
            response: Default::default(),
        };
        if access.is_resource() {
            let Access {
                group,
                version,
                resource,
                subresource,
                namespace,
                name,
                ..
            } = *access;
            event.fill_object_ref([
                ("apiGroup", group),
                ("apiVersion", version),
                ("resource", resource),
            ]);
            event.fill_object_ref([
                ("subresource", subresource),
                ("namespace", namespace),
                ("name", name),
            ]);
        }
        event
    }

    /// Returns the level that the policy chose for this request.
    pub fn level(&self) -> Level {
        self.config.level
    }

    /// Whether the policy asks to leave `managedFields` out of the recorded objects.
    pub fn omits_managed_fields(&self) -> bool {
        self.config.omits_managed_fields
    }

    /// Completes the `objectRef` from the request's object, with the fields that the path did not
    /// give.
    pub fn identify(&mut self, object: &Value) {
        self.fill_object_ref(
            ["namespace", "name", "uid", "resourceVersion"]
                .map(|key| (key, object["metadata"][key].text())),
        );
    }

    /// Sets the fields of the `objectRef` that are still unset, skipping empty values.
    fn fill_object_ref<const N: usize>(&mut self, fields: [(&str, &str); N]) {
        for (key, text) in fields {
            if !text.is_empty() && self.target[key].is_null() {
                self.target.set(key, text);
            }
        }
    }

    /// Adds an annotation, unless the key already has a value.
    pub fn annotate(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.annotations
            .entry(key.into())
            .or_insert_with(|| value.into());
    }

    /// Records the Status object that is the response.
    pub fn set_status(&mut self, status: &Value) {
        let fields =
            ["status", "message", "reason", "details"].map(|key| (key, status[key].clone()));
        self.status
            .make_map()
            .extend(fields.into_iter().filter(|(_, value)| !value.is_null()));
    }

    /// Records the HTTP status code of the response.
    pub fn set_code(&mut self, code: u16) {
        self.status
            .make_map()
            .extend([("metadata", Value::map()), ("code", i64::from(code).into())]);
    }

    /// Writes the event as it stands, unless the policy omits this stage.
    ///
    /// Returns `false` if the request must be rejected, because a backend is strict and could not
    /// record its arrival.
    pub fn write(&self, stage: Stage) -> bool {
        if self.config.omitted_stages.contains(&stage) {
            return true;
        }
        let audit = &self.audit;
        audit.events.inc();
        let mut has_strict_loss = false;
        if let Some(log) = &audit.log {
            let line = match log.format {
                Format::Legacy => Some(self.legacy_line(stage)),
                Format::Json => self.json_within(stage, log.max_event_bytes),
            };
            has_strict_loss |= !log.write(line) && log.mode == Mode::BlockingStrict;
        }
        if let Some(webhook) = &audit.webhook {
            let event = self.json_within(stage, webhook.options.max_event_bytes);
            has_strict_loss |=
                !webhook.write(event) && webhook.options.mode == Mode::BlockingStrict;
        }
        let is_refused = has_strict_loss && stage == Stage::RequestReceived;
        audit.rejections.inc_by(is_refused.into());
        !is_refused
    }

    /// The event in JSON, truncated if need be. `None` if it is too large even then.
    fn json_within(&self, stage: Stage, max_bytes: Option<usize>) -> Option<Vec<u8>> {
        let fits = |line: &Vec<u8>| max_bytes.is_none_or(|most| line.len() <= most);
        let whole = Some(self.json_line(stage, false)).filter(fits);
        whole.or_else(|| Some(self.json_line(stage, true)).filter(fits))
    }

    /// Encodes the event as a line of JSON. A `truncated` one lacks the request and response
    /// objects.
    fn json_line(&self, stage: Stage, truncated: bool) -> Vec<u8> {
        let Origin {
            id,
            uri,
            addresses,
            user_agent,
            received,
        } = &self.origin;
        let now = if stage == Stage::RequestReceived {
            *received
        } else {
            Time::now()
        };
        let mut annotations = Value::Null;
        for (key, text) in self.annotations.iter() {
            annotations.set(key, text.as_str());
        }
        if truncated {
            annotations.set("audit.k8s.io/truncated", "true");
        }
        let addresses = (!addresses.is_empty())
            .then(|| addresses.iter().map(IpAddr::to_string).collect::<Value>());
        let constraint = self.impersonation_constraint.as_deref();
        let authentication = constraint.map(|verb| value!({"impersonationConstraint": verb}));
        let fields = [
            ("level", &self.level().name().into()),
            ("auditID", &value!(id)),
            ("stage", &format!("{stage:?}").into()),
            ("requestURI", &uri.as_str().into()),
            ("verb", &value!((&self.verb))),
            ("user", &self.user),
            ("impersonatedUser", &self.impersonated.clone().into()),
            ("authenticationMetadata", &authentication.into()),
            ("sourceIPs", &addresses.into()),
            (
                "userAgent",
                &Some(user_agent.as_str())
                    .filter(|agent| !agent.is_empty())
                    .into(),
            ),
            ("objectRef", &self.target),
            ("responseStatus", &self.status),
            (
                "requestReceivedTimestamp",
                &received.to_micro_string().into(),
            ),
            ("stageTimestamp", &now.to_micro_string().into()),
            ("annotations", &annotations),
        ];
        let mut line = Vec::with_capacity(1024);
        line.extend_from_slice(br#"{"kind":"Event","apiVersion":"audit.k8s.io/v1""#);
        let open = |name: &str, line: &mut Vec<u8>| {
            for part in [",\"", name, "\":"] {
                line.extend(part.bytes());
            }
        };
        for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            open(name, &mut line);
            json::write(value, &mut line);
        }
        for (name, body) in [
            ("requestObject", &self.request),
            ("responseObject", &self.response),
        ] {
            if let Some(body) = body.as_ref().filter(|_| !truncated) {
                open(name, &mut line);
                line.extend_from_slice(body);
            }
        }
        line.extend_from_slice(b"}\n");
        line
    }

    /// Encodes the event as a line in upstream's legacy text format.
    fn legacy_line(&self, stage: Stage) -> Vec<u8> {
        let Origin {
            id,
            uri,
            addresses,
            user_agent,
            received,
        } = &self.origin;
        let groups = |user: &Value| {
            let quoted: Vec<_> = user["groups"]
                .items()
                .iter()
                .map(|group| format!("{:?}", group.text()))
                .collect();
            (!quoted.is_empty()).then(|| quoted.join(","))
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let other = self.impersonated.as_ref();
        let fields = [
            ("id", Some(id.to_string()), ""),
            ("stage", Some(format!("{stage:?}")), ""),
            ("ip", addresses.first().map(IpAddr::to_string), "<unknown>"),
            ("method", Some(self.verb.to_string()), ""),
            ("user", text(&self.user["username"]), "<none>"),
            ("groups", groups(&self.user), "<none>"),
            (
                "as",
                other.and_then(|other| text(&other["username"])),
                "<self>",
            ),
            ("asgroups", other.and_then(groups), "<lookup>"),
            ("user-agent", Some(user_agent.clone()), ""),
            ("namespace", text(&self.target["namespace"]), "<none>"),
            ("uri", Some(uri.clone()), ""),
            (
                "response",
                self.status["code"].as_int().map(|code| code.to_string()),
                "<deferred>",
            ),
        ];
        let fields = fields.map(|(name, text, missing)| {
            format!("{name}={:?}", text.as_deref().unwrap_or(missing))
        });
        format!(
            "{} AUDIT: {}\n",
            received.to_micro_string(),
            fields.join(" ")
        )
        .into_bytes()
    }
}
