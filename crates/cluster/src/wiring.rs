//! Which parts a cluster has, and what each is plugged into.

use std::net::SocketAddr;
use std::sync::Arc;

use skeg_auth::rbac::{self, Kind};
use skeg_auth::service_account::Issuer;
use skeg_auth::{Authenticator, ClientCas, Pki, TokenAuthenticator, TokenFile, Unusable};
use skeg_object::{Str, json};
use skeg_registry::{Plugins, Registry, Store};
use skeg_resources::certificates;
use skeg_resources::devices::AdminAccess;
use skeg_resources::pods::{Bindings, Evictions};
use skeg_resources::policies::ParamAccess;
use skeg_resources::rbac::{EscalationCheck, Rbac};
use skeg_resources::reviews::{AccessReviews, RulesReviews, SelfReviews, TokenReviews};
use skeg_resources::services::Allocator;
use skeg_resources::tokens::{BoundTokens, TokenRequests};
use skeg_server::Document;

use crate::Config;

/// Names the issuer of service account tokens, and is the API server's own audience.
const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const KEYS_PATH: &str = "/openid/v1/jwks";

/// The API server, and what the controllers share with it.
pub(crate) fn parts(
    config: &Config,
    store: &Store,
    pki: Pki,
    token_file: Option<TokenFile>,
    address: SocketAddr,
) -> Result<(skeg_server::Config, skeg_controllers::Settings), Unusable> {
    let client_cas = ClientCas::from_pem(&pki.ca_certificate)?;
    let tls = skeg_auth::server_config(&pki.serving, &client_cas)?;
    let issuer = Arc::new(Issuer::new(ISSUER, pki.service_account_key, Vec::new()));
    let documents = issuer_documents(&issuer, address);

    let mut tokens: Vec<Box<dyn TokenAuthenticator>> = Vec::new();
    tokens.extend(token_file.map(|file| Box::new(file) as _));
    tokens.push(Box::new(BoundTokens::new(issuer.clone(), store)));
    let authenticator = Arc::new(Authenticator::new(tokens, vec![ISSUER.into()], true));

    let plugins = plugins(config, store, issuer.clone(), authenticator.clone());
    let registry = Arc::new(Registry::new(store.clone(), skeg_registry::Config::default(), plugins));
    let settings = skeg_controllers::Settings {
        ca_certificate: pki.ca_certificate,
        authority: pki.authority,
        issuer,
        pod_ranges: config.pod_ranges.clone(),
        node_grace_period: config.node_grace_period,
    };
    Ok((
        skeg_server::Config { registry, authenticator, tls, client_cas, address: address.to_string(), documents },
        settings,
    ))
}

fn plugins(config: &Config, store: &Store, issuer: Arc<Issuer>, authenticator: Arc<Authenticator>) -> Plugins {
    let policy = Arc::new(Rbac::new(store));
    let mut plugins = Plugins::new(policy.clone());
    let mut context = skeg_admission::Context::new(store);
    context.strict_webhooks = config.strict_webhooks;
    plugins.admission = config.admission.build(&context);
    plugins.converter = Some(context.converter());
    plugins.hooks = vec![
        ("admissionregistration.k8s.io", "validatingadmissionpolicies", Arc::new(ParamAccess)),
        ("admissionregistration.k8s.io", "validatingadmissionpolicybindings", Arc::new(ParamAccess)),
        ("certificates.k8s.io", "certificatesigningrequests", Arc::new(certificates::Requester)),
        ("", "services", Arc::new(Allocator::new(store, config.service_ranges.clone()))),
        ("resource.k8s.io", "resourceclaims", Arc::new(AdminAccess)),
        ("resource.k8s.io", "resourceclaimtemplates", Arc::new(AdminAccess)),
    ];
    for kind in Kind::ALL {
        plugins.hooks.push((rbac::GROUP, kind.resource(), Arc::new(EscalationCheck { rbac: policy.clone(), kind })));
    }
    plugins.actions = vec![
        ("", "bindings", Arc::new(Bindings)),
        ("", "pods/binding", Arc::new(Bindings)),
        ("", "pods/eviction", Arc::new(Evictions)),
        ("", "serviceaccounts/token", Arc::new(TokenRequests { issuer, audiences: vec![Str::from(ISSUER)] })),
        ("authentication.k8s.io", "selfsubjectreviews", Arc::new(SelfReviews)),
        ("authentication.k8s.io", "tokenreviews", Arc::new(TokenReviews(authenticator))),
        ("authorization.k8s.io", "localsubjectaccessreviews", Arc::new(AccessReviews)),
        ("authorization.k8s.io", "selfsubjectaccessreviews", Arc::new(AccessReviews)),
        ("authorization.k8s.io", "selfsubjectrulesreviews", Arc::new(RulesReviews(policy))),
        ("authorization.k8s.io", "subjectaccessreviews", Arc::new(AccessReviews)),
    ];
    plugins
}

fn issuer_documents(issuer: &Issuer, address: SocketAddr) -> Vec<Document> {
    let discovery = issuer.discovery(&format!("https://{address}{KEYS_PATH}"));
    let document = |path, media_type, content| Document { path, media_type, body: json::to_vec(&content).into() };
    vec![
        document("/.well-known/openid-configuration", "application/json", discovery),
        document(KEYS_PATH, "application/jwk-set+json", issuer.jwks()),
    ]
}
