//! Flow control, time limits, metrics, and the log of slow requests.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use skeg_object::{Value, value};

use crate::client::{Answer, CONFIG_MAPS, Client, eventually};
use crate::server::{Server, first_line, signal, up};

const FLOW: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

/// A webhook on ConfigMaps that never answers. Each call lasts until its connection is dropped.
pub(crate) fn silent_webhook(admin: &Client, seconds: i64) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = value!({
        "name": "silent.example.com",
        "clientConfig": {"url": (format!("https://{}", listener.local_addr().unwrap()))},
        "rules": [{
            "operations": ["CREATE"],
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["configmaps"],
        }],
        "failurePolicy": "Ignore",
        "timeoutSeconds": seconds,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    admin.create(
        path,
        value!({"metadata": {"name": "silent"}, "webhooks": [webhook]}),
    );
    listener
}

/// An ordinary user, who may do anything.
fn ann(admin: &Client) -> Client {
    let binding = value!({
        "metadata": {"name": "ann"}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "ann"}],
    });
    admin.create(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        binding,
    );
    admin.with("Impersonate-User", "ann")
}

fn post(client: &Client, query: &str) -> Answer {
    client.send(
        "POST",
        &format!("{CONFIG_MAPS}{query}"),
        r#"{"metadata": {"generateName": "a"}}"#,
    )
}

/// Runs `meanwhile` while a write of the client is under way.
fn while_writing(client: &Client, webhook: &TcpListener, meanwhile: impl FnOnce(TcpStream)) {
    std::thread::scope(|scope| {
        scope.spawn(|| post(client, "").expect(201));
        meanwhile(webhook.accept().unwrap().0);
    });
}

#[track_caller]
fn shows(admin: &Client, series: &str) {
    let check = || {
        Some(admin.get("/metrics").text())
            .filter(|page| !page.contains(series))
            .map_or(Ok(()), Err)
    };
    eventually(check).unwrap_or_else(|page| panic!("{series} is not in\n{page}"));
}

#[test]
fn a_write_counts_its_parse_and_its_encode() {
    let server = Server::start();
    let admin = server.admin();
    let counts = || {
        let page = admin.get("/metrics").text();
        ["parses", "encodes", "map_copies"].map(|what| {
            let series = format!("skeg_object_{what}_total ");
            let count = page.lines().find_map(|line| line.strip_prefix(&series));
            count.unwrap().parse::<u64>().unwrap()
        })
    };
    let [parses_before, encodes_before, _] = counts();
    for _ in 0..20 {
        post(&admin, "").expect(201);
    }
    let [parses, encodes, map_copies] = counts();
    assert!(parses >= parses_before + 20, "{parses}");
    assert!(encodes >= encodes_before + 20, "{encodes}");
    assert!(map_copies > 0);
}

/// Gives Ann a priority level of one seat. Returns the UIDs of her FlowSchema and of that level.
fn confine(admin: &Client, response: Value) -> [String; 2] {
    let limited = value!({"nominalConcurrencyShares": 0, "limitResponse": response});
    let rule = value!({
        "subjects": [{"kind": "User", "user": {"name": "ann"}}],
        "resourceRules": [{
            "verbs": ["*"],
            "apiGroups": ["*"],
            "resources": ["*"],
            "namespaces": ["*"],
        }],
    });
    let specs = [
        (
            "flowschemas",
            value!({"priorityLevelConfiguration": {"name": "ann"}, "rules": [rule]}),
        ),
        (
            "prioritylevelconfigurations",
            value!({"type": "Limited", "limited": limited}),
        ),
    ];
    specs.map(|(plural, mut spec)| {
        if let Some(limited) = spec.get_mut("limited") {
            limited.set("borrowingLimitPercent", 0);
        }
        admin
            .create(
                &format!("{FLOW}/{plural}"),
                value!({"metadata": {"name": "ann"}, "spec": spec}),
            )
            .uid()
            .to_owned()
    })
}

