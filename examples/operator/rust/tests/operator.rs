use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, Client, ResourceExt};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use website_operator::{Website, WebsiteSpec, controller, webhook};

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_website_is_checked_gets_its_pods_and_takes_them_with_it() -> Result<()> {
    let cluster = skeg::Cluster::with_flags(["--nodes", "1"])?;
    let client = cluster.client().await?;
    define_websites(&client).await?;
    start_webhook(&client).await?;
    tokio::spawn(controller::run(client.clone()));
    let sites = Api::<Website>::default_namespaced(client.clone());
    let pods = Api::<Pod>::default_namespaced(client);
    let blog = |image: &str| {
        Website::new(
            "blog",
            WebsiteSpec {
                image: image.into(),
                replicas: 2,
            },
        )
    };

    let refusal = sites
        .create(&Default::default(), &blog("blog:latest"))
        .await
        .unwrap_err();
    assert!(refusal.to_string().contains("pin the image"), "{refusal}");

    sites.create(&Default::default(), &blog("blog:1.0")).await?;
    let is_ready = |site: Option<&Website>| {
        site.and_then(|site| site.status.as_ref())
            .is_some_and(|it| it.ready == 2)
    };
    timeout(PATIENCE, await_condition(sites.clone(), "blog", is_ready)).await??;

    let running = pods.list(&Default::default()).await?.items;
    assert_eq!(running.len(), 2);
    sites.delete("blog", &Default::default()).await?;
    for pod in running {
        timeout(
            PATIENCE,
            await_condition(pods.clone(), &pod.name_any(), |pod: Option<&Pod>| {
                pod.is_none()
            }),
        )
        .await??;
    }
    Ok(())
}

async fn define_websites(client: &Client) -> Result<()> {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    let created = definitions
        .create(
            &Default::default(),
            &serde_saphyr::from_str(include_str!("../../crd.yaml"))?,
        )
        .await?;
    timeout(
        PATIENCE,
        await_condition(
            definitions,
            &created.name_any(),
            conditions::is_crd_established(),
        ),
    )
    .await??;
    Ok(())
}

async fn start_webhook(client: &Client) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let chain = vec![identity.cert.der().clone()];
    let key = identity.signing_key.into();
    let tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let tls = tls.with_no_client_auth().with_single_cert(chain, key)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;

    let mut configuration: ValidatingWebhookConfiguration =
        serde_saphyr::from_str(include_str!("../../webhook.yaml"))?;
    for hook in configuration.webhooks.iter_mut().flatten() {
        hook.client_config = WebhookClientConfig {
            url: Some(format!("https://{}", listener.local_addr()?)),
            ca_bundle: Some(k8s_openapi::ByteString(identity.cert.pem().into())),
            service: None,
        };
    }
    tokio::spawn(webhook::serve(listener, Arc::new(tls).into()));
    Api::all(client.clone())
        .create(&Default::default(), &configuration)
        .await?;
    Ok(())
}
