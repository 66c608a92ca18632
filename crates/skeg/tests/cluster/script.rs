//! Requests and their answers, written as text in `scripts`.
//!
//! ```text
//! = a sentence that names a scenario, which has a namespace of its own: $NS
//! [until] CODE VERB PATH [as USER[,GROUP]] [BODY]
//!     more of the body
//!   has: FIELDS THAT THE ANSWER HAS
//!   says: TEXT IN THE ANSWER
//!   warns: TEXT IN A WARNING
//!   uid: $NAME BY WHICH LATER STEPS USE THE UID IN THE ANSWER
//! ```
//!
//! A verb is an HTTP method or a type of patch. Bodies and fields are YAML; a field that is null
//! must be absent, and one that is "*" present. A path without a leading slash is
//! `[GROUP/VERSION:]PLURAL...` in the namespace. `until` repeats the request.

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_object::{Value, value};
use skeg_schema::yaml;

use crate::client::{Client, eventually};
use crate::server::Server;

macro_rules! scripts {
    ($server:expr => $($name:ident)*) => {$(
        #[test]
        fn $name() {
            play(&$server, include_str!(concat!("scripts/", stringify!($name), ".txt")));
        }
    )*};
}

scripts!(Server::start() => admission authorization node_access nodes placement pod_security policies quotas writing);

// From 1.37, a write no longer clears managed fields that name a version which is gone.
scripts!(Server::with(&["--kubernetes-version=1.36"]) => definitions);

scripts!(Server::whole(&[]) => attachments certificates departures endpoints garbage housekeeping strangers volumes);
scripts!(Server::whole(&["--node-monitor-grace-period", "2s"]) => node_loss);
scripts!(Server::whole(&[]) => workloads);
scripts!(on_loopback(&[]) => simulation beside_real_nodes);
scripts!(on_loopback(&["--strict-webhooks"]) => strict_webhooks);
scripts!(Server::with(&[NEWEST]) => admission_1_37);
scripts!(Server::whole(&[NEWEST]) => admission_controllers);
scripts!(Server::whole(&ALL_BETA) => beta_features pod_groups pod_group_claims);
scripts!(on_loopback(&BETA_SWITCHED) => beta_gates_switched);
scripts!(with_optional_plugins() => optional_plugins);

const NEWEST: &str = "--kubernetes-version=1.37";
const ALL_BETA: [&str; 3] = [
    NEWEST,
    "--feature-gates=AllBeta=true",
    "--runtime-config=api/beta=true",
];

const BETA_SWITCHED: [&str; 2] = [
    "--kubernetes-version=1.35",
    "--feature-gates=KubeletFineGrainedAuthz=false,PodDeletionCost=false,\
     PodReadyToStartContainersCondition=false,DeclarativeValidationTakeover=true",
];

fn with_optional_plugins() -> Server {
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/scripts");
    Server::with(&[
        NEWEST,
        "--enable-admission-plugins=AlwaysAdmit,AlwaysPullImages,DenyServiceExternalIPs,\
         EventRateLimit,ExtendedResourceToleration,LimitPodHardAntiAffinityTopology,\
         NamespaceAutoProvision,NamespaceExists,OwnerReferencesPermissionEnforcement,\
         PodNodeSelector,PodTolerationRestriction",
        &format!("--admission-control-config-file={scripts}/admission-configuration.yaml"),
    ])
}

/// With a simulated node, and with addresses that do not leave this machine if a bug should dial
/// them.
fn on_loopback(flags: &[&str]) -> Server {
    let ranges = [
        "--service-cluster-ip-range",
        "127.1.0.0/24",
        "--cluster-cidr",
        "127.2.0.0/16",
    ];
    Server::whole(&[&["--nodes", "1"], &ranges[..], flags].concat())
}

