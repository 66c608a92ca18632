//! An aggregated API, played by a mock on loopback that speaks only the older form of discovery.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use skeg_object::{Value, value};
use skeg_pki::Credential;

use crate::client::{Client, eventually};
use crate::server::Server;
use crate::streams::kubelet::read_head;

const SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";

/// Starts the mock of an aggregated API server, which answers for any group. Returns its port.
fn serve() -> u16 {
    let own = Credential::self_signed(&[]).unwrap();
    let chain = CertificateDer::pem_slice_iter(own.certificate.as_bytes())
        .flatten()
        .collect();
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_no_client_auth().with_single_cert(
        chain,
        PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap(),
    );
    let tls = Arc::new(tls.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let has_cat = Arc::new(AtomicBool::new(true));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket.unwrap());
            let has_cat = has_cat.clone();
            std::thread::spawn(move || {
                while let Ok(head) = read_head(&mut stream) {
                    let (code, body) = answer(&head, &has_cat);
                    let body = body.to_string();
                    let _ = write!(
                        stream,
                        "HTTP/1.1 {code} X\r\nLocation: /\r\nContent-Length: {}\r\n\r\n{body}",
                        body.len()
                    );
                }
            });
        }
    });
    port
}

fn answer(head: &str, has_cat: &AtomicBool) -> (u16, Value) {
    let (method, target) = head
        .split_once(" HTTP")
        .and_then(|(line, _)| line.split_once(' '))
        .unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["apis", _, _] => (
            200,
            value!({
                "resources": [{
                    "name": "cats",
                    "kind": "Cat",
                    "namespaced": true,
                    "verbs": ["list", "delete"],
                }],
            }),
        ),
        [.., "echo"] => (200, value!({"head": (head.to_lowercase())})),
        [.., "moved"] => (307, value!({})),
        [.., "zoo", "cats", "tom"]
            if method == "DELETE" && has_cat.swap(false, Ordering::SeqCst) =>
        {
            (200, value!({}))
        }
        [.., "cats"] => (
            200,
            value!({
                "items": (Vec::from_iter(has_cat.load(Ordering::SeqCst).then(|| value!({"metadata": {"name": "tom"}})))),
            }),
        ),
        [.., "default", "queue"] if query == "labelSelector=name%3Djobs" => {
            (200, value!({"items": [{"value": "10"}, {"value": "20"}]}))
        }
        [.., "default", "services", "zoo", "hits"] => (200, value!({"items": [{"value": "40"}]})),
        _ => (404, value!({})),
    }
}

fn register(admin: &Client, group: &str, version: &str, port: u16) {
    let service = value!({
        "metadata": {"name": "zoo"},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    });
    admin.send(
        "POST",
        "/api/v1/namespaces/default/services",
        service.to_string(),
    );
    let spec = value!({
        "group": group, "version": version, "groupPriorityMinimum": 17_900, "versionPriority": 1,
        "service": {"namespace": "default", "name": "zoo", "port": port},
        "insecureSkipTLSVerify": true,
    });
    admin.create(
        SERVICES,
        value!({"metadata": {"name": (format!("{version}.{group}"))}, "spec": spec}),
    );
    until(admin, &format!("{SERVICES}/{version}.{group}"), |api| {
        api["status"]["conditions"][0]["reason"] == "Passed"
    });
}

#[track_caller]
fn until(admin: &Client, path: &str, holds: impl Fn(&Value) -> bool) {
    let check = || {
        let answer = admin.get(path);
        holds(&answer.expect(answer.code))
            .then_some(())
            .ok_or_else(|| answer.text())
    };
    eventually(check).unwrap();
}

#[test]
fn the_clients_address_is_appended_to_x_forwarded_for() {
    let server = Server::start();
    register(&server.admin(), "zoo.test", "v1", serve());
    for (client, expected) in [
        (server.admin(), "127.0.0.1"),
        (
            server.admin().with("X-Forwarded-For", "10.1.1.1"),
            "10.1.1.1, 127.0.0.1",
        ),
    ] {
        let echo = client.get("/apis/zoo.test/v1/echo").expect(200);
        let head = echo["head"].text();
        assert!(
            head.contains(&format!("x-forwarded-for: {expected}\r\n")),
            "{head}"
        );
    }
}

