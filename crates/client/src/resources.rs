//! The built-in resources by name, such as [`PODS`], for clients and informers.

use skeg_object::{Str, split_api_version};

/// One resource in one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    /// Such as `apps/v1`.
    pub api_version: Str,
    /// Such as `ReplicaSet`.
    pub kind: Str,
    /// The name in URLs, such as `replicasets`.
    pub plural: Str,
}

impl Resource {
    const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Str::const_new(api_version),
            kind: Str::const_new(kind),
            plural: Str::const_new(plural),
        }
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }
}

/// What discovery says of a resource that the cluster serves and stores.
#[derive(Clone, Debug)]
pub struct Served {
    /// The resource in its preferred version.
    pub resource: Resource,
    /// Whether its objects are in namespaces.
    pub namespaced: bool,
    /// Every version in which it is served, such as `v1`.
    pub versions: Vec<Str>,
}

macro_rules! built_in {
    ($($name:ident $api_version:literal $kind:literal $plural:literal)*) => {
        $(
            #[doc = concat!("`", $plural, "` in `", $api_version, "`.")]
            pub static $name: &Resource = &Resource::new($api_version, $kind, $plural);
        )*
    };
}

built_in! {
    CONFIG_MAPS "v1" "ConfigMap" "configmaps"
    ENDPOINTS "v1" "Endpoints" "endpoints"
    EVENTS "v1" "Event" "events"
    LIMIT_RANGES "v1" "LimitRange" "limitranges"
    NAMESPACES "v1" "Namespace" "namespaces"
    NODES "v1" "Node" "nodes"
    PERSISTENT_VOLUME_CLAIMS "v1" "PersistentVolumeClaim" "persistentvolumeclaims"
    PERSISTENT_VOLUMES "v1" "PersistentVolume" "persistentvolumes"
    PODS "v1" "Pod" "pods"
    REPLICATION_CONTROLLERS "v1" "ReplicationController" "replicationcontrollers"
    RESOURCE_QUOTAS "v1" "ResourceQuota" "resourcequotas"
    SECRETS "v1" "Secret" "secrets"
    SERVICE_ACCOUNTS "v1" "ServiceAccount" "serviceaccounts"
    SERVICES "v1" "Service" "services"
    VALIDATING_ADMISSION_POLICIES "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy"
        "validatingadmissionpolicies"
    CRDS "apiextensions.k8s.io/v1" "CustomResourceDefinition" "customresourcedefinitions"
    API_SERVICES "apiregistration.k8s.io/v1" "APIService" "apiservices"
    CONTROLLER_REVISIONS "apps/v1" "ControllerRevision" "controllerrevisions"
    DAEMON_SETS "apps/v1" "DaemonSet" "daemonsets"
    DEPLOYMENTS "apps/v1" "Deployment" "deployments"
    REPLICA_SETS "apps/v1" "ReplicaSet" "replicasets"
    STATEFUL_SETS "apps/v1" "StatefulSet" "statefulsets"
    TOKEN_REVIEWS "authentication.k8s.io/v1" "TokenReview" "tokenreviews"
    SUBJECT_ACCESS_REVIEWS "authorization.k8s.io/v1" "SubjectAccessReview" "subjectaccessreviews"
    HORIZONTAL_POD_AUTOSCALERS "autoscaling/v2"
        "HorizontalPodAutoscaler" "horizontalpodautoscalers"
    CRON_JOBS "batch/v1" "CronJob" "cronjobs"
    JOBS "batch/v1" "Job" "jobs"
    CERTIFICATE_SIGNING_REQUESTS "certificates.k8s.io/v1"
        "CertificateSigningRequest" "certificatesigningrequests"
    CLUSTER_TRUST_BUNDLES "certificates.k8s.io/v1" "ClusterTrustBundle" "clustertrustbundles"
    POD_CERTIFICATE_REQUESTS "certificates.k8s.io/v1"
        "PodCertificateRequest" "podcertificaterequests"
    LEASES "coordination.k8s.io/v1" "Lease" "leases"
    LEASE_CANDIDATES "coordination.k8s.io/v1beta1" "LeaseCandidate" "leasecandidates"
    ENDPOINT_SLICES "discovery.k8s.io/v1" "EndpointSlice" "endpointslices"
    IP_ADDRESSES "networking.k8s.io/v1" "IPAddress" "ipaddresses"
    SERVICE_CIDRS "networking.k8s.io/v1" "ServiceCIDR" "servicecidrs"
    POD_DISRUPTION_BUDGETS "policy/v1" "PodDisruptionBudget" "poddisruptionbudgets"
    ROLES "rbac.authorization.k8s.io/v1" "Role" "roles"
    ROLE_BINDINGS "rbac.authorization.k8s.io/v1" "RoleBinding" "rolebindings"
    CLUSTER_ROLE_BINDINGS "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "clusterrolebindings"
    CLUSTER_ROLES "rbac.authorization.k8s.io/v1" "ClusterRole" "clusterroles"
    DEVICE_CLASSES "resource.k8s.io/v1" "DeviceClass" "deviceclasses"
    DEVICE_TAINT_RULES "resource.k8s.io/v1" "DeviceTaintRule" "devicetaintrules"
    RESOURCE_CLAIMS "resource.k8s.io/v1" "ResourceClaim" "resourceclaims"
    RESOURCE_CLAIM_TEMPLATES "resource.k8s.io/v1" "ResourceClaimTemplate" "resourceclaimtemplates"
    RESOURCE_SLICES "resource.k8s.io/v1" "ResourceSlice" "resourceslices"
    POD_GROUPS "scheduling.k8s.io/v1beta1" "PodGroup" "podgroups"
    CSI_DRIVERS "storage.k8s.io/v1" "CSIDriver" "csidrivers"
    CSI_NODES "storage.k8s.io/v1" "CSINode" "csinodes"
    CSI_STORAGE_CAPACITIES "storage.k8s.io/v1" "CSIStorageCapacity" "csistoragecapacities"
    STORAGE_CLASSES "storage.k8s.io/v1" "StorageClass" "storageclasses"
    VOLUME_ATTACHMENTS "storage.k8s.io/v1" "VolumeAttachment" "volumeattachments"
    VOLUME_ATTRIBUTES_CLASSES "storage.k8s.io/v1" "VolumeAttributesClass" "volumeattributesclasses"
    STORAGE_VERSION_MIGRATIONS "storagemigration.k8s.io/v1"
        "StorageVersionMigration" "storageversionmigrations"
}
