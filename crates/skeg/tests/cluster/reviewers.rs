//! The webhooks for authentication (TokenReview) and for authorization (SubjectAccessReview).

use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, Client};
use crate::commands::assert_refused;
use crate::credentials::whoami;
use crate::server::{Server, up};
use crate::service::Service;

#[test]
fn a_token_that_nothing_else_knows_is_put_to_the_webhook_once() {
    let ann = value!({"username": "ann", "uid": "7", "groups": ["staff"]});
    let webhook = Service::start(move |_, review| match review["spec"]["token"].text() {
        "good" => (
            200,
            value!({"status": {"authenticated": true, "user": (&ann)}}),
        ),
        "elsewhere" => (
            200,
            value!({"status": {"authenticated": true, "user": (&ann), "audiences": ["vault"]}}),
        ),
        "refused" => (
            403,
            value!({"status": {"authenticated": true, "user": (&ann)}}),
        ),
        "mistyped" => (
            200,
            value!({"status": {"authenticated": "true", "user": (&ann)}}),
        ),
        _ => (
            200,
            value!({"status": {"authenticated": false, "user": (&ann)}}),
        ),
    });
    let kubeconfig = webhook.kubeconfig();
    let tokens = webhook.write("tokens", "known,bob,1");
    let server = Server::with(&[
        "--authentication-token-webhook-config-file",
        &kubeconfig,
        "--token-auth-file",
        &tokens,
    ]);
    let user = |token: &str| whoami(&server.stranger().bearing(token));

    assert_eq!(user("known").unwrap()["username"], "bob");
    assert_eq!(
        user("good"),
        Ok(value!({"username": "ann", "uid": "7", "groups": ["staff", "system:authenticated"]}))
    );
    assert!(user("good").is_ok());
    let [review] = &webhook.received()[..] else {
        panic!("it was not asked once")
    };
    assert_eq!(
        (review.api_version(), review["kind"].text()),
        ("authentication.k8s.io/v1beta1", "TokenReview")
    );
    for token in ["unknown", "elsewhere", "refused", "mistyped"] {
        assert_eq!(user(token), Err(401), "{token}");
    }
}

/// An authorization webhook's answer, which depends on the name of the object that is asked for.
fn authorizer() -> Service {
    Service::start(
        |_, review| match review["spec"]["resourceAttributes"]["name"].text() {
            "allowed" => (200, value!({"status": {"allowed": true}})),
            "denied" => (
                200,
                value!({"status": {"allowed": false, "denied": true, "reason": "not today"}}),
            ),
            "both" => (200, value!({"status": {"allowed": true, "denied": true}})),
            "broken" => (400, value!({"status": {"allowed": true}})),
            _ => (200, value!({"status": {"allowed": false}})),
        },
    )
}

/// Two users: the first may read ConfigMaps by RBAC, and the second has no rights.
fn users(server: &Server) -> [Client; 2] {
    let admin = server.admin();
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let rule = value!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]});
    admin.create(
        &format!("{rbac}/clusterroles"),
        value!({"metadata": {"name": "reader"}, "rules": [rule]}),
    );
    let role = value!({"kind": "ClusterRole", "name": "reader"});
    let ann = value!({"kind": "User", "name": "ann"});
    let binding = value!({"metadata": {"name": "reader"}, "roleRef": role, "subjects": [ann]});
    admin.create(&format!("{rbac}/clusterrolebindings"), binding);
    ["ann", "bob"].map(|name| admin.with("Impersonate-User", name))
}

/// No such object exists, so a request that is allowed gets 404.
fn may_read(user: &Client, name: &str) -> bool {
    let code = user.get(&format!("{CONFIG_MAPS}/{name}")).code;
    assert!([403, 404, 500].contains(&code), "{code}");
    code == 404
}

