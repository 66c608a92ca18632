//! The plugin NodeRestriction. A kubelet may change only its own Node and what belongs to it.
//!
//! The Node authorizer decides which resources a kubelet may write. This plugin looks at the
//! objects themselves.

mod pod_certificates;
mod tokens;

use std::fmt::Display;

use async_trait::async_trait;
use skeg_kinds::core::pod::{MIRROR_ANNOTATION, references};
use skeg_object::Value;
use skeg_registry::{Admission, Attempt, Operation};
use skeg_release::Feature;
use skeg_schema::View;
use skeg_schema::api::certificates::v1::CertificateSigningRequest;
use skeg_schema::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use skeg_schema::api::resource::v1::ResourceSlice;

use super::certificates::parse_request;
use crate::{Result, fetch};

/// The labels in Kubernetes' own domains that a kubelet may set on its Node.
const OWN_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub(crate) struct NodeRestriction;

#[async_trait]
impl Admission for NodeRestriction {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        attempt.call.user().node().is_some() && attempt.operation != Operation::Connect
    }

    /// This changes nothing. Upstream runs these checks in the mutating phase.
    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let node = attempt.call.user().node().unwrap_or_default();
        let kubelet = Kubelet { attempt, node };
        kubelet.require(!node.is_empty(), "could not determine node from user")?;
        let new = object.as_deref().unwrap_or(&Value::Null);
        kubelet
            .check(new, attempt.old.unwrap_or(&Value::Null))
            .await
    }
}

/// A request from the kubelet of `node`.
struct Kubelet<'a> {
    attempt: &'a Attempt<'a>,
    node: &'a str,
}

