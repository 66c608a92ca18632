//! Authentication by certificates, token files and service account tokens.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustix::process::Signal;
use skeg_object::{Value, value};
use skeg_schema::api::core::v1::Secret;

use crate::client::{CONFIG_MAPS, Client, holds};
use crate::server::Server;

const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";
const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";

pub(crate) fn whoami(client: &Client) -> Result<Value, u16> {
    let answer = client.send(
        "POST",
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        "{}",
    );
    if answer.code == 201 {
        Ok(answer.expect(201)["status"]["userInfo"].clone())
    } else {
        Err(answer.code)
    }
}

#[test]
fn a_stranger_sees_the_health_and_the_version_and_nothing_else() {
    let server = Server::start();
    let cases = [
        ("/livez", 200),
        ("/readyz", 200),
        ("/version", 200),
        ("/", 403),
        ("/api", 403),
        ("/openapi/v2", 403),
    ];
    for (path, code) in cases.into_iter().chain(
        [CONFIG_MAPS, "/api/v1/secrets", "/healthz/../api/v1/secrets"].map(|path| (path, 403)),
    ) {
        assert_eq!(server.stranger().get(path).code, code, "{path}");
    }
    assert_eq!(
        server
            .stranger()
            .with("Impersonate-User", "admin")
            .get("/version")
            .code,
        403
    );
    assert_eq!(server.stranger().bearing("guess").get("/version").code, 401);
}

#[test]
fn the_administrator_of_another_cluster_is_not_let_in() {
    let server = Server::start();
    let other = Server::start();
    assert_eq!(
        whoami(&Client::new(
            &server.kubeconfig(),
            Some(&other.kubeconfig())
        )),
        Err(401)
    );
    assert_eq!(
        whoami(&server.admin()).unwrap()["groups"],
        value!(["system:masters", "system:authenticated"])
    );
}

#[test]
fn the_steps_for_a_leaked_key_shut_out_old_certificates_and_tokens_only_if_asked() {
    const TRUSTED: &str =
        "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    let mut server = Server::start();
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    let pki = server.data_dir().join("pki");
    let leaked = server.data_dir().join("leaked");
    server
        .admin()
        .create(accounts, value!({"metadata": {"name": "robot"}}));
    let request = server
        .admin()
        .create(&format!("{accounts}/robot/token"), value!({}));
    fs::copy(server.kubeconfig(), &leaked).unwrap();

    server.stop(Signal::TERM);
    let files = fs::read_dir(&pki)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for file in files.filter(|file| !file.ends_with("sa.key")) {
        fs::remove_file(file).unwrap();
    }
    server.resume();
    server.admin().send("DELETE", TRUSTED, "").expect(200);

    assert_eq!(
        whoami(&Client::new(&server.kubeconfig(), Some(&leaked))),
        Err(401)
    );
    assert!(whoami(&server.stranger().bearing(request["status"]["token"].text())).is_ok());
    holds(|| server.admin().get(TRUSTED).code == 200).unwrap();
    let trusted = server.admin().get(TRUSTED).expect(200);
    assert_eq!(
        trusted["data"]["client-ca-file"].text(),
        fs::read_to_string(pki.join("ca.crt")).unwrap()
    );

    server.stop(Signal::TERM);
    fs::remove_file(pki.join("sa.key")).unwrap();
    server.resume();
    assert_eq!(
        whoami(&server.stranger().bearing(request["status"]["token"].text())),
        Err(401)
    );
}

#[test]
fn a_token_from_the_file_is_its_user() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "secret,ann,7,\"staff,ops\"\n").unwrap();
    let server = Server::with(&["--token-auth-file", file.path().to_str().unwrap()]);
    let ann = server.stranger().bearing("secret");
    assert_eq!(
        whoami(&ann),
        Ok(value!({
            "username": "ann",
            "uid": "7",
            "groups": ["staff", "ops", "system:authenticated"],
        }))
    );
    assert_eq!(
        [
            ann.get(CONFIG_MAPS).code,
            ann.with("Impersonate-User", "bob").get("/version").code
        ],
        [403, 403]
    );
}

#[test]
fn a_service_account_token_holds_for_its_audience_while_its_objects_exist() {
    let server = Server::start();
    let admin = server.admin();
    let namespace = "/api/v1/namespaces/default";
    let make = |plural: &str| {
        admin.create(
            &format!("{namespace}/{plural}"),
            value!({"metadata": {"name": "robot"}}),
        )
    };
    let remake = |plural: &str| {
        admin
            .send("DELETE", &format!("{namespace}/{plural}/robot"), "")
            .expect(200);
        make(plural)
    };
    let token = |spec: Value| {
        let request = admin.create(
            &format!("{namespace}/serviceaccounts/robot/token"),
            value!({"spec": spec}),
        );
        request["status"]["token"].text().to_owned()
    };
    let name = |token: &str| {
        whoami(&server.stranger().bearing(token)).map(|user| user["username"].text().to_owned())
    };
    let robot = Ok("system:serviceaccount:default:robot".to_owned());

    make("serviceaccounts");
    make("secrets");
    let plain = token(value!({}));
    let foreign = token(value!({"audiences": ["vault"]}));
    let bound =
        token(value!({"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": "robot"}}));
    assert_eq!(
        [name(&plain), name(&bound), name(&foreign)],
        [robot.clone(), robot.clone(), Err(401)]
    );
    let review = value!({"spec": {"token": foreign, "audiences": ["vault", "other"]}});
    let status = &admin.create("/apis/authentication.k8s.io/v1/tokenreviews", review)["status"];
    assert_eq!(
        (&status["authenticated"], &status["audiences"]),
        (&value!(true), &value!(["vault"]))
    );

    remake("secrets");
    assert_eq!([name(&plain), name(&bound)], [robot, Err(401)]);
    remake("serviceaccounts");
    assert_eq!(name(&plain), Err(401));

    let issuer = admin.get("/.well-known/openid-configuration").expect(200);
    assert!(issuer["jwks_uri"].text().ends_with("/openid/v1/jwks"));
    assert_eq!(
        admin.get("/openid/v1/jwks").expect(200)["keys"]
            .items()
            .len(),
        1
    );
}

