//! What each controller is started with: its client, the shared informers and the settings.

use std::sync::Arc;
use std::time::Duration;

use skeg_aggregation::Aggregator;
use skeg_authn::service_account::Issuer;
use skeg_client::{Client, Connection, Identity, Informer, Resource, Result};
use skeg_kinds::net::Cidr;
use skeg_kinds::simulation::Unseen;
use skeg_object::{Status, User, users};
use skeg_pki::{Reloading, RotatingPki};
use skeg_release::Feature;
use skeg_runtime::EventRecorder;

/// What controllers need to know beyond the cluster's objects.
pub struct Settings {
    /// The PEM certificates with which pods verify the API server.
    pub ca_certificate: Reloading<String>,
    /// The cluster's certificate authority, which signs CertificateSigningRequests.
    pub pki: Arc<RotatingPki>,
    /// Reaches the aggregated APIs, such as those for metrics.
    pub aggregator: Arc<Aggregator>,
    /// A connection to the objects of aggregated APIs.
    pub aggregated: Connection,
    /// The longest lifetime of a certificate that is signed for a CertificateSigningRequest.
    pub signing_duration: Duration,
    /// Signs the tokens in service account token Secrets.
    pub issuer: Arc<Issuer>,
    /// The cluster CIDRs from which nodes get their pod CIDRs: one, or one of each IP family.
    pub pod_ranges: Vec<Cidr>,
    /// How long a node may go without a heartbeat before its conditions become `Unknown`.
    pub node_grace_period: Duration,
    /// Whether other API servers write to the same store.
    pub has_peers: bool,
    /// If the cluster is a copy of another, what could not be read from that one.
    pub unseen: Option<Arc<Unseen>>,
}

pub(crate) struct Context {
    pub name: &'static str,
    pub client: Client,
    /// A client with the same identity, for aggregated APIs.
    pub aggregated_client: Client,
    pub connection: Connection,
    pub settings: Arc<Settings>,
}

impl Context {
    /// `account` is the controller's service account in `kube-system`. If it is empty, the
    /// controller has the rights of the controller manager itself.
    pub(crate) fn new(
        name: &'static str,
        account: &str,
        connection: &Connection,
        settings: Arc<Settings>,
    ) -> Self {
        let user = match account {
            "" => User::new("system:kube-controller-manager", &[]),
            _ => User {
                name: users::service_account("kube-system", account),
                groups: users::service_account_groups("kube-system"),
                ..User::default()
            },
        };
        // With upstream's field manager, these take over the fields that upstream's controllers
        // own.
        let identity = Identity {
            user: users::authenticated(user),
            field_manager: "kube-controller-manager",
        };
        let aggregated_client = settings.aggregated.client(identity.clone());
        Self {
            name,
            client: connection.client(identity),
            aggregated_client,
            connection: connection.clone(),
            settings,
        }
    }

    pub(crate) fn informer(&self, resource: &Resource) -> Informer {
        self.connection.informer(resource)
    }

    /// Whether a feature gate is on.
    pub(crate) fn is_enabled(&self, feature: Feature) -> bool {
        self.connection.release().is_enabled(feature)
    }

    /// A resource in the version that the cluster prefers. That is an alpha or beta one in the
    /// releases before it became stable.
    pub(crate) async fn served(&self, resource: &Resource) -> Result<Resource> {
        let served = self
            .connection
            .served_as(resource.group(), &resource.plural);
        let served = served.await?.ok_or_else(Status::no_such_resource)?;
        Ok(served.resource)
    }

    /// As [`Self::served`], for a controller that has nothing to do without the resource. It never
    /// returns if the resource's feature gate is on and `--runtime-config` has not switched it on.
    pub(crate) async fn once_served(&self, resource: &Resource) -> Resource {
        match self.served(resource).await {
            Ok(served) => served,
            Err(_) => std::future::pending().await,
        }
    }

    /// Whether the cluster is a sealed copy of another, in which nothing is real.
    pub(crate) fn is_copy(&self) -> bool {
        self.settings.unseen.is_some()
    }

    /// `component` is the `source.component` that upstream's controller gives its Events.
    pub(crate) fn recorder(&self, component: &str) -> EventRecorder {
        EventRecorder::new(self.client.clone(), component, "")
    }
}
