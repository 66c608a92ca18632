//! `--admission-control-config-file`: the settings that name other servers, and those that are
//! refused. `scripts/optional_plugins.txt` tries the rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use skeg_object::{Value, value};

use crate::client::{CONFIG_MAPS, holds};
use crate::commands::assert_refused;
use crate::server::{Server, up};
use crate::service::Service;

const FLAG: &str = "--admission-control-config-file";

fn file_for(plugin: &str, settings: Value) -> Value {
    value!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": plugin, "configuration": settings}],
    })
}

#[test]
fn a_pod_runs_only_the_images_that_the_image_policy_backend_allows() {
    let backend = Service::start(
        |_, review| match review["spec"]["containers"].items()[0]["image"].text() {
            "good" => (200, value!({"status": {"allowed": true}})),
            "bad" => (200, value!({"status": {"reason": "it is unsigned"}})),
            _ => (403, value!({"status": {"allowed": true}})),
        },
    );
    let settings = value!({"imagePolicy": {"kubeConfigFile": (backend.kubeconfig())}});
    let file = backend.write("admission", file_for("ImagePolicyWebhook", settings));
    let server = Server::with(&[
        "--enable-admission-plugins=ImagePolicyWebhook",
        "--disable-admission-plugins=ServiceAccount",
        FLAG,
        &file,
    ]);
    let create = |image: &str| {
        let spec = value!({"containers": [{"name": "a", "image": image}]});
        let pod = value!({"metadata": {"generateName": "a"}, "spec": spec});
        let pods = "/api/v1/namespaces/default/pods";
        server.admin().send("POST", pods, pod.to_string())
    };

    assert_eq!([create("good").code, create("good").code], [201, 201]);
    assert_eq!(backend.received().len(), 1, "the verdict is not cached");
    let denial = create("bad").expect(403);
    assert!(denial["message"].text().ends_with("it is unsigned"));
    assert_eq!(create("unanswered").code, 403);
}

#[test]
fn settings_that_would_have_no_effect_are_refused() {
    let files = Service::start(|_, _| (404, Value::Null));
    let parent = tempfile::tempdir().unwrap();
    let pod_security = |defaults: Value| {
        value!({
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": defaults,
        })
    };
    let manifests = value!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "WebhookAdmissionConfiguration",
        "staticManifestsDir": "hooks",
    });
    let misspelt_field = pod_security(value!({"enforced": "baseline"}));
    let misspelt_level = pod_security(value!({"enforce": "basic"}));
    let misspelt_scope = value!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [{"scopeName": "Priority"}]}],
    });
    for (plugin, settings, cause) in [
        ("PodSecurity", misspelt_field, "unknown field"),
        ("PodSecurity", misspelt_level, "defaults.enforce"),
        ("ResourceQuota", misspelt_scope, "scopeName"),
        ("PodSafety", pod_security(Value::map()), "no such plugin"),
        (
            "ValidatingAdmissionWebhook",
            manifests,
            "staticManifestsDir",
        ),
    ] {
        let file = files.write("admission", file_for(plugin, settings));
        let command = up(&parent.path().join("data"), &[FLAG, &file]);
        assert_refused(command, parent.path(), cause);
    }
}

const POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: names.static.k8s.io}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE], resources: ['*']}]
  validations: [{expression: \"object.metadata.name != 'bad'\"}]
--- # its binding
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: names.static.k8s.io}
spec: {policyName: names.static.k8s.io, validationActions: [Deny]}
";

/// Writes an AdmissionConfiguration that gives `plugin` a folder of manifests.
fn with_manifests(files: &Service, plugin: &str, folder: &tempfile::TempDir) -> String {
    let kind = match plugin {
        "ValidatingAdmissionWebhook" => "WebhookAdmissionConfiguration".to_owned(),
        _ => format!("{plugin}Configuration"),
    };
    let settings = value!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": kind,
        "staticManifestsDir": (folder.path().to_str().unwrap()),
    });
    files.write("admission", file_for(plugin, settings))
}

