//! NodeRestriction's rule for PodCertificateRequests. A signer puts what a request says into the
//! certificate, so all of it must be true of a pod on the kubelet's own node.

use skeg_kinds::core::pod::{MIRROR_ANNOTATION, references};
use skeg_object::{Access, Status, Value};
use skeg_registry::Operation;
use skeg_release::Minor;
use skeg_schema::api::certificates::v1::{PodCertificateRequest, PodCertificateRequestSpec};
use skeg_schema::api::core::v1::Pod;

use super::Kubelet;
use crate::{Result, fetch, is_allowed};

impl Kubelet<'_> {
    pub(super) async fn check_pod_certificate_request(&self, request: &Value) -> Result<()> {
        let operation = self.attempt.operation;
        self.require(
            operation == Operation::Create,
            format_args!("unexpected operation {}", operation.name()),
        )?;
        let spec = PodCertificateRequest::of(request).spec();
        let node = self.node;
        let named_node = spec.node_name().get();
        self.require(
            named_node == node,
            format_args!(
                "PodCertificateRequest.Spec.NodeName={named_node:?}, which is not the requesting \
                 node {node:?}"
            ),
        )?;
        let namespace = self.attempt.call.namespace();
        let pod_name = spec.pod_name().get();
        let title = format!("{namespace}/{pod_name}");
        // Another uid is no 403, as a kubelet gives up on that, and it may only be behind.
        let require_uid = |uid: &str, object: &Value, complaint: String| {
            if object.uid() == uid {
                return Ok(());
            }
            Err(Status::unclassified(format_args!(
                "PodCertificateRequest for pod {title:?} {complaint} ({:?})",
                object.uid()
            )))
        };
        let uid = spec.node_uid().get();
        require_uid(
            uid,
            &self.named_object("node", "", node).await?,
            format!("names node UID {uid:?}, inconsistent with the running node"),
        )?;

        let pod = self.named_object("pod", namespace, pod_name).await?;
        let uid = spec.pod_uid().get();
        require_uid(
            uid,
            &pod,
            format!("contains pod UID ({uid:?}) which differs from running pod"),
        )?;
        self.require(
            Pod::of(&pod).spec().node_name() == node,
            format_args!(
                "pod {title:?} is not running on node {node:?} named in the PodCertificateRequest"
            ),
        )?;
        self.require(
            pod.annotation(MIRROR_ANNOTATION).is_none(),
            format_args!("pod {title:?} is a mirror pod"),
        )?;

        let account = spec.service_account_name().get();
        let own_account = Pod::of(&pod).spec().service_account_name().get();
        self.require(
            account == own_account,
            format_args!(
                "PodCertificateRequest for pod {title:?} contains serviceAccountName ({account:?}) \
                 that differs from running pod ({own_account:?})"
            ),
        )?;
        let uid = spec.service_account_uid().get();
        require_uid(
            uid,
            &self
                .named_object("service account", namespace, account)
                .await?,
            format!("names service account UID {uid:?}, which differs from the running account"),
        )?;

        let signer = spec.signer_name().get();
        self.require(
            self.may_ask_signer(spec, Pod::of(&pod)).await,
            format_args!(
                "pod {title:?} does not mount a podCertificate projected volume for signer \
                 {signer:?}"
            ),
        )
    }

    /// Reads an object that a request names. One that is missing may be about to come.
    async fn named_object(&self, noun: &str, namespace: &str, name: &str) -> Result<Value> {
        let kind = noun.replace(' ', "");
        let plural = format!("{kind}s");
        match fetch(self.attempt, "v1", &plural, namespace, name).await {
            Err(error) if error.code == 404 => {
                let title = format!("{namespace}/{name}");
                Err(Status::unclassified(format_args!(
                    "while retrieving {noun} {:?} named in the PodCertificateRequest: {kind} \
                     {name:?} not found",
                    title.trim_start_matches('/')
                )))
            }
            outcome => outcome,
        }
    }

    /// Whether the pod mounts a certificate from the request's signer. RBAC can grant further
    /// signers, each as if it were a resource. Before 1.37, that is left to the signer to check.
    async fn may_ask_signer(&self, spec: PodCertificateRequestSpec<'_>, pod: Pod<'_>) -> bool {
        if !self.attempt.call.release().is_at_least(Minor::V1_37) {
            return true;
        }
        let signer = spec.signer_name().get();
        let is_mounted = references::projections(pod.spec())
            .any(|source| source.pod_certificate().signer_name().opt() == Some(signer));
        let access = Access {
            verb: "request-serviceaccounts-podcertificate-signer",
            resource: &signer.replace('/', ":"),
            name: spec.service_account_name().get(),
            ..*self.attempt.call.access()
        };
        is_mounted || is_allowed(self.attempt, &access).await
    }
}
