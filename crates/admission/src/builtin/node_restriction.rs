//! A kubelet may change only its own node, and what belongs to it.

use async_trait::async_trait;
use skeg_kinds::core::pod::{MIRROR_ANNOTATION, references};
use skeg_object::Value;
use skeg_registry::{Admission, Attempt, Operation};
use skeg_schema::View;
use skeg_schema::api::certificates::v1::CertificateSigningRequest;
use skeg_schema::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use skeg_schema::api::resource::v1::ResourceSlice;

use super::certificates::subject;
use super::node_tokens;
use crate::{Result, fetch};

/// The labels in Kubernetes' own domains that a kubelet reports.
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

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let kubelet = Kubelet {
            attempt,
            node: attempt.call.user().node().unwrap_or_default(),
        };
        kubelet.require(
            !kubelet.node.is_empty(),
            "could not determine node from user",
        )?;
        kubelet
            .check(
                object.map_or(&Value::Null, |object| object),
                attempt.old.unwrap_or(&Value::Null),
            )
            .await
    }
}

pub(super) struct Kubelet<'a> {
    pub attempt: &'a Attempt<'a>,
    pub node: &'a str,
}

impl Kubelet<'_> {
    pub(super) fn require(&self, is_allowed: bool, refusal: &str) -> Result<()> {
        if is_allowed {
            Ok(())
        } else {
            Err(self.attempt.forbidden(format_args!("{refusal}")))
        }
    }

    /// Like `require`, for a refusal that starts with the node's name.
    fn may(&self, is_allowed: bool, refusal: &str) -> Result<()> {
        self.require(is_allowed, &format!("node {:?} {refusal}", self.node))
    }

    fn runs(&self, pod: &Value, action: &str) -> Result<()> {
        let is_own = Pod::of(pod).spec().node_name() == self.node;
        self.may(
            is_own,
            &format!("can only {action} pods with spec.nodeName set to itself"),
        )
    }

    async fn check(&self, new: &Value, old: &Value) -> Result<()> {
        let Attempt {
            call,
            operation,
            name,
            ..
        } = *self.attempt;
        let is_namesake = name == self.node;
        match (
            call.resource().group.as_str(),
            call.resource().plural.as_str(),
            call.subresource(),
            operation,
        ) {
            ("", "pods", "", Operation::Create) => self.check_mirror(new).await,
            ("", "pods", "", Operation::Delete) => self.runs(old, "delete"),
            ("", "pods", "status", _) => self.check_pod_status(new, old),
            ("", "pods", "eviction", _) => self.runs(
                &fetch(self.attempt, "v1", "pods", call.namespace(), name).await?,
                "evict",
            ),
            ("", "pods", ..) => self.may(false, "can only create and delete mirror pods"),
            ("", "nodes", ..) => {
                self.may(
                    is_namesake,
                    &format!("is not allowed to modify node {name:?}"),
                )?;
                if operation == Operation::Delete {
                    Ok(())
                } else {
                    self.check_node(new, old)
                }
            }
            ("", "persistentvolumeclaims", subresource, _) => {
                self.require(subresource == "status", "may only update PVC status")?;
                let refusal =
                    "is not allowed to update fields other than those that report a resize";
                self.may(only_reports_resize(new, old), refusal)
            }
            ("", "serviceaccounts", "token", _) => node_tokens::check(self, new).await,
            ("certificates.k8s.io", "certificatesigningrequests", _, Operation::Create) => {
                self.check_request(new)
            }
            ("coordination.k8s.io", "leases", ..) => {
                let refusal = r#"can only access leases in the "kube-node-lease" system namespace"#;
                self.require(call.namespace() == "kube-node-lease", refusal)?;
                self.require(
                    is_namesake,
                    "can only access node lease with the same name as the requesting node",
                )
            }
            ("resource.k8s.io", "resourceslices", _, Operation::Create | Operation::Delete) => {
                let slice = ResourceSlice::of(if old.is_null() { new } else { old });
                self.may(
                    slice.spec().node_name() == self.node,
                    "can only create and delete its own ResourceSlices",
                )
            }
            ("storage.k8s.io", "csinodes", ..) => self.require(
                is_namesake,
                "can only access CSINode with the same name as the requesting node",
            ),
            _ => Ok(()),
        }
    }

    async fn check_mirror(&self, pod: &Value) -> Result<()> {
        let node = self.node;
        let refusal = format!(
            "pod does not have {MIRROR_ANNOTATION:?} annotation, node {node:?} can only create mirror pods"
        );
        self.require(pod.annotation(MIRROR_ANNOTATION).is_some(), &refusal)?;
        self.runs(pod, "create")?;
        let owners = Pod::of(pod).metadata().owner_references();
        let owner = owners.at(0);
        let is_node =
            owner.api_version() == "v1" && owner.kind() == "Node" && owner.name() == self.node;
        let is_plain =
            owners.len() == 1 && owner.controller().get() && !owner.block_owner_deletion().get();
        let rule = "can only create pods with an owner reference set to itself: just one, as controller, not blocking deletion";
        self.may(is_node && is_plain, rule)?;
        self.may(
            owner.uid()
                == fetch(self.attempt, "v1", "nodes", "", self.node)
                    .await?
                    .uid(),
            rule,
        )?;
        self.may(
            !references::names_any_object(Pod::of(pod).spec()),
            "can not create pods that reference other objects",
        )
    }

    fn check_pod_status(&self, new: &Value, old: &Value) -> Result<()> {
        self.runs(old, "update pod status for")?;
        let new = Pod::of(new);
        let old = Pod::of(old);
        self.may(
            new.metadata().labels().same(old.metadata().labels()),
            "cannot update labels through pod status",
        )?;
        let is_kept = new
            .status()
            .resource_claim_statuses()
            .same(old.status().resource_claim_statuses())
            && new
                .status()
                .extended_resource_claim_status()
                .same(old.status().extended_resource_claim_status());
        self.may(is_kept, "cannot update resource claim statuses")
    }

    fn check_node(&self, new: &Value, old: &Value) -> Result<()> {
        let is_new = old.is_null();
        let new = Node::of(new);
        let old = Node::of(old);
        let source = new.spec().config_source();
        self.may(
            !source.is_set() || source.same(old.spec().config_source()),
            "is not allowed to update configSource",
        )?;
        self.may(
            is_new || new.spec().taints().same(old.spec().taints()),
            "is not allowed to modify taints",
        )?;
        let keeps_owners = new
            .metadata()
            .owner_references()
            .same(old.metadata().owner_references());
        self.may(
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
            Some(key) if is_new => self.may(
                false,
                &format!("is not allowed to set the following labels: {key}"),
            ),
            Some(key) => self.require(false, &format!("is not allowed to modify labels: {key}")),
            None => Ok(()),
        }
    }

    fn check_request(&self, request: &Value) -> Result<()> {
        let request = CertificateSigningRequest::of(request);
        let signers = [
            "kubernetes.io/kubelet-serving",
            "kubernetes.io/kube-apiserver-client-kubelet",
        ];
        let is_allowed = !signers.contains(&request.spec().signer_name().get())
            || subject(self.attempt, request)?.names == [self.attempt.call.user().name.as_str()];
        self.require(
            is_allowed,
            &format!(
                "can only create a node CSR with CN=system:node:{}",
                self.node
            ),
        )
    }
}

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

fn only_reports_resize(new: &Value, old: &Value) -> bool {
    let [new, old] = [new, old].map(|claim| {
        let mut rest = claim.clone();
        rest.entry("metadata")
            .make_map()
            .retain(|key, _| !matches!(key, "managedFields" | "resourceVersion"));
        let reported = [
            "allocatedResourceStatuses",
            "allocatedResources",
            "capacity",
            "conditions",
        ];
        rest.entry("status")
            .make_map()
            .retain(|key, _| !reported.contains(&key));
        rest
    });
    PersistentVolumeClaim::schema().same(&new, &old)
}
