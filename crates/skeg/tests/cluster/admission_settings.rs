//! `--admission-control-config-file`: the settings that name other servers, and those that are
//! refused. `scripts/optional_plugins.txt` tries the rest.

use skeg_object::{Value, value};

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
        "staticManifestsDir": "/etc/hooks",
    });
    let misspelt_field = pod_security(value!({"enforced": "baseline"}));
    let misspelt_level = pod_security(value!({"enforce": "basic"}));
    for (plugin, settings, cause) in [
        ("PodSecurity", misspelt_field, "unknown field"),
        ("PodSecurity", misspelt_level, "defaults.enforce"),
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
