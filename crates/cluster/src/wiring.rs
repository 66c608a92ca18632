//! Builds the parts of a cluster, and plugs them into each other.
//!
//! This is the one place that says which admission plugins, hooks and actions the registry has.

use std::sync::{Arc, OnceLock};

use skeg_admission::hooks::{
    AdminAccess, ClaimAccess, ParamAccess, PodCertificateSigner, Requester, SimulationMark,
};
use skeg_admission::{Configuration, PodRefusals};
use skeg_aggregation::Aggregator;
use skeg_allocator::Allocator;
use skeg_authn::service_account::{AccountTokens, Issuer};
use skeg_authn::{Authenticator, SelfReviews, TokenReviews};
use skeg_authz::rbac::{EscalationCheck, Kind};
use skeg_authz::reviews::{AccessReviews, RulesReviews};
use skeg_authz::{UnionAuthorizer, rbac};
use skeg_egress::{Egress, LocalServices, Seal};
use skeg_registry::{Action, Hook, Plugins, Registry, Store};
use skeg_release::Release;
use skeg_subresources::pods::{Bindings, Evictions};
use skeg_testkit::Observer;

use crate::aggregation::ProxyClientFiles;
use crate::identity::AuthFiles;
use crate::identity_lease::ServerIdentity;
use crate::keys::{CertificateRenewal, KeyFiles};
use crate::kubelets::KubeletClientFiles;
use crate::network::Network;
use crate::production::Facilities;
use crate::release::record::Remembered;
use crate::serving::Addresses;
use crate::{Config, Copied, StartError};

const ADMISSION_CONFIG_FLAG: &str = "--admission-control-config-file";
const ADMISSION_PLUGINS_FLAG: &str = "--enable-admission-plugins";

/// Everything that comes from the files that flags name. It is read before the data folder is
/// changed, so that a start with a wrong file leaves no trace.
pub(crate) struct Preflight {
    keys: KeyFiles,
    auth: AuthFiles,
    admission: Configuration,
    proxy_client: ProxyClientFiles,
    kubelet_client: KubeletClientFiles,
    pub facilities: Facilities,
}

impl Preflight {
    pub(crate) fn read(config: &Config) -> Result<Self, StartError> {
        Ok(Self {
            keys: KeyFiles::read(config)?,
            proxy_client: ProxyClientFiles::read(&config.aggregation, config.keys)?,
            auth: AuthFiles::read(&config.identity, &config.accounts)?.with_users_of(config),
            admission: read_admission(config)?,
            kubelet_client: KubeletClientFiles::read(&config.kubelets)?,
            // This comes last, as it creates the audit log.
            facilities: Facilities::open(&config.production)?,
        })
    }
}

/// Reads the settings of the admission plugins.
fn read_admission(config: &Config) -> Result<Configuration, StartError> {
    let configuration = match &config.admission_config_file {
        Some(path) => {
            Configuration::read(path).map_err(StartError::of_flag(ADMISSION_CONFIG_FLAG))?
        }
        None => Configuration::default(),
    };
    let checked = config.admission.check_settings(&configuration);
    checked.map_err(StartError::of_flag(ADMISSION_PLUGINS_FLAG))?;
    Ok(configuration)
}

/// The parts of a cluster, ready to be started.
pub(crate) struct Parts {
    pub server: skeg_server::Config,
    /// What the controllers share with the API server. Only a cluster with keys of its own has any.
    pub controllers: Option<skeg_controllers::Settings>,
    pub certificate_renewal: CertificateRenewal,
    pub identity: ServerIdentity,
    /// Stays empty unless the cluster is a sealed copy of another.
    pub pod_refusals: PodRefusals,
    pub local_services: LocalServices,
}