fn play(server: &Server, script: &str) {
    let mut failures = Vec::new();
    let admin = server.admin();
    let script = script.replace(
        "$MASTERS_REQUEST",
        &BASE64_STANDARD.encode(include_str!("scripts/masters.csr")),
    );
    let script = script.replace(
        "$NODE_REQUEST",
        &BASE64_STANDARD.encode(include_str!("scripts/node.csr")),
    );
    for (number, scenario) in format!("\n{script}").split("\n= ").skip(1).enumerate() {
        let namespace = format!("test-{number}");
        admin.create(
            "/api/v1/namespaces",
            value!({"metadata": {"name": (&namespace)}}),
        );
        // This may fail, as a controller may have created the ServiceAccount first.
        admin.send(
            "POST",
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
            r#"{"metadata": {"name": "default"}}"#,
        );
        let scenario = scenario
            .replace("$NS", &namespace)
            .replace("\n    ", " ")
            .replace("\n  ", "\t");
        let (title, steps) = scenario.split_once('\n').unwrap();
        let mut uids = Vec::<(String, String)>::new();
        let failure = steps
            .lines()
            .filter(|step| !step.is_empty())
            .find_map(|step| {
                let step = &uids
                    .iter()
                    .fold(step.to_owned(), |step, (name, uid)| step.replace(name, uid));
                let outcome = match step.strip_prefix("until ") {
                    Some(step) => eventually(|| take_step(&admin, &namespace, step, &mut uids)),
                    None => take_step(&admin, &namespace, step, &mut uids),
                };
                outcome
                    .err()
                    .map(|why| format!("{title}\n  {step}\n  {why}"))
            });
        failures.extend(failure);
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

fn take_step(
    admin: &Client,
    namespace: &str,
    step: &str,
    uids: &mut Vec<(String, String)>,
) -> Result<(), String> {
    let mut parts = step.split('\t');
    let mut rest = parts.next().unwrap();
    let mut word = || {
        let first;
        (first, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        (first, rest)
    };
    let (code, _) = word();
    let (verb, _) = word();
    let (path, mut body) = word();
    let mut client = admin.clone();
    if body.starts_with("as ") {
        let identity;
        _ = word();
        (identity, body) = word();
        for (index, name) in identity.split(',').enumerate() {
            client = client.with(
                if index == 0 {
                    "Impersonate-User"
                } else {
                    "Impersonate-Group"
                },
                name,
            );
        }
    }
    let path = match path.split_once(':') {
        _ if path.starts_with('/') => path.to_owned(),
        Some((api_version, path)) => format!("/apis/{api_version}/namespaces/{namespace}/{path}"),
        None => format!("/api/v1/namespaces/{namespace}/{path}"),
    };
    let (method, media_type) = match verb {
        "APPLY" => ("PATCH", "apply-patch+yaml"),
        "JSONPATCH" => ("PATCH", "json-patch+json"),
        "MERGE" => ("PATCH", "merge-patch+json"),
        "STRATEGIC" => ("PATCH", "strategic-merge-patch+json"),
        method => (method, "json"),
    };
    let parse =
        |text: &str| yaml::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{step}: {error}"));
    let body = if body.is_empty() {
        String::new()
    } else {
        parse(body).to_string()
    };
    let answer = client
        .with("Content-Type", &format!("application/{media_type}"))
        .send(method, &path, body);

    let holds = |expectation: &str| match expectation.split_once(": ").unwrap() {
        ("has", fields) => includes(&answer.expect(answer.code), &parse(fields)),
        ("says", text) => answer.expect(answer.code)["message"].text().contains(text),
        ("warns", text) => answer.header("warning").contains(text),
        ("uid", name) => {
            uids.push((name.to_owned(), answer.expect(answer.code).uid().to_owned()));
            true
        }
        (other, _) => panic!("{other} is no expectation"),
    };
    match answer.code.to_string() == code && parts.all(holds) {
        true => Ok(()),
        false => Err(format!(
            "{} {} {}",
            answer.code,
            answer.header("warning"),
            answer.text()
        )),
    }
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Map(fields) => fields
            .iter()
            .all(|(key, field)| includes(&actual[key], field)),
        Value::List(items) => {
            items.len() == actual.items().len()
                && actual
                    .items()
                    .iter()
                    .zip(items)
                    .all(|(a, b)| includes(a, b))
        }
        any if *any == "*" => !actual.is_null(),
        scalar => actual == scalar,
    }
}
