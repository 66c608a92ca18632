//! The Node authorizer, which limits a kubelet to the objects that its own node and pods need.
//!
//! This file decides by resource and verb. `index` answers whether an object is related to a node.

mod index;

use skeg_object::Access;
use skeg_object::selector::FieldSelector;
use skeg_registry::{Store, Verdict};
use skeg_release::{Feature, Release};

use self::index::{Graph, VertexType};
use crate::rbac::NodeRole;

const READS: &[&str] = &["get", "list", "watch"];
const WRITES: &[&str] = &["update", "patch"];
const SINGLE_VERBS: &[&str] = &["get", "create", "update", "patch", "delete"];

/// Success allows a request. An error means that the authorizer has no opinion.
type Outcome = Result<(), NoOpinion>;

/// The reason why the Node authorizer does not allow a request. It may be empty.
struct NoOpinion(String);

pub(crate) struct NodeAuthorizer {
    graph: Graph,
    role: NodeRole,
    release: Release,
}

impl NodeAuthorizer {
    pub(crate) fn new(store: &Store, release: Release) -> Self {
        Self {
            graph: Graph::new(store),
            role: NodeRole::new(release),
            release,
        }
    }

    /// Decides a request from the kubelet of `node`. It never denies, as a later authorizer may
    /// allow more.
    pub(crate) fn verdict(&self, node: &str, access: &Access<'_>) -> Verdict {
        if node.is_empty() {
            return Verdict::no_opinion("the user's name names no node");
        }
        let request = NodeRequest {
            authorizer: self,
            node,
            access,
        };
        match request.decide() {
            Ok(()) => Verdict::ALLOW,
            Err(NoOpinion(reason)) => Verdict::no_opinion(reason),
        }
    }
}

/// One request from a kubelet.
struct NodeRequest<'a> {
    authorizer: &'a NodeAuthorizer,
    node: &'a str,
    access: &'a Access<'a>,
}