#[test]
fn a_webhook_before_rbac_allows_denies_or_leaves_the_decision_to_it() {
    let webhook = authorizer();
    let flags = [
        "--authorization-mode=Webhook,RBAC",
        "--authorization-webhook-version=v1",
    ];
    let server = Server::with(
        &[
            &flags[..],
            &["--authorization-webhook-config-file", &webhook.kubeconfig()],
        ]
        .concat(),
    );
    let [ann, bob] = users(&server);
    assert!(
        webhook.received().is_empty(),
        "an administrator is never put to it"
    );

    assert!(may_read(&bob, "allowed") && may_read(&bob, "allowed"));
    let specs: Vec<Value> = webhook
        .received()
        .iter()
        .map(|review| review["spec"].clone())
        .collect();
    let asked = value!({
        "namespace": "default",
        "verb": "get",
        "version": "v1",
        "resource": "configmaps",
        "name": "allowed",
    });
    assert_eq!(
        specs,
        [value!({"user": "bob", "groups": ["system:authenticated"], "resourceAttributes": asked})]
    );

    for (name, outcomes) in [
        ("denied", [false; 2]),
        ("both", [false; 2]),
        ("other", [true, false]),
        ("broken", [true, false]),
    ] {
        assert_eq!(
            [&ann, &bob].map(|user| may_read(user, name)),
            outcomes,
            "{name}"
        );
    }
    assert!(
        ann.get(&format!("{CONFIG_MAPS}/denied")).expect(403)["message"]
            .text()
            .ends_with(": not today")
    );
}

fn configuration(webhook: &Service) -> String {
    format!(
        r#"apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
- type: Webhook
  name: guard
  webhook:
    timeout: 30s
    subjectAccessReviewVersion: v1
    matchConditionSubjectAccessReviewVersion: v1
    failurePolicy: Deny
    connectionInfo: {{type: KubeConfigFile, kubeConfigFile: '{}'}}
    matchConditions: [{{expression: "request.user == 'ann'"}}]
- {{type: RBAC, name: rbac}}
"#,
        webhook.kubeconfig()
    )
}

#[test]
fn a_file_says_who_is_put_to_a_webhook_and_that_its_failure_denies() {
    let webhook = authorizer();
    let server = Server::with(&[
        "--authorization-config",
        &webhook.write("chain.yaml", configuration(&webhook)),
    ]);
    let [ann, bob] = users(&server);
    assert!(!may_read(&bob, "allowed"));
    assert!(webhook.received().is_empty());
    assert_eq!(
        ["other", "denied", "broken"].map(|name| may_read(&ann, name)),
        [true, false, false]
    );
}

#[test]
fn a_wrong_file_stops_the_start_with_the_field_and_the_cause() {
    let webhook = authorizer();
    let folder = tempfile::tempdir().unwrap();
    for (right, wrong, cause) in [
        (
            "30s",
            "1m",
            "authorizers[0].webhook.timeout: must be above 0s, and at most 30s",
        ),
        ("Deny", "Allow", "failurePolicy"),
        (
            "request.user",
            "request.usr",
            "authorizers[0].webhook.matchConditions[0].expression: ",
        ),
        (
            "webhook.yaml",
            "absent.yaml",
            "authorizers[0].webhook.connectionInfo: ",
        ),
        ("type: RBAC", "type: ABAC", "Skeg has no ABAC"),
        ("name: guard", "name: rbac", "\"rbac\" comes twice"),
        (
            "AuthorizationConfiguration",
            "Policy",
            "--authorization-config: ",
        ),
    ] {
        let file = webhook.write("chain.yaml", configuration(&webhook).replace(right, wrong));
        assert_refused(
            up(folder.path(), &["--authorization-config", &file]),
            folder.path(),
            cause,
        );
    }
    let flag = "--authentication-token-webhook-config-file";
    assert_refused(
        up(folder.path(), &[flag, &webhook.write("empty.yaml", "")]),
        folder.path(),
        flag,
    );
}
