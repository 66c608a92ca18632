//! A sample workload: Deployments of the benchmark's pod, in a namespace with the ConfigMap and the
//! Secret that they use.

use std::time::Duration;

use anyhow::{Result, ensure};
use memchr::memmem;
use serde_json::{Value, json};
use skeg_testbed::client::{Client, JSON, next_chunk};

pub(super) const REPLICAS: usize = 30;
/// The end of the image name in `pod.json`, which a rollout replaces.
pub(super) const VERSION: &str = "web:1.4.2";
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn deployments_in(namespace: &str) -> String {
    format!("/apis/apps/v1/namespaces/{namespace}/deployments")
}

/// Returns the JSON of a Deployment, with the placeholder `$NAME` for its name.
pub(super) fn deployment() -> Result<String> {
    let pod: Value = serde_json::from_str(include_str!("pod.json"))?;
    let labels = json!({"app": "$NAME"});
    let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
    let template = json!({"metadata": metadata, "spec": pod["spec"]});
    let spec =
        json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "$NAME"},
        "spec": spec,
    })
    .to_string())
}

pub(super) struct Workload<'a> {
    pub(super) client: &'a Client,
    pub(super) namespace: String,
    pub(super) deployments: usize,
}

impl Workload<'_> {
    /// Creates the namespace and its objects, without waiting for the pods.
    pub(super) async fn open(&self) -> Result<()> {
        let Self {
            client, namespace, ..
        } = self;
        client.create_namespace(namespace).await?;
        for (plural, name) in [("configmaps", "shop"), ("secrets", "database")] {
            let object = json!({"metadata": {"name": name}, "data": {"password": "YQ=="}});
            let path = format!("/api/v1/namespaces/{namespace}/{plural}");
            client.create(&path, object.to_string()).await?;
        }
        self.roll_out(VERSION).await
    }

    /// Applies every Deployment with this image version, without waiting for the rollouts.
    pub(super) async fn roll_out(&self, version: &str) -> Result<()> {
        for number in 0..self.deployments {
            self.apply(number, version).await?;
        }
        Ok(())
    }

    pub(super) async fn apply(&self, number: usize, version: &str) -> Result<()> {
        let deployment = deployment()?
            .replace("$NAME", &format!("web-{number}"))
            .replace(VERSION, version);
        self.client.apply(&self.path_of(number), deployment).await?;
        Ok(())
    }

    /// Waits until each Deployment has only pods of its latest version, and all are available.
    pub(super) async fn settled(&self) -> Result<()> {
        for number in 0..self.deployments {
            while !self.is_settled(number).await? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    pub(super) async fn is_settled(&self, number: usize) -> Result<bool> {
        let deployment = self.client.get_json(&self.path_of(number)).await?;
        let status = &deployment["status"];
        let is_observed = status["observedGeneration"] == deployment["metadata"]["generation"];
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        Ok(is_observed && counts.iter().all(|count| status[count] == REPLICAS))
    }

    fn path_of(&self, number: usize) -> String {
        format!("{}/web-{number}", deployments_in(&self.namespace))
    }
}

/// Streams the list of all pods, and checks that `pods` of them are Running.
pub(super) async fn list_running_pods(client: &Client, pods: usize) -> Result<()> {
    const RUNNING: &[u8] = br#""phase":"Running""#;
    let mut body = client.stream("/api/v1/pods", JSON).await?;
    let finder = memmem::Finder::new(RUNNING);
    let mut running = 0;
    let mut unread = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        unread.extend_from_slice(&chunk);
        running += finder.find_iter(&unread).count();
        // Keep a tail, in case a match spans two chunks.
        unread.drain(..unread.len().saturating_sub(RUNNING.len() - 1));
    }
    ensure!(
        running == pods,
        "the list holds {running} of {pods} running pods"
    );
    Ok(())
}