#[test]
fn a_token_in_a_secret_holds_while_the_secret_has_it() {
    let server = Server::whole(&[]);
    let admin = server.admin();
    let namespace = "/api/v1/namespaces/default";
    let path = format!("{namespace}/secrets/robot");
    admin.create(
        &format!("{namespace}/serviceaccounts"),
        value!({"metadata": {"name": "robot"}}),
    );
    let metadata =
        value!({"name": "robot", "annotations": {"kubernetes.io/service-account.name": "robot"}});
    admin.create(
        &format!("{namespace}/secrets"),
        value!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}),
    );
    let mut changes = admin.watch(&format!("{namespace}/secrets?watch=1"));
    let token = changes
        .find_map(|event| Secret::of(&event["object"]).data().get("token").opt())
        .unwrap();
    let robot = server.stranger().bearing(str::from_utf8(&token).unwrap());
    assert_eq!(
        whoami(&robot).unwrap()["username"],
        "system:serviceaccount:default:robot"
    );

    let labels = || admin.get(&path).expect(200)["metadata"]["labels"].clone();
    assert_eq!(labels()[LAST_USED].text().len(), "2026-01-31".len());

    assert_eq!(robot.get("/api").header("warning"), "");
    admin.merge(
        &format!("{namespace}/serviceaccounts/robot"),
        value!({"secrets": [{"name": "robot"}]}),
    );
    assert!(
        robot
            .get("/api")
            .header("warning")
            .contains("auto-generated")
    );

    // A refused use is recorded too, so that the Secret is not cleaned up under whoever still has
    // the token.
    admin.merge(
        &path,
        value!({"metadata": {"labels": {INVALID_SINCE: "2020-01-01", LAST_USED: "2019-01-01"}}}),
    );
    assert_eq!(whoami(&robot), Err(401));
    assert!(labels()[LAST_USED].text() > "2020");
    admin.merge(
        &path,
        value!({"metadata": {"labels": {INVALID_SINCE: null}}}),
    );
    assert!(whoami(&robot).is_ok());

    admin.merge(&path, value!({"data": {"token": "b3RoZXI="}}));
    assert_eq!(whoami(&robot), Err(401));
    admin
        .send("DELETE", &format!("{namespace}/serviceaccounts/robot"), "")
        .expect(200);
    assert!(changes.any(|event| event["type"] == "DELETED"));
}

#[test]
fn the_date_since_which_legacy_tokens_are_tracked_is_kept_and_made_again() {
    const TRACKING: &str = "/api/v1/namespaces/kube-system/configmaps/kube-apiserver-legacy-service-account-token-tracking";
    let mut server = Server::start();
    server
        .admin()
        .merge(TRACKING, value!({"data": {"since": "2020-02-29"}}));
    server.stop(Signal::TERM);
    server.resume();
    let admin = server.admin();
    assert_eq!(
        admin.get(TRACKING).expect(200)["data"]["since"],
        "2020-02-29"
    );
    admin.send("DELETE", TRACKING, "").expect(200);
    holds(|| admin.get(TRACKING).code == 200).unwrap();
    assert!(admin.get(TRACKING).expect(200)["data"]["since"].text() > "2025");
}

#[test]
fn a_pods_token_that_outlasts_its_stated_life_says_when_that_ended() {
    let server = Server::start();
    let admin = server.admin();
    let namespace = "/api/v1/namespaces/default";
    admin.create(
        &format!("{namespace}/serviceaccounts"),
        value!({"metadata": {"name": "default"}}),
    );
    let spec = value!({"containers": [{"name": "app", "image": "app"}]});
    admin.create(
        &format!("{namespace}/pods"),
        value!({"metadata": {"name": "web"}, "spec": spec}),
    );
    for (seconds, stale_after) in [(3607, Some(3607)), (3600, None)] {
        let spec = value!({
            "expirationSeconds": seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "web"},
        });
        let request = admin.create(
            &format!("{namespace}/serviceaccounts/default/token"),
            value!({"spec": spec}),
        );
        let token = request["status"]["token"].text();
        let claims = BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1).unwrap())
            .unwrap();
        let claims = skeg_object::json::parse(&claims).unwrap();
        let issued = claims["iat"].as_int().unwrap();
        assert_eq!(
            claims["kubernetes.io"]["warnafter"]
                .as_int()
                .map(|end| end - issued),
            stale_after
        );
        assert!(whoami(&server.stranger().bearing(token)).is_ok());
    }
}
