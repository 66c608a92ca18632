//! Which parts a cluster has, and what each is plugged into.

use std::sync::{Arc, OnceLock};

use skeg_admission::PodRefusals;
use skeg_admission::hooks::{AdminAccess, ParamAccess, Requester, SimulationMark};
use skeg_aggregation::Aggregator;
use skeg_allocator::Allocator;
use skeg_authn::service_account::{AccountTokens, Issuer};
use skeg_authn::{Authenticator, SelfReviews, TokenReviews};
use skeg_authz::rbac::{EscalationCheck, Kind};
use skeg_authz::reviews::{AccessReviews, RulesReviews};
use skeg_authz::{Chain, rbac};
use skeg_egress::{Egress, Seal};
use skeg_registry::{Plugins, Registry, Store};
use skeg_subresources::pods::{Bindings, Evictions};

use crate::network::Network;
use crate::serving::Addresses;
use crate::{Config, StartError, aggregation, identity, keys};

/// The files that flags name. They are read before anything is changed, so that a wrong one leaves
/// no trace.
pub(crate) struct Found {
    keys: keys::Found,
    identity: identity::Found,
    aggregation: aggregation::Found,
    kubelets: crate::kubelets::Found,
    pub production: crate::production::Found,
}

impl Found {
    pub(crate) fn read(config: &Config) -> Result<Self, StartError> {
        Ok(Self {
            keys: keys::Found::read(config)?,
            aggregation: aggregation::Found::read(&config.aggregation)?,
            identity: identity::Found::read(&config.identity, &config.accounts)?,
            kubelets: crate::kubelets::Found::read(&config.kubelets)?,
            // Last, as it makes the audit log.
            production: crate::production::Found::read(&config.production)?,
        })
    }
}

/// The API server, what the controllers share with it if the cluster has keys of its own, and the
/// renewal of those.
pub(crate) fn parts(
    config: &Config,
    store: &Store,
    found: Found,
    addresses: &Addresses,
    network: &Network,
    pod_refusals: &PodRefusals,
) -> Result<
    (
        skeg_server::Config,
        Option<skeg_controllers::Settings>,
        keys::Upkeep,
    ),
    StartError,
> {
    let keys = found
        .keys
        .complete(config, addresses, network.service_address())?;
    let future_registry = Arc::new(OnceLock::new());
    let tokens = AccountTokens::new(
        keys.issuer.clone(),
        store,
        future_registry.clone(),
        &found.production.metrics,
    );
    let (authenticator, chain) =
        found
            .identity
            .complete(&config.identity, &config.accounts, store, &keys, tokens)?;
    let mut plugins = plugins(
        config,
        store,
        keys.issuer.clone(),
        authenticator.clone(),
        chain,
    );
    if config.copied.is_some() {
        for (_, plugin) in &mut plugins.admission {
            *plugin = pod_refusals.observe(plugin.clone());
        }
    }
    plugins.audit = found.production.audit;
    plugins.metrics = found.production.metrics;
    let registry = Arc::new(Registry::new(store.clone(), config.registry, plugins));
    future_registry.get_or_init(|| Arc::downgrade(&registry));
    let aggregation =
        found
            .aggregation
            .complete(&config.aggregation, &keys, egress(config, store))?;
    let server = skeg_server::Config {
        aggregator: Arc::new(Aggregator::new(registry.clone(), aggregation)),
        registry,
        authenticator,
        connections: config.serving.connections.clone(),
        limits: config.production.limits,
        address: addresses.external.clone(),
        documents: config.accounts.documents(&keys.issuer, &addresses.external),
        shutdown_delay: config.serving.shutdown_delay,
        streams: found
            .kubelets
            .streams(Egress::under(store, seal(config)), &keys)?,
        own_certificates: keys.own.as_ref().map(|own| own.pki.clone()),
        tls: keys.tls,
    };
    let settings = keys.own.map(|own| skeg_controllers::Settings {
        ca_certificate: own.server_roots,
        pki: own.pki,
        aggregator: server.aggregator.clone(),
        aggregated: server.aggregator.connection(),
        signing_duration: config.companions.signing_duration,
        issuer: keys.issuer,
        pod_ranges: config.companions.pod_ranges.clone(),
        node_grace_period: config.companions.node_grace_period,
        has_peers: store.is_shared(),
        unseen: config.copied.as_ref().map(|copied| copied.unseen.clone()),
    });
    Ok((server, settings, keys.upkeep))
}

fn seal(config: &Config) -> Option<Seal> {
    config.copied.as_ref().map(|copied| copied.seal.clone())
}

/// For what is behind a Service.
fn egress(config: &Config, store: &Store) -> Egress {
    Egress::under(store, seal(config)).dialling_endpoints(config.aggregation.dials_endpoints)
}

fn plugins(
    config: &Config,
    store: &Store,
    issuer: Arc<Issuer>,
    authenticator: Arc<Authenticator>,
    chain: Arc<Chain>,
) -> Plugins {
    let policy = chain.rbac.clone();
    let mut plugins = Plugins::new(chain.clone());
    let mut context = skeg_admission::Context::new(store, egress(config, store));
    context.strict_webhooks = config.companions.strict_webhooks;
    context.toleration_seconds = config.toleration_seconds;
    plugins.admission = config.admission.build(&context);
    if let Some(copied) = &config.copied {
        plugins
            .admission
            .push(("PodLimit", copied.pod_limit.clone()));
    }
    plugins.converter = Some(context.converter());
    plugins.hooks = vec![
        (
            "admissionregistration.k8s.io",
            "validatingadmissionpolicies",
            Arc::new(ParamAccess),
        ),
        (
            "admissionregistration.k8s.io",
            "validatingadmissionpolicybindings",
            Arc::new(ParamAccess),
        ),
        (
            "certificates.k8s.io",
            "certificatesigningrequests",
            Arc::new(Requester),
        ),
        ("", "nodes", Arc::new(SimulationMark)),
        (
            "",
            "services",
            Arc::new(Allocator::new(store, config.service_ranges.clone())),
        ),
        ("resource.k8s.io", "resourceclaims", Arc::new(AdminAccess)),
        (
            "resource.k8s.io",
            "resourceclaimtemplates",
            Arc::new(AdminAccess),
        ),
    ];
    for kind in Kind::ALL {
        plugins.hooks.push((
            rbac::GROUP,
            kind.resource(),
            Arc::new(EscalationCheck {
                rbac: policy.clone(),
                kind,
            }),
        ));
    }
    plugins.actions = vec![
        ("", "bindings", Arc::new(Bindings)),
        ("", "pods/binding", Arc::new(Bindings)),
        ("", "pods/eviction", Arc::new(Evictions)),
        (
            "",
            "serviceaccounts/token",
            Arc::new(config.accounts.requests(issuer)),
        ),
        (
            "authentication.k8s.io",
            "selfsubjectreviews",
            Arc::new(SelfReviews),
        ),
        (
            "authentication.k8s.io",
            "tokenreviews",
            Arc::new(TokenReviews(authenticator)),
        ),
        (
            "authorization.k8s.io",
            "localsubjectaccessreviews",
            Arc::new(AccessReviews),
        ),
        (
            "authorization.k8s.io",
            "selfsubjectaccessreviews",
            Arc::new(AccessReviews),
        ),
        (
            "authorization.k8s.io",
            "selfsubjectrulesreviews",
            Arc::new(RulesReviews(chain)),
        ),
        (
            "authorization.k8s.io",
            "subjectaccessreviews",
            Arc::new(AccessReviews),
        ),
    ];
    plugins
}