#[test]
fn a_full_level_refuses_its_own_requests_and_no_others() {
    let server = Server::start();
    let admin = server.admin();
    let ann = ann(&server.admin());
    let uids = confine(&admin, value!({"type": "Reject"}));
    let webhook = silent_webhook(&admin, 30);
    // A watch has its seat only while it starts.
    let _watch = ann.watch(&format!("{CONFIG_MAPS}?watch=1"));
    shows(
        &admin,
        r#"apiserver_flowcontrol_current_executing_seats{flow_schema="ann",priority_level="ann"} 0"#,
    );
    while_writing(&ann, &webhook, |_call| {
        let refused = ann.get(CONFIG_MAPS);
        assert_eq!(
            (refused.code, refused.header("Retry-After")),
            (429, "1".into())
        );
        assert_eq!(
            ["FlowSchema", "PriorityLevel"]
                .map(|it| refused.header(&format!("X-Kubernetes-PF-{it}-UID"))),
            uids
        );
        assert_eq!(
            [ann.get("/version").code, admin.get(CONFIG_MAPS).code],
            [200, 200]
        );
    });
    ann.get(CONFIG_MAPS).expect(200);
    shows(
        &admin,
        r#"rejected_requests_total{flow_schema="ann",priority_level="ann",reason="concurrency-limit"} 1"#,
    );
}

