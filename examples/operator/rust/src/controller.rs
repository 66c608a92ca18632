use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::Website;

pub async fn run(client: Client) {
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(1));
    Controller::new(Api::<Website>::all(client.clone()), Default::default())
        .owns(Api::<Deployment>::all(client.clone()), Default::default())
        .run(reconcile, retry, Arc::new(client))
        .filter_map(async |outcome| outcome.err())
        .for_each(async |error| eprintln!("{error}"))
        .await;
}

async fn reconcile(site: Arc<Website>, client: Arc<Client>) -> kube::Result<Action> {
    let namespace = site.namespace().unwrap_or_default();
    let name = site.name_any();
    let wanted = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "ownerReferences": [site.controller_owner_ref(&())]},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": {"website": name}},
            "template": {
                "metadata": {"labels": {"website": name}},
                "spec": {"containers": [{"name": "web", "image": site.spec.image}]},
            },
        },
    });
    let deployments = Api::<Deployment>::namespaced(Client::clone(&client), &namespace);
    let deployment = deployments
        .patch(
            &name,
            &PatchParams::apply("websites").force(),
            &Patch::Apply(wanted),
        )
        .await?;

    let ready = deployment
        .status
        .and_then(|status| status.ready_replicas)
        .unwrap_or(0);
    let sites = Api::<Website>::namespaced(Client::clone(&client), &namespace);
    sites
        .patch_status(
            &name,
            &Default::default(),
            &Patch::Merge(json!({"status": {"ready": ready}})),
        )
        .await?;
    Ok(Action::await_change())
}
