//! Takes upstream's descriptions of types and fields from the `k8s-openapi` crate, for the OpenAPI
//! documents. This way the repository holds no copy of them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Status, WatchEvent};
use k8s_openapi::schemars::SchemaGenerator;

macro_rules! add_kinds {
    ($generator:ident; $($($module:ident)::+ => $($kind:ident)+;)+) => {$({
        use k8s_openapi::$($module)::+ as module;
        $($generator.subschema_for::<module::$kind>();)+
    })+};
}

/// Returns a line for each description: the type's name in OpenAPI, a space, the field's name if
/// any, a tab, and the description as a JSON string.
pub(crate) fn gather() -> String {
    let mut generator = SchemaGenerator::default();
    add_kinds! { generator;
        api::admissionregistration::v1 => MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
            MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
        api::apps::v1 => ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        api::authentication::v1 => SelfSubjectReview TokenRequest TokenReview;
        api::authorization::v1 => LocalSubjectAccessReview SelfSubjectAccessReview
            SelfSubjectRulesReview SubjectAccessReview;
        api::autoscaling::v1 => HorizontalPodAutoscaler Scale;
        api::autoscaling::v2 => HorizontalPodAutoscaler;
        api::batch::v1 => CronJob Job;
        api::certificates::v1 => CertificateSigningRequest ClusterTrustBundle PodCertificateRequest;
        api::coordination::v1 => Lease;
        api::coordination::v1beta1 => LeaseCandidate;
        api::core::v1 => Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node
            PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController
            ResourceQuota Secret Service ServiceAccount;
        api::discovery::v1 => EndpointSlice;
        api::events::v1 => Event;
        api::flowcontrol::v1 => FlowSchema PriorityLevelConfiguration;
        api::networking::v1 => IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
        api::node::v1 => RuntimeClass;
        api::policy::v1 => Eviction PodDisruptionBudget;
        api::rbac::v1 => ClusterRole ClusterRoleBinding Role RoleBinding;
        api::resource::v1 => DeviceClass DeviceTaintRule ResourceClaim ResourceClaimTemplate
            ResourceSlice;
        api::scheduling::v1 => PriorityClass;
        api::scheduling::v1beta1 => PodGroup Workload;
        api::storage::v1 => CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment
            VolumeAttributesClass;
        api::storagemigration::v1 => StorageVersionMigration;
        apiextensions_apiserver::pkg::apis::apiextensions::v1 => CustomResourceDefinition;
        kube_aggregator::pkg::apis::apiregistration::v1 => APIService;
        apimachinery::pkg::apis::meta::v1 => APIResourceList DeleteOptions Patch Status;
    }
    generator.subschema_for::<WatchEvent<Status>>();
    let mut lines = String::new();
    for (name, definition) in generator.definitions() {
        let fields = definition["properties"].as_object().into_iter().flatten();
        for (field, schema) in fields
            .map(|(field, schema)| (field.as_str(), schema))
            .chain([("", definition)])
        {
            if let Some(description) = schema.get("description") {
                lines.push_str(&format!("{name} {field}\t{description}\n"));
            }
        }
    }
    lines
}