#[test]
fn a_queued_request_runs_when_a_seat_is_free_unless_it_has_waited_too_long() {
    let server = Server::with(&["--request-timeout", "4m"]);
    let admin = server.admin();
    let ann = ann(&server.admin());
    confine(
        &admin,
        value!({"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 1}}),
    );
    while_writing(&ann, &silent_webhook(&admin, 30), |call| {
        assert_eq!(ann.get(&format!("{CONFIG_MAPS}?timeout=2s")).code, 429);
        std::thread::scope(|scope| {
            scope.spawn(|| ann.get(CONFIG_MAPS).expect(200));
            shows(
                &admin,
                r#"current_inqueue_requests{flow_schema="ann",priority_level="ann"} 1"#,
            );
            assert_eq!(ann.get(CONFIG_MAPS).code, 429);
            drop(call);
        });
    });
    for reason in ["time-out", "queue-full"].iter() {
        shows(&admin, &format!(r#"reason="{reason}"}} 1"#));
    }
}

#[test]
fn without_fairness_reads_and_writes_have_plain_limits_that_spare_administrators() {
    let server = Server::with(&[
        "--enable-priority-and-fairness=false",
        "--max-mutating-requests-inflight",
        "1",
    ]);
    let admin = server.admin();
    let ann = ann(&server.admin());
    while_writing(&ann, &silent_webhook(&admin, 30), |_call| {
        let delete = |client: &Client| {
            client
                .send("DELETE", &format!("{CONFIG_MAPS}/none"), "")
                .code
        };
        assert_eq!(
            [delete(&ann), delete(&admin), ann.get(CONFIG_MAPS).code],
            [429, 404, 200]
        );
    });
}

#[test]
fn a_large_list_is_whole_in_every_shape_and_takes_seats_by_its_size() {
    let server = Server::start();
    let admin = server.admin();
    let ann = ann(&server.admin());
    let object = value!({"metadata": {"generateName": "a"}, "data": {"a": ("x".repeat(45_000))}});
    for _ in 0..10 {
        drop(admin.create(CONFIG_MAPS, object.clone()));
    }
    assert_eq!(ann.get(CONFIG_MAPS).expect(200)["items"].items().len(), 10);
    shows(
        &admin,
        r#"work_estimated_seats_sum{flow_schema="global-default",priority_level="global-default"} 5"#,
    );
    let shapes = [
        ("json;as=Table;g=meta.k8s.io;v=v1", "", "rows"),
        (
            "json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            "",
            "items",
        ),
        ("json", "?pretty=1", "items"),
        ("yaml", "", "items"),
    ];
    for (shape, query, field) in shapes {
        let answer = ann
            .with("Accept", &format!("application/{shape}"))
            .get(&format!("{CONFIG_MAPS}{query}"));
        assert_eq!(
            skeg_schema::yaml::parse(&answer.body).unwrap()[field]
                .items()
                .len(),
            10,
            "{shape}"
        );
    }
    shows(
        &admin,
        r#"current_executing_seats{flow_schema="global-default",priority_level="global-default"} 0"#,
    );
}

#[test]
fn a_request_ends_at_its_own_time_limit_or_the_servers() {
    for (flag, query) in [("5m", "?timeout=50ms"), ("3s", "?timeout=1h")] {
        let server = Server::with(&["--request-timeout", flag]);
        let _webhook = silent_webhook(&server.admin(), 30);
        assert_eq!(
            post(&server.admin(), query).expect(504)["reason"],
            "Timeout"
        );
        assert!(
            post(&server.admin(), "?timeout=soon").expect(400)["message"]
                .text()
                .contains("invalid timeout")
        );
    }
}

#[test]
fn metrics_count_requests_admission_and_storage_under_names_that_clients_cannot_choose() {
    let server = Server::start();
    let admin = server.admin();
    drop(silent_webhook(&admin, 30));
    post(&admin, "").expect(201);
    let watch = admin.watch(&format!("{CONFIG_MAPS}?watch=1"));
    for path in [
        "/zzz",
        "/apis/zzz/v1/zzz",
        "/api/v1/namespaces/zzz/pods/zzz/zzz",
        "/api/v1/pods?dryRun=zzz",
    ] {
        admin.get(path);
    }
    let watches = r#"apiserver_longrunning_requests{component="apiserver",group="",resource="configmaps",scope="namespace",subresource="",verb="WATCH",version="v1"}"#;
    let expected = [
        r#"apiserver_request_total{code="201",component="apiserver",dry_run="",group="",resource="configmaps",scope="resource",subresource="",verb="POST",version="v1"} 1"#,
        &format!("{watches} 1"),
        r#"apiserver_current_inflight_requests{request_kind="readOnly"} 1"#,
        r#"apiserver_admission_webhook_fail_open_count{name="silent.example.com",type="admit"} 1"#,
        r#"controller_admission_duration_seconds_count{name="MutatingAdmissionWebhook",operation="CREATE",rejected="false",type="admit"}"#,
        r#"etcd_request_duration_seconds_bucket{group="",operation="create",resource="configmaps",le="+Inf"}"#,
        r#"apiserver_storage_objects{resource="namespaces"} 4"#,
        r#"apiserver_flowcontrol_nominal_limit_seats{priority_level="workload-low"} 245"#,
        r#"apiserver_flowcontrol_lower_limit_seats{priority_level="workload-low"} 24"#,
        "\nprocess_resident_memory_bytes ",
    ];
    for series in expected.iter() {
        shows(&admin, series);
    }
    assert!(!admin.get("/metrics").text().contains("zzz"));
    assert_eq!(server.stranger().get("/metrics").code, 403);
    drop(watch);
    shows(&admin, &format!("{watches} 0"));
}

#[test]
fn a_slow_request_logs_where_its_time_went() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = up(folder.path(), &["--api-only"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    first_line(&mut child);
    let kubeconfig = folder.path().join("kubeconfig");
    let admin = Client::new(&kubeconfig, Some(&kubeconfig));
    let _webhook = silent_webhook(&admin, 1);
    let answer = post(&admin, "?fieldManager=slow");
    signal(&mut child, Signal::TERM);

    let log = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    let line = log
        .lines()
        .find(|line| line.contains("fieldManager=slow"))
        .expect(&log);
    let millis = |name: &str| {
        line.split_once(name)
            .and_then(|(_, rest)| rest.split_once("ms")?.0.parse::<u32>().ok())
    };
    assert!(
        millis(r#"mutating webhook "silent.example.com" "#) >= Some(1000),
        "{line}"
    );
    assert!(
        ["queue ", "store ", "encoding "]
            .into_iter()
            .all(|phase| millis(phase).is_some()),
        "{line}"
    );
    assert!(
        line.contains(&format!(
            "request_bytes=35 response_bytes={}",
            answer.body.len()
        )),
        "{line}"
    );
}
