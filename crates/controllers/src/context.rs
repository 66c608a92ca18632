//! What a controller is started with.

use std::sync::Arc;
use std::time::Duration;

use skeg_aggregation::Aggregator;
use skeg_authn::service_account::Issuer;
use skeg_client::{Client, Connection, Identity, Informer, Resource};
use skeg_kinds::net::Cidr;
use skeg_kinds::simulation::Unseen;
use skeg_object::{User, users};
use skeg_pki::{Reloading, Renewing};
use skeg_runtime::EventRecorder;

/// What controllers need to know beyond the cluster's objects.
pub struct Settings {
    /// The PEM that pods trust the API server by.
    pub ca_certificate: Reloading<String>,
    pub pki: Arc<Renewing>,
    pub aggregator: Arc<Aggregator>,
    /// To the objects of aggregated APIs.
    pub aggregated: Connection,
    /// The longest that a certificate from its authority lasts.
    pub signing_duration: Duration,
    pub issuer: Arc<Issuer>,
    /// What nodes' ranges for their pods are taken from: one range, or one of each IP family.
    pub pod_ranges: Vec<Cidr>,
    /// How long a node may be silent before its state is unknown.
    pub node_grace_period: Duration,
    /// Whether other API servers write to the same store.
    pub has_peers: bool,
    /// Set if the cluster is a copy of another.
    pub unseen: Option<Arc<Unseen>>,
}

pub(crate) struct Context {
    pub name: &'static str,
    pub client: Client,
    /// The same identity, for aggregated APIs.
    pub aggregated_client: Client,
    pub connection: Connection,
    pub settings: Arc<Settings>,
}

impl Context {
    /// Without an `account`, it has the rights of the controller manager itself.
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
        // Under upstream's name, these take over the fields that its controllers own.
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

    /// `component` is the source that upstream's controller gives its events.
    pub(crate) fn recorder(&self, component: &str) -> EventRecorder {
        EventRecorder::new(self.client.clone(), component, "")
    }
}