impl Kubelet<'_> {
    /// Forbids the request with the message `refusal`, unless `is_allowed`.
    fn require(&self, is_allowed: bool, refusal: impl Display) -> Result<()> {
        if is_allowed {
            Ok(())
        } else {
            Err(self.attempt.forbidden(refusal))
        }
    }

    /// As [`Self::require`], for a message that starts with the node's name.
    fn require_of_node(&self, is_allowed: bool, refusal: impl Display) -> Result<()> {
        self.require(is_allowed, format_args!("node {:?} {refusal}", self.node))
    }

    fn require_own_pod(&self, pod: &Value, action: &str) -> Result<()> {
        self.require_of_node(
            Pod::of(pod).spec().node_name() == self.node,
            format_args!("can only {action} pods with spec.nodeName set to itself"),
        )
    }

    /// `new` is null for a delete, and `old` for a create.
    async fn check(&self, new: &Value, old: &Value) -> Result<()> {
        let Attempt {
            call,
            operation,
            name,
            ..
        } = *self.attempt;
        let has_nodes_name = name == self.node;
        let resource = call.resource();
        let subresource = call.subresource();
        match (resource.group.as_str(), resource.plural.as_str()) {
            ("", "pods") => self.check_pod(new, old).await,
            ("", "nodes") => {
                self.require_of_node(
                    has_nodes_name,
                    format_args!("is not allowed to modify node {name:?}"),
                )?;
                if operation == Operation::Delete {
                    return Ok(());
                }
                self.check_node(new, old)
            }
            ("", "persistentvolumeclaims") => {
                self.require(subresource == "status", "may only update PVC status")?;
                let refusal =
                    "is not allowed to update fields other than those that report a resize";
                self.require_of_node(only_reports_resize(new, old), refusal)
            }
            ("", "serviceaccounts") if subresource == "token" => {
                self.check_token_request(new).await
            }
            ("certificates.k8s.io", "certificatesigningrequests")
                if operation == Operation::Create =>
            {
                self.check_csr(new)
            }
            ("certificates.k8s.io", "podcertificaterequests") => {
                self.check_pod_certificate_request(new).await
            }
            ("coordination.k8s.io", "leases") => {
                let refusal = r#"can only access leases in the "kube-node-lease" system namespace"#;
                self.require(call.namespace() == "kube-node-lease", refusal)?;
                self.require(
                    has_nodes_name,
                    "can only access node lease with the same name as the requesting node",
                )
            }
            ("resource.k8s.io", "resourceslices")
                if matches!(operation, Operation::Create | Operation::Delete) =>
            {
                let slice = ResourceSlice::of(if old.is_null() { new } else { old });
                self.require_of_node(
                    slice.spec().node_name() == self.node,
                    "can only create and delete its own ResourceSlices",
                )
            }
            ("storage.k8s.io", "csinodes") => self.require(
                has_nodes_name,
                "can only access CSINode with the same name as the requesting node",
            ),
            _ => Ok(()),
        }
    }

    async fn check_pod(&self, new: &Value, old: &Value) -> Result<()> {
        let Attempt {
            call,
            operation,
            name,
            ..
        } = *self.attempt;
        match (call.subresource(), operation) {
            ("", Operation::Create) => self.check_mirror_pod(new).await,
            ("", Operation::Delete) => self.require_own_pod(old, "delete"),
            ("status", _) => self.check_pod_status(new, old),
            ("eviction", _) => {
                let pod = fetch(self.attempt, "v1", "pods", call.namespace(), name).await?;
                self.require_own_pod(&pod, "evict")
            }
            _ => self.require_of_node(false, "can only create and delete mirror pods"),
        }
    }

    /// A kubelet creates only mirror pods. One must not name other objects, or the Node authorizer
    /// would let the kubelet read those.
    async fn check_mirror_pod(&self, pod: &Value) -> Result<()> {
        let node = self.node;
        let refusal = format!(
            "pod does not have {MIRROR_ANNOTATION:?} annotation, \
             node {node:?} can only create mirror pods"
        );
        self.require(pod.annotation(MIRROR_ANNOTATION).is_some(), refusal)?;
        self.require_own_pod(pod, "create")?;
        let owners = Pod::of(pod).metadata().owner_references();
        let owner = owners.at(0);
        let is_node = owner.api_version() == "v1" && owner.kind() == "Node" && owner.name() == node;
        let is_plain =
            owners.len() == 1 && owner.controller().get() && !owner.block_owner_deletion().get();
        let refusal = "can only create pods with an owner reference set to itself: \
                       just one, as controller, not blocking deletion";
        self.require_of_node(is_node && is_plain, refusal)?;
        let stored_node = fetch(self.attempt, "v1", "nodes", "", node).await?;
        self.require_of_node(owner.uid() == stored_node.uid(), refusal)?;
        self.require_of_node(
            !references::names_any_object(Pod::of(pod).spec()),
            "can not create pods that reference other objects",
        )
    }

    fn check_pod_status(&self, new: &Value, old: &Value) -> Result<()> {
        self.require_own_pod(old, "update pod status for")?;
        let new = Pod::of(new);
        let old = Pod::of(old);
        self.require_of_node(
            new.metadata().labels().same(old.metadata().labels()),
            "cannot update labels through pod status",
        )?;
        let new = new.status();
        let old = old.status();
        let is_kept = new
            .resource_claim_statuses()
            .same(old.resource_claim_statuses())
            && new
                .extended_resource_claim_status()
                .same(old.extended_resource_claim_status());
        self.require_of_node(is_kept, "cannot update resource claim statuses")
    }

    fn check_node(&self, new: &Value, old: &Value) -> Result<()> {
        let is_new = old.is_null();
        let new = Node::of(new);
        let old = Node::of(old);
        let source = new.spec().config_source();
        self.require_of_node(
            !source.is_set() || source.same(old.spec().config_source()),
            "is not allowed to update configSource",
        )?;
        self.require_of_node(
            is_new || new.spec().taints().same(old.spec().taints()),
            "is not allowed to modify taints",
        )?;
        let keeps_owners = new
            .metadata()
            .owner_references()
            .same(old.metadata().owner_references());
        self.require_of_node(
            is_new || keeps_owners,
            "is not allowed to modify ownerReferences",
        )?;

        let labels = new.metadata().labels();
        let before = old.metadata().labels();
        let mut changed = labels
            .keys()
            .chain(before.keys())
            .filter(|key| labels.text(key) != before.text(key));
        match changed.find(|key| is_reserved(key)) {
            Some(key) if is_new => self.require_of_node(
                false,
                format_args!("is not allowed to set the following labels: {key}"),
            ),
            Some(key) => self.require(
                false,
                format_args!("is not allowed to modify labels: {key}"),
            ),
            None => Ok(()),
        }
    }

    /// A kubelet may ask the kubelet signers only for a certificate in its own name.
    fn check_csr(&self, request: &Value) -> Result<()> {
        let request = CertificateSigningRequest::of(request);
        let signers = [
            "kubernetes.io/kubelet-serving",
            "kubernetes.io/kube-apiserver-client-kubelet",
        ];
        let release = self.attempt.call.release();
        if !signers.contains(&request.spec().signer_name().get())
            || release.is_enabled(Feature::AllowInsecureKubeletCertificateSigningRequests)
        {
            return Ok(());
        }
        let names = parse_request(self.attempt, request)?.names;
        let node = self.node;
        self.require(
            names == [self.attempt.call.user().name.as_str()],
            format_args!("can only create a node CSR with CN=system:node:{node}"),
        )
    }
}

/// Whether a label is in Kubernetes' own domains and not among those that a kubelet may set.
/// Administrators rely on such labels to keep workloads off nodes that they do not trust.
fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_within = |parent| {
        domain
            .strip_suffix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_own = OWN_LABELS.contains(&label)
        || is_within("kubelet.kubernetes.io")
        || is_within("node.kubernetes.io");
    (is_within("kubernetes.io") || is_within("k8s.io")) && !is_own
}

/// Whether two PVCs differ only in the status fields with which a kubelet reports a resize.
fn only_reports_resize(new: &Value, old: &Value) -> bool {
    PersistentVolumeClaim::schema().same(&without_resize_status(new), &without_resize_status(old))
}

fn without_resize_status(claim: &Value) -> Value {
    let mut rest = claim.clone();
    for field in ["managedFields", "resourceVersion"] {
        rest.entry("metadata").make_map().remove(field);
    }
    for field in [
        "allocatedResourceStatuses",
        "allocatedResources",
        "capacity",
        "conditions",
    ] {
        rest.entry("status").make_map().remove(field);
    }
    rest
}