#[test]
fn the_other_server_hears_who_asks_and_nothing_that_the_client_claims() {
    let server = Server::start();
    register(&server.admin(), "zoo.test", "v1", serve());
    let forger = server
        .admin()
        .with("Impersonate-User", "ann")
        .with("Impersonate-Group", "system:masters");
    let forger = forger
        .bearing("secret")
        .with("X-Remote-User", "forged")
        .with("X-Remote-Extra-Scope", "forged");
    let forger = forger
        .with("X-Remote-Group", "forged")
        .with("X-Remote-Uid", "forged")
        .with("Connection", "x-remote-user");
    let head = forger.get("/apis/zoo.test/v1/echo?a=%2F").expect(200)["head"]
        .text()
        .to_owned();
    assert!(
        head.starts_with("get /apis/zoo.test/v1/echo?a=%2f ")
            && head.contains("x-remote-user: ann\r\n"),
        "{head}"
    );
    assert!(
        !["forged", "secret", "impersonate"]
            .iter()
            .any(|word| head.contains(word)),
        "{head}"
    );

    server.stranger().get("/apis/zoo.test/v1/echo").expect(403);
    server.stranger().get("/apis/zoo.test/v1").expect(403);
    server.admin().get("/apis/zoo.test/v1/moved").expect(502);
}

#[test]
fn discovery_has_it_in_the_place_that_its_priority_gives() {
    let server = Server::start();
    register(&server.admin(), "zoo.test", "v1", serve());
    let admin = server.admin().with(
        "Accept",
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    );
    let groups = admin.get("/apis").expect(200).remove("items").unwrap();
    assert_eq!(
        [0, 1, 2].map(|place| groups[place].name()),
        ["apiregistration.k8s.io", "zoo.test", "apps"]
    );
    let version = &groups[1]["versions"][0];
    assert_eq!(
        [&version["freshness"], &version["resources"][0]["resource"]].map(Value::text),
        ["Current", "cats"]
    );

    server
        .admin()
        .send("DELETE", "/api/v1/namespaces/default/services/zoo", "")
        .expect(200);
    until(&admin, "/apis", |list| {
        list["items"][1]["versions"][0]["freshness"] == "Stale"
    });
    until(&server.admin(), "/apis/zoo.test/v1", |status| {
        status["code"] == value!(503) && status["message"].text().contains("is not present")
    });
    server
        .admin()
        .send("DELETE", &format!("{SERVICES}/v1.zoo.test"), "")
        .expect(200);
    assert_eq!(server.admin().get("/apis/zoo.test").code, 404);
}

#[test]
fn what_is_served_here_has_a_local_api_service() {
    let server = Server::start();
    let admin = server.admin();
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    assert_eq!(
        admin.get(&format!("{SERVICES}/v1.apps")).expect(200)["status"]["conditions"][0]["reason"],
        "Local"
    );
    let version = value!({
        "name": "v2",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let spec = value!({
        "group": "zoo.test",
        "scope": "Cluster",
        "names": {"plural": "dogs", "kind": "Dog"},
        "versions": [version],
    });
    admin.create(
        definitions,
        value!({"metadata": {"name": "dogs.zoo.test"}, "spec": spec}),
    );
    until(&admin, &format!("{SERVICES}/v2.zoo.test"), |api| {
        api["spec"]["groupPriorityMinimum"] == value!(1000)
    });
    admin
        .send("DELETE", &format!("{definitions}/dogs.zoo.test"), "")
        .expect(200);
    until(&admin, &format!("{SERVICES}/v2.zoo.test"), |status| {
        status["reason"] == "NotFound"
    });
}

#[test]
fn a_deleted_namespace_takes_the_other_servers_objects_along() {
    let server = Server::whole(&[]);
    let admin = server.admin();
    register(&admin, "zoo.test", "v1", serve());
    admin.create("/api/v1/namespaces", value!({"metadata": {"name": "zoo"}}));
    let cats = || {
        admin
            .get("/apis/zoo.test/v1/namespaces/zoo/cats")
            .expect(200)["items"]
            .items()
            .len()
    };
    assert_eq!(cats(), 1);
    admin
        .send("DELETE", "/api/v1/namespaces/zoo", "")
        .expect(200);
    until(&admin, "/api/v1/namespaces/zoo", |status| {
        status["reason"] == "NotFound"
    });
    assert_eq!(cats(), 0);
}

#[test]
fn an_autoscaler_reads_external_and_custom_metrics() {
    let server = Server::whole(&[]);
    let port = serve();
    let admin = server.admin();
    register(&admin, "external.metrics.k8s.io", "v1beta1", port);
    register(&admin, "custom.metrics.k8s.io", "v1beta2", port);
    let template = value!({
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    });
    let spec = value!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    admin.create(
        "/apis/apps/v1/namespaces/default/deployments",
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );
    let target = value!({"type": "AverageValue", "averageValue": "10"});
    let spec = value!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"},
        "maxReplicas": 1,
        "metrics": [
            {
                "type": "External",
                "external": {
                    "metric": {"name": "queue", "selector": {"matchLabels": {"name": "jobs"}}},
                    "target": (&target),
                },
            },
            {
                "type": "Object",
                "object": {
                    "metric": {"name": "hits"},
                    "describedObject": {"kind": "Service", "name": "zoo"},
                    "target": target,
                },
            },
        ],
    });
    let autoscalers = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
    admin.create(
        autoscalers,
        value!({"metadata": {"name": "a"}, "spec": spec}),
    );
    until(&admin, &format!("{autoscalers}/a"), |autoscaler| {
        let current = &autoscaler["status"]["currentMetrics"];
        current[0]["external"]["current"]["averageValue"] == "30"
            && current[1]["object"]["current"]["averageValue"] == "40"
    });
}