#[test]
fn a_policy_from_a_file_also_guards_other_policies_and_follows_its_folder() {
    let files = Service::start(|_, _| (404, Value::Null));
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("policy.yaml");
    let as_windows_saves_it = format!("\u{feff}{}", POLICY.replace('\n', "\r\n"));
    std::fs::write(&manifest, as_windows_saves_it).unwrap();
    let file = with_manifests(&files, "ValidatingAdmissionPolicy", &folder);
    let server = Server::with(&[FLAG, &file]);
    let create = |path: &str, object: Value| {
        let path = format!("{path}?dryRun=All");
        server.admin().send("POST", &path, object.to_string()).code
    };
    let config_map = |name: &str| create(CONFIG_MAPS, value!({"metadata": {"name": name}}));

    assert_eq!([config_map("bad"), config_map("good")], [422, 201]);
    let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
    let spec = value!({"policyName": "a", "validationActions": ["Deny"]});
    let binding = |name: &str| value!({"metadata": {"name": name}, "spec": (&spec)});
    assert_eq!(create(bindings, binding("bad")), 422);
    assert_eq!(create(bindings, binding("good")), 201);

    std::fs::write(&manifest, POLICY.replace("bad", "good")).unwrap();
    holds(|| [config_map("bad"), config_map("good")] == [201, 422]).unwrap();
    std::fs::remove_file(&manifest).unwrap();
    holds(|| config_map("good") == 201).unwrap();
}

#[test]
fn a_webhook_from_a_file_is_asked_about_other_webhooks() {
    let webhook = Service::start(|_, review| {
        let response = value!({"uid": (&review["request"]["uid"]), "allowed": false});
        let kind = "AdmissionReview";
        let version = "admission.k8s.io/v1";
        (
            200,
            value!({"apiVersion": version, "kind": kind, "response": response}),
        )
    });
    let roots = BASE64_STANDARD.encode(std::fs::read(webhook.files.path("ca.crt")).unwrap());
    let group = "admissionregistration.k8s.io";
    let configuration = value!({
        "apiVersion": (format!("{group}/v1")),
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "guard.static.k8s.io"},
        "webhooks": [{
            "name": "guard.example.com",
            "clientConfig": {"url": (&webhook.url), "caBundle": roots},
            "rules": [{
                "apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"],
            }],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("guard.json"), configuration.to_string()).unwrap();
    let file = with_manifests(&webhook, "ValidatingAdmissionWebhook", &folder);
    let server = Server::with(&[FLAG, &file]);

    let path = format!("/apis/{group}/v1/mutatingwebhookconfigurations");
    let object = value!({"metadata": {"name": "a"}}).to_string();
    let denial = server.admin().send("POST", &path, object).expect(400);
    assert!(denial["message"].text().contains("guard.example.com"));
}

#[test]
fn manifests_that_could_not_be_enforced_are_refused() {
    let files = Service::start(|_, _| (404, Value::Null));
    let parent = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = with_manifests(&files, "ValidatingAdmissionPolicy", &folder);
    let with_params = "  paramKind: {apiVersion: v1, kind: ConfigMap}\n  validations:";
    for (text, version, cause) in [
        (POLICY.to_owned(), "1.36", "needs the feature gate"),
        (
            POLICY.replace(".static.k8s.io", ""),
            "1.37",
            "a name ending with",
        ),
        (
            POLICY.replace("validations", "checks"),
            "1.37",
            "unknown field",
        ),
        (POLICY.replace("!=", "!!"), "1.37", "compilation failed"),
        (
            POLICY.replace("  validations:", with_params),
            "1.37",
            "paramKind",
        ),
        (
            POLICY.replace("policyName: ", "policyName: other"),
            "1.37",
            "does not exist",
        ),
        (
            POLICY.replace("Validating", "Mutating"),
            "1.37",
            "unsupported resource",
        ),
        (format!("{POLICY}...{POLICY}"), "1.37", "duplicate name"),
        ("{kind: List, item: []}".to_owned(), "1.37", "`items`"),
        ("{}\n{}".to_owned(), "1.37", "policy.yaml"),
    ] {
        std::fs::write(folder.path().join("policy.yaml"), text).unwrap();
        let flags = [FLAG, &file, "--kubernetes-version", version];
        let output = up(&parent.path().join(version), &flags).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && complaint.contains(cause),
            "{complaint}"
        );
    }
}