impl NodeRequest<'_> {
    /// Decides by the request's attributes alone. The NodeRestriction admission plugin checks the
    /// content of a write.
    fn decide(&self) -> Outcome {
        let Access {
            verb,
            group,
            resource,
            subresource,
            namespace,
            ..
        } = *self.access;
        let release = self.authorizer.release;
        match (group, resource, subresource) {
            ("", "secrets", "") => self.authorize_related(READS, VertexType::Secret),
            ("", "configmaps", "") => self.authorize_related(READS, VertexType::ConfigMap),
            ("", "persistentvolumeclaims", "") => {
                self.authorize_related(&["get"], VertexType::PersistentVolumeClaim)
            }
            ("", "persistentvolumeclaims", "status") => {
                self.authorize_related(WRITES, VertexType::PersistentVolumeClaim)
            }
            ("", "persistentvolumes", "") => self.authorize_related(&["get"], VertexType::Volume),
            ("", "serviceaccounts", "") => {
                let gates = [
                    Feature::KubeletServiceAccountTokenForCredentialProviders,
                    Feature::PodCertificateRequest,
                ];
                require(gates.into_iter().any(|gate| release.is_enabled(gate)), "")?;
                self.authorize_related(&["get"], VertexType::ServiceAccount)
            }
            ("", "serviceaccounts", "token") => {
                self.authorize_related(&["create"], VertexType::ServiceAccount)
            }
            ("", "nodes", "") if READS.contains(&verb) => self.reads_itself(),
            ("", "pods", "") if verb == "get" => self.authorize_related(READS, VertexType::Pod),
            ("", "pods", "") if READS.contains(&verb) => match self.selects_itself() {
                Err(_) if !self.access.name.is_empty() => {
                    self.authorize_related(READS, VertexType::Pod)
                }
                outcome => outcome,
            },
            ("certificates.k8s.io", "podcertificaterequests", _) => {
                require(release.is_enabled(Feature::PodCertificateRequest), "")?;
                self.authorize_pod_certificate_request()
            }
            ("coordination.k8s.io", "leases", _) => {
                require(
                    namespace == "kube-node-lease",
                    "can only access leases in the namespace kube-node-lease",
                )?;
                self.authorize_same_name()
            }
            ("resource.k8s.io", "resourceclaims", "") => {
                self.authorize_related(&["get"], VertexType::ResourceClaim)
            }
            ("resource.k8s.io", "resourceslices", "") => match verb {
                "create" => Ok(()),
                "list" | "watch" | "deletecollection" => self.selects_itself(),
                _ => self.authorize_related(SINGLE_VERBS, VertexType::ResourceSlice),
            },
            ("storage.k8s.io", "csinodes", "") => self.authorize_same_name(),
            ("storage.k8s.io", "csinodes", "status") => {
                require(release.is_enabled(Feature::CSIVolumeHealth), "")?;
                self.has_verb(&["get", "update", "patch"])?;
                self.authorize_same_name()
            }
            ("storage.k8s.io", "volumeattachments", "") => {
                self.authorize_related(&["get"], VertexType::Attachment)
            }
            _ => require(self.authorizer.role.allows(self.access), ""),
        }
    }

    /// A node asks for its pods' certificates, and reads its own requests. Only a signer writes
    /// their status.
    fn authorize_pod_certificate_request(&self) -> Outcome {
        require(
            self.access.subresource.is_empty(),
            "nodes may not access the status subresource of PodCertificateRequests",
        )?;
        match self.access.verb {
            "create" => Ok(()),
            "list" | "watch" => self.selects_itself(),
            _ => self.authorize_related(&["get"], VertexType::PodCertificateRequest),
        }
    }

    fn has_verb(&self, verbs: &[&str]) -> Outcome {
        if verbs.contains(&self.access.verb) {
            Ok(())
        } else {
            Err(NoOpinion(format!("can only {} these", verbs.join(", "))))
        }
    }

    /// Allows `verbs` on a named object that is related to the node.
    fn authorize_related(&self, verbs: &[&str], vertex_type: VertexType) -> Outcome {
        let Access {
            namespace, name, ..
        } = *self.access;
        self.has_verb(verbs)?;
        require(!name.is_empty(), "No Object name found")?;
        let graph = &self.authorizer.graph;
        if graph.has_path(self.node, vertex_type, namespace, name) {
            return Ok(());
        }
        Err(NoOpinion(format!(
            "no relationship found between node '{}' and this object",
            self.node
        )))
    }

    /// Allows access to the object that has the node's name. Any creation is allowed, because the
    /// new object's name is not known at this point.
    fn authorize_same_name(&self) -> Outcome {
        self.has_verb(SINGLE_VERBS)?;
        let is_own = self.access.verb == "create" || self.access.name == self.node;
        require(
            is_own,
            "can only access the one with the same name as the requesting node",
        )
    }

    /// Allows a node to read only its own Node.
    fn reads_itself(&self) -> Outcome {
        let other = match self.access.name {
            name if name == self.node => return Ok(()),
            "" => "all nodes".to_owned(),
            name => format!("'{name}'"),
        };
        Err(NoOpinion(format!(
            "node '{}' cannot read {other}, only its own Node object",
            self.node
        )))
    }

    /// Allows a request whose field selector requires `spec.nodeName` to be this node.
    fn selects_itself(&self) -> Outcome {
        let terms = self
            .access
            .field_selector
            .parse::<FieldSelector>()
            .unwrap_or_default()
            .terms;
        let selects_node = terms
            .iter()
            .any(|term| term.field == "spec.nodeName" && !term.negated && term.value == self.node);
        if selects_node {
            return Ok(());
        }
        Err(NoOpinion(format!(
            "can only list/watch {} with spec.nodeName field selector",
            self.access.resource
        )))
    }
}

fn require(holds: bool, reason: &str) -> Outcome {
    if holds {
        Ok(())
    } else {
        Err(NoOpinion(reason.to_owned()))
    }
}
