//! The audit log and the audit webhook.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use skeg_object::{Value, json, value};
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, eventually};
use crate::load::silent_webhook;
use crate::server::Server;
use crate::service::Service;

const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
- {level: None, nonResourceURLs: [/version]}
- {level: Metadata, resources: [{resources: [secrets]}], omitStages: [RequestReceived]}
- {level: RequestResponse}
";

struct Audited {
    server: Server,
    folder: TempDir,
}

impl Audited {
    fn start(launch: fn(&[&str]) -> Server, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let [policy, log] =
            ["policy", "logs/audit.log"].map(|name| folder.path().join(name).display().to_string());
        fs::write(&policy, POLICY).unwrap();
        Self {
            server: launch(
                &[
                    &["--audit-policy-file", &policy, "--audit-log-path", &log],
                    flags,
                ]
                .concat(),
            ),
            folder,
        }
    }

    fn text(&self) -> String {
        fs::read_to_string(self.folder.path().join("logs/audit.log")).unwrap()
    }

    /// The audit events whose line contains this text.
    fn events(&self, text: &str) -> Vec<Value> {
        let log = self.text();
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n') && line.contains(text));
        lines
            .map(|line| json::parse(line.as_bytes()).unwrap())
            .collect()
    }

    /// Waits until the request with this audit ID is recorded at `stages`, and compares its last
    /// event with `fields`. That is a YAML map whose keys are paths, with `|` between their steps.
    #[track_caller]
    fn assert_recorded(&self, request: &str, id: &str, stages: &str, fields: &str) {
        eventually(|| {
            let events = self.events(id);
            let found: Vec<_> = events.iter().map(|event| event["stage"].text()).collect();
            if found.join(" ") == stages {
                Ok(())
            } else {
                Err(format!("{request}: {found:?}"))
            }
        })
        .unwrap();
        let last = self.events(id).pop().unwrap_or_default();
        for (keys, expected) in skeg_schema::yaml::parse(fields.as_bytes())
            .unwrap()
            .entries()
        {
            assert_eq!(
                last.at(keys.split('|')).unwrap_or(&Value::Null),
                expected,
                "{keys} in {last}"
            );
        }
    }
}