/// Another Skeg is the aggregated server here, as it can watch and patch.
#[test]
fn the_other_servers_objects_are_collected_and_counted() {
    let server = Server::whole(&[]);
    let admin = server.admin();
    let trust = admin
        .get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
        .expect(200);
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &authority,
        trust["data"]["requestheader-client-ca-file"].text(),
    )
    .unwrap();
    let other = Server::with(&[
        "--authorization-mode=AlwaysAllow",
        "--requestheader-username-headers=X-Remote-User",
        &format!(
            "--requestheader-client-ca-file={}",
            authority.path().display()
        ),
    ]);
    let version = value!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    });
    let spec = value!({
        "group": "zoo.test",
        "scope": "Namespaced",
        "names": {"plural": "cats", "kind": "Cat"},
        "versions": [version],
    });
    let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    other.admin().create(
        definitions,
        value!({"metadata": {"name": "cats.zoo.test"}, "spec": spec}),
    );
    // Until the CRD is established, the answer is a 404 in plain text.
    crate::client::holds(|| other.admin().get("/apis/zoo.test/v1").code == 200).unwrap();
    until(&other.admin(), "/apis/zoo.test/v1", |list| {
        list.kind() == "APIResourceList"
    });
    register(&admin, "zoo.test", "v1", other.admin().port());

    let cats = "/apis/zoo.test/v1/namespaces/default/cats";
    let maps = "/api/v1/namespaces/default/configmaps";
    let owned = |name: &str, owner: &Value| {
        let reference = value!({
            "apiVersion": (owner.api_version()),
            "kind": (owner.kind()),
            "name": (owner.name()),
            "uid": (owner.uid()),
        });
        value!({"name": name, "ownerReferences": [reference]})
    };
    let home = admin.create(maps, value!({"metadata": {"name": "home"}}));
    let cat = admin.create(
        cats,
        value!({"apiVersion": "zoo.test/v1", "kind": "Cat", "metadata": (owned("tom", &home))}),
    );
    admin.create(maps, value!({"metadata": (owned("bowl", &cat))}));
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    admin.create(
        quotas,
        value!({"metadata": {"name": "cats"}, "spec": {"hard": {"count/cats.zoo.test": "9"}}}),
    );
    let counts = |expected: &str| {
        until(&admin, &format!("{quotas}/cats"), |quota| {
            quota["status"]["used"]["count/cats.zoo.test"] == expected
        });
    };
    counts("1");
    admin.get(&format!("{maps}/bowl")).expect(200);

    admin
        .send("DELETE", &format!("{maps}/home"), "")
        .expect(200);
    until(&admin, &format!("{maps}/bowl"), |status| {
        status["reason"] == "NotFound"
    });
    counts("0");
}