/// Builds the API server on a store, and makes the keys that are missing.
pub(crate) fn build(
    config: &Config,
    store: &Store,
    release: Release,
    preflight: Preflight,
    addresses: &Addresses,
    network: &Network,
) -> Result<Parts, StartError> {
    let Preflight {
        keys,
        auth,
        admission,
        proxy_client,
        kubelet_client,
        facilities,
    } = preflight;
    let keys = keys.into_keys(config, addresses, network.service_address())?;
    // The authenticator of service account tokens needs the registry, which needs it in turn.
    let future_registry = Arc::new(OnceLock::new());
    let tokens = AccountTokens::new(
        keys.issuer.clone(),
        store,
        future_registry.clone(),
        &facilities.metrics,
    );
    let (authenticator, authorizers) = auth.build(
        &config.identity,
        &config.accounts,
        store,
        release,
        &keys,
        tokens,
    )?;

    let local_services = local_services(config)?;
    let egress = || service_egress(config, store, &local_services);
    let pod_refusals = PodRefusals::default();
    let mut plugins = Plugins::new(authorizers.clone());
    add_admission(
        &mut plugins,
        config,
        skeg_admission::Context::new(store, release, egress()),
        admission,
        &pod_refusals,
    )?;
    plugins.hooks = hooks(config, store, &authorizers);
    plugins.actions = actions(
        config,
        keys.issuer.clone(),
        authenticator.clone(),
        authorizers,
    );
    plugins.components = config.companions.components();
    plugins.audit = facilities.audit;
    plugins.metrics = facilities.metrics;
    let registry_config = skeg_registry::Config {
        keeps_trees: config.companions.scheduler.is_some()
            || !config.companions.controllers.is_empty(),
        ..config.registry
    };
    let registry = Arc::new(Registry::new(
        store.clone(),
        release,
        registry_config,
        plugins,
    ));
    future_registry.get_or_init(|| Arc::downgrade(&registry));

    let identity = ServerIdentity::new(config.aggregation.peer_address(addresses.advertised));
    let aggregation =
        proxy_client.into_config(&config.aggregation, &keys, egress(), &identity, release)?;
    let kubelet_egress = Egress::under(store, seal(config), LocalServices::default());
    let server = skeg_server::Config {
        aggregator: Arc::new(Aggregator::new(registry.clone(), aggregation)),
        registry,
        release_record: Remembered::from(release).for_snapshots(),
        authenticator,
        connections: config.serving.connections.clone(),
        limits: config.production.limits,
        address: addresses.external.clone(),
        documents: documents(config, &keys.issuer, &addresses.external),
        shutdown_delay: config.serving.shutdown_delay,
        flags: config.flags.clone(),
        streams: kubelet_client.into_streams(&config.kubelets, &keys, kubelet_egress)?,
        own_certificates: keys.own.as_ref().map(|own| own.pki.clone()),
        tls: keys.tls,
        observer: observer(config),
        faults: None,
        control: None,
    };
    let controllers = keys.own.map(|own| skeg_controllers::Settings {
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
    Ok(Parts {
        server,
        controllers,
        certificate_renewal: keys.renewal,
        identity,
        pod_refusals,
        local_services,
    })
}

/// What the server serves as it is: the discovery of its token issuer, and a copy's version.
fn documents(config: &Config, issuer: &Issuer, address: &str) -> Vec<skeg_server::Document> {
    let mut documents = config.accounts.discovery_documents(issuer, address);
    documents.extend(config.copied.as_ref().and_then(Copied::version_document));
    documents
}

/// A fork calls the same processes as the cluster that it comes from.
fn local_services(config: &Config) -> Result<LocalServices, StartError> {
    if let Some(inheritance) = config.inheritance() {
        return Ok(inheritance.local_services.clone());
    }
    let services = LocalServices::default();
    if !config.local_services.is_empty() {
        services.open(config.local_services.clone(), &config.service_cert_dir)?;
    }
    Ok(services)
}

/// What follows the requests: for the RBAC report, or for a rehearsal with operators.
fn observer(config: &Config) -> Option<Arc<dyn Observer>> {
    if let Some(testing) = &config.testing {
        return Some(testing.rbac_report.clone()?);
    }
    let operators = config.copied.as_ref()?.operators.as_ref()?;
    Some(operators.observer.clone())
}

/// What keeps a copy of a cluster from opening any connection.
fn seal(config: &Config) -> Option<Seal> {
    config.copied.as_ref().map(|copied| copied.seal.clone())
}

/// The connections to what is behind a Service: webhooks and aggregated APIs.
fn service_egress(config: &Config, store: &Store, local_services: &LocalServices) -> Egress {
    Egress::under(store, seal(config), local_services.clone())
        .dialling_endpoints(config.aggregation.dials_endpoints)
}

/// Adds the admission chain and the conversion webhooks. A copy of a cluster also limits its pods,
/// and records in `pod_refusals` why it refused any.
fn add_admission(
    plugins: &mut Plugins,
    config: &Config,
    mut context: skeg_admission::Context,
    configuration: Configuration,
    pod_refusals: &PodRefusals,
) -> Result<(), StartError> {
    let checked = config.admission.check_release(context.release);
    checked.map_err(StartError::of_flag(ADMISSION_PLUGINS_FLAG))?;
    let configured = context.configure(configuration);
    configured.map_err(StartError::of_flag(ADMISSION_CONFIG_FLAG))?;
    context.strict_webhooks = config.companions.strict_webhooks;
    context.toleration_seconds = config.toleration_seconds;
    plugins.converter = Some(context.converter());
    plugins.admission = config.admission.build(&context);
    if let Some(copied) = &config.copied {
        plugins
            .admission
            .push(("PodLimit", copied.pod_limit.clone()));
        for (_, plugin) in &mut plugins.admission {
            *plugin = pod_refusals.observe(plugin.clone());
        }
    }
    Ok(())
}

/// Plugins, each with the group and the resource that it is for.
type ByResource<T> = Vec<(&'static str, &'static str, Arc<T>)>;

/// The rules of single resources that involve other objects, or the user.
fn hooks(config: &Config, store: &Store, authorizers: &UnionAuthorizer) -> ByResource<dyn Hook> {
    const ADMISSION: &str = "admissionregistration.k8s.io";
    const CERTIFICATES: &str = "certificates.k8s.io";
    const RESOURCE: &str = "resource.k8s.io";

    let mut hooks: ByResource<dyn Hook> = Vec::new();
    let mut add = |group, resource, hook: Arc<dyn Hook>| hooks.push((group, resource, hook));
    for resource in [
        "mutatingadmissionpolicies",
        "mutatingadmissionpolicybindings",
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ] {
        add(ADMISSION, resource, Arc::new(ParamAccess));
    }
    add(
        CERTIFICATES,
        "certificatesigningrequests",
        Arc::new(Requester),
    );
    add(
        CERTIFICATES,
        "podcertificaterequests",
        Arc::new(PodCertificateSigner),
    );
    add("", "nodes", Arc::new(SimulationMark));
    let allocator = Allocator::new(store, config.service_ranges.clone());
    add("", "services", Arc::new(allocator));
    add(RESOURCE, "resourceclaims", Arc::new(ClaimAccess));
    add(RESOURCE, "resourceclaimtemplates", Arc::new(AdminAccess));
    for kind in Kind::ALL {
        let check = EscalationCheck {
            rbac: authorizers.rbac.clone(),
            kind,
        };
        add(rbac::GROUP, kind.resource(), Arc::new(check));
    }
    hooks
}

/// The handlers of the POSTs that store no object of their own.
fn actions(
    config: &Config,
    issuer: Arc<Issuer>,
    authenticator: Arc<Authenticator>,
    authorizers: Arc<UnionAuthorizer>,
) -> ByResource<dyn Action> {
    const AUTHN: &str = "authentication.k8s.io";
    const AUTHZ: &str = "authorization.k8s.io";

    let token_requests = config.accounts.token_requests(issuer);
    let rules_reviews = RulesReviews(authorizers);
    vec![
        ("", "bindings", Arc::new(Bindings)),
        ("", "pods/binding", Arc::new(Bindings)),
        ("", "pods/eviction", Arc::new(Evictions)),
        ("", "serviceaccounts/token", Arc::new(token_requests)),
        (AUTHN, "selfsubjectreviews", Arc::new(SelfReviews)),
        (AUTHN, "tokenreviews", Arc::new(TokenReviews(authenticator))),
        (AUTHZ, "localsubjectaccessreviews", Arc::new(AccessReviews)),
        (AUTHZ, "selfsubjectaccessreviews", Arc::new(AccessReviews)),
        (AUTHZ, "selfsubjectrulesreviews", Arc::new(rules_reviews)),
        (AUTHZ, "subjectaccessreviews", Arc::new(AccessReviews)),
    ]
}