#[test]
fn each_request_is_recorded_at_the_stages_and_level_that_the_policy_gives_it() {
    let audited = Audited::start(Server::with, &[]);
    let admin = audited.server.admin();
    drop(silent_webhook(&admin, 30));
    let bob = admin.with("Impersonate-User", "bob");
    let stranger = audited.server.stranger().bearing("wrong");
    let patcher = admin.with("Content-Type", "application/merge-patch+json");
    let proxied = admin.with("X-Forwarded-For", "10.1.1.1, x");
    let one = &format!("{CONFIG_MAPS}/a");
    let named = r#"{"metadata": {"name": "a"}}"#;
    let usual = "RequestReceived ResponseComplete";
    let cases = [
        (
            &admin,
            "POST",
            CONFIG_MAPS,
            named,
            usual,
            "
            objectRef: {resource: configmaps, namespace: default, name: a, apiVersion: v1}
            responseStatus: {metadata: {}, code: 201}
            requestObject: {kind: ConfigMap, apiVersion: v1, metadata: {name: a}}
            annotations|authorization.k8s.io/decision: allow
            annotations|failed-open.mutation.webhook.admission.k8s.io/round_0_index_0: silent.example.com
            responseObject|metadata|name: a
            responseObject|metadata|managedFields: null",
        ),
        (&patcher, "PATCH", one, r#"{"data": {"a": "b"}}"#, usual, "{verb: patch, requestObject: {data: {a: b}}}"),
        (
            &proxied,
            "GET",
            CONFIG_MAPS,
            "",
            usual,
            "{responseObject|kind: ConfigMapList, sourceIPs: [10.1.1.1, 127.0.0.1]}",
        ),
        (&admin, "DELETE", one, "", usual, "{responseStatus|status: Success, requestObject: null}"),
        (
            &admin,
            "POST",
            "/api/v1/namespaces/default/secrets",
            named,
            "ResponseComplete",
            "
            {level: Metadata, objectRef|name: a, requestObject: null, responseObject: null}",
        ),
        (
            &bob,
            "GET",
            one,
            "",
            usual,
            "
            impersonatedUser: {username: bob, groups: ['system:authenticated']}
            user|groups: ['system:masters', 'system:authenticated']
            responseStatus|reason: Forbidden
            annotations|authorization.k8s.io/decision: forbid",
        ),
        (&stranger, "GET", one, "", "ResponseStarted", "{user: {}, responseStatus|code: 401}"),
        (
            &admin,
            "GET",
            "/api/v1/pods?watch=1&timeoutSeconds=1",
            "",
            "RequestReceived ResponseStarted ResponseComplete",
            "
            {verb: watch, responseObject: null}",
        ),
        (&admin, "GET", "/readyz", "", usual, "{objectRef: null, requestURI: /readyz}"),
        (&admin, "GET", "/version", "", "", "{}"),
    ];
    for (client, method, path, body, stages, fields) in cases {
        let id = client.send(method, path, body).header("Audit-ID");
        audited.assert_recorded(&format!("{method} {path}"), &id, stages, fields);
    }
}

#[test]
fn a_client_may_choose_the_audit_id() {
    let audited = Audited::start(Server::with, &[]);
    let admin = audited.server.admin();
    assert_eq!(
        admin
            .with("Audit-ID", "mine")
            .get("/readyz")
            .header("Audit-ID"),
        "mine"
    );
    assert_eq!(audited.events(r#""auditID":"mine""#).len(), 2);
}

#[test]
fn the_writes_of_controllers_are_recorded_and_a_stop_loses_no_buffered_event() {
    let mut audited = Audited::start(Server::whole, &["--audit-log-mode", "batch"]);
    let account = "/api/v1/namespaces/default/serviceaccounts";
    let made = |event: &Value| {
        event["responseStatus"]["code"] == value!(201) && event["objectRef"]["name"] == "default"
    };
    eventually(|| {
        audited
            .events(account)
            .iter()
            .any(made)
            .then_some(())
            .ok_or_else(|| audited.text())
    })
    .unwrap();
    let event = audited.events(account).into_iter().find(made).unwrap();
    assert_eq!(
        event["user"]["username"],
        "system:serviceaccount:kube-system:service-account-controller"
    );
    assert!(
        event["annotations"]["authorization.k8s.io/reason"]
            .text()
            .starts_with("RBAC: allowed by")
    );

    let id = audited.server.admin().get("/readyz").header("Audit-ID");
    audited.server.stop(Signal::TERM);
    assert_eq!(audited.events(&id).len(), 2);
}

#[test]
fn a_large_event_loses_its_objects_and_in_strict_mode_a_request_that_cannot_be_recorded_fails() {
    for (mode, code) in [("blocking", 404), ("blocking-strict", 500)] {
        let flags = [
            "--audit-log-truncate-enabled",
            "--audit-log-truncate-max-event-size=3000",
            "--audit-log-mode",
            mode,
        ];
        let audited = Audited::start(Server::with, &flags);
        let admin = audited.server.admin();
        admin.create(
            CONFIG_MAPS,
            value!({"metadata": {"name": "a"}, "data": {"a": ("x".repeat(3000))}}),
        );
        let event = &audited.events("audit.k8s.io/truncated")[0];
        assert!(event["objectRef"]["name"] == "a" && event["requestObject"].is_null());
        assert_eq!(admin.get(&"/a".repeat(2000)).code, code);
    }
}

#[test]
fn the_legacy_format_keeps_a_users_text_inside_its_quotes() {
    let audited = Audited::start(Server::with, &["--audit-log-format", "legacy"]);
    audited
        .server
        .stranger()
        .with("User-Agent", "a\" b")
        .with("Audit-ID", "1")
        .get("/api/v1/namespaces/a%0Ab/pods");
    let expected = r#" AUDIT: id="1" stage="ResponseComplete" ip="127.0.0.1" method="list" user="system:anonymous" groups="\"system:unauthenticated\"" as="<self>" asgroups="<lookup>" user-agent="a\" b" namespace="a\nb" uri="/api/v1/namespaces/a%0Ab/pods" response="403""#;
    assert!(
        audited.text().trim_end().ends_with(expected),
        "{}",
        audited.text()
    );
}

/// The names in the `objectRef` of the ConfigMaps' events that a webhook has got, for each request.
fn config_maps_in(lists: &[Value]) -> Vec<Vec<&str>> {
    let names = lists.iter().map(|list| {
        assert_eq!(
            (list.api_version(), list.kind()),
            ("audit.k8s.io/v1", "EventList")
        );
        let events = list["items"].items().iter();
        events
            .map(|event| event["objectRef"]["name"].text())
            .collect()
    });
    names.collect()
}

fn with_webhook(webhook: &Service, omitted_stage: &str, flags: &[&str]) -> Server {
    let policy = format!(
        "{{apiVersion: audit.k8s.io/v1, kind: Policy, omitStages: [{omitted_stage}], \
         rules: [{{level: Metadata, namespaces: [default], resources: [{{resources: [configmaps]}}]}}]}}"
    );
    let policy = format!("--audit-policy-file={}", webhook.write("policy", policy));
    let kubeconfig = format!("--audit-webhook-config-file={}", webhook.kubeconfig());
    let common = [&policy, &kubeconfig, "--audit-webhook-initial-backoff=1ms"];
    Server::with(&[&common, flags].concat())
}

#[test]
fn a_webhook_gets_batches_in_order_again_after_a_failure_and_the_last_at_a_stop() {
    let has_failed = AtomicBool::new(false);
    let webhook = Service::start(move |_, _| match has_failed.swap(true, Ordering::Relaxed) {
        true => (200, value!({})),
        false => (503, value!({})),
    });
    let flags = [
        "--audit-webhook-batch-max-size=2",
        "--audit-webhook-batch-max-wait=1h",
    ];
    let mut server = with_webhook(&webhook, "ResponseComplete", &flags);
    for name in ["a", "b", "c"] {
        server
            .admin()
            .get(&format!("{CONFIG_MAPS}/{name}"))
            .expect(404);
    }
    server.stop(Signal::TERM);
    assert_eq!(
        config_maps_in(&webhook.received()),
        [vec!["a", "b"], vec!["a", "b"], vec!["c"]]
    );
}

#[test]
fn a_strict_webhook_that_refuses_an_arrival_stops_the_request() {
    let webhook =
        Service::start(
            |_, list| match list["items"].items()[0]["objectRef"]["name"].text() {
                "refused" => (403, value!({})),
                _ => (200, value!({})),
            },
        );
    let server = with_webhook(
        &webhook,
        "ResponseComplete",
        &["--audit-webhook-mode=blocking-strict"],
    );
    let codes =
        ["taken", "refused"].map(|name| server.admin().get(&format!("{CONFIG_MAPS}/{name}")).code);
    assert_eq!(codes, [404, 500]);
    assert_eq!(
        config_maps_in(&webhook.received()),
        [["taken"], ["refused"]]
    );
}
