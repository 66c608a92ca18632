//! Each pod runs as a service account that exists, and gets its token and pull secrets.

use std::time::Duration;

use async_trait::async_trait;
use skeg_kinds::core::pod::references::{projections, secrets, secrets_in_environment};
use skeg_kinds::core::pod::{MIRROR_ANNOTATION, all_containers};
use skeg_object::{Value, names, value};
use skeg_registry::{Admission, Attempt, Operation};
use skeg_schema::View;
use skeg_schema::api::core::v1::{ContainerMut, Pod, PodMut, PodSpec, ServiceAccount};

use crate::{Result, creates, updates};

const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// A new namespace gets its default account from a controller, a moment later.
const DEFAULT_ACCOUNT_PATIENCE: Duration = Duration::from_millis(1500);

pub(crate) struct ServiceAccounts;

#[async_trait]
impl Admission for ServiceAccounts {
    fn handles(&self, attempt: &Attempt<'_>) -> bool {
        creates(attempt, "", "pods") || updates(attempt, "", "pods/ephemeralcontainers")
    }

    async fn mutate(&self, attempt: &Attempt<'_>, object: Option<&mut Value>) -> Result<()> {
        let Some(pod) = object.filter(|_| attempt.operation == Operation::Create) else {
            return Ok(());
        };
        if pod.annotation(MIRROR_ANNOTATION).is_some() {
            return check_mirror(attempt, Pod::of(pod).spec());
        }
        PodMut::of(pod).spec().service_account_name().or("default");
        PodMut::of(pod).spec().service_account().or("default");
        let account = account_of(attempt, Pod::of(pod).spec()).await?;
        let account = ServiceAccount::of(&account);
        let spec = Pod::of(pod).spec();
        let wants_token = spec
            .automount_service_account_token()
            .opt()
            .or(account.automount_service_account_token().opt());
        if spec.image_pull_secrets().is_empty() {
            PodMut::of(pod)
                .spec()
                .image_pull_secrets()
                .copy_from(account.image_pull_secrets());
        }
        if wants_token != Some(false) {
            mount_token(pod);
        }
        check_secrets(attempt, Pod::of(pod).spec(), account)
    }

    async fn validate(&self, attempt: &Attempt<'_>, object: Option<&Value>) -> Result<()> {
        let Some(pod) = object else { return Ok(()) };
        let spec = Pod::of(pod).spec();
        if attempt.operation == Operation::Create && pod.annotation(MIRROR_ANNOTATION).is_some() {
            return check_mirror(attempt, spec);
        }
        check_secrets(
            attempt,
            spec,
            ServiceAccount::of(&account_of(attempt, spec).await?),
        )
    }
}

async fn account_of(attempt: &Attempt<'_>, spec: PodSpec<'_>) -> Result<Value> {
    let namespace = attempt.call.namespace();
    let name = spec.service_account_name().get();
    let registry = attempt.call.registry();
    let call = registry.system("v1", "serviceaccounts", namespace, name)?;
    let patience = if name == "default" {
        DEFAULT_ACCOUNT_PATIENCE
    } else {
        Duration::ZERO
    };
    let appearance = async {
        loop {
            let seen = registry.store().revision();
            if let Some(account) = call.find().await.ok()? {
                return Some(account);
            }
            call.resource()
                .collection()
                .watch(seen, Default::default())
                .ok()?
                .next_batch()
                .await
                .ok()?;
        }
    };
    tokio::time::timeout(patience, appearance).await.ok().flatten().ok_or_else(|| {
        let why = format!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found");
        attempt.forbidden(why)
    })
}

fn check_mirror(attempt: &Attempt<'_>, spec: PodSpec<'_>) -> Result<()> {
    let uses_token = projections(spec).any(|source| source.service_account_token().is_set());
    match !spec.service_account_name().is_empty() || uses_token || secrets(spec).next().is_some() {
        true => Err(attempt.forbidden(
            "a mirror pod may not reference service accounts, their tokens, or secrets",
        )),
        false => Ok(()),
    }
}

/// An account can ask that its pods use only the secrets that it lists.
fn check_secrets(
    attempt: &Attempt<'_>,
    spec: PodSpec<'_>,
    account: ServiceAccount<'_>,
) -> Result<()> {
    let enforces = account
        .metadata()
        .annotations()
        .text("kubernetes.io/enforce-mountable-secrets");
    if enforces.and_then(skeg_object::formats::parse_bool) != Some(true) {
        return Ok(());
    }
    let is_unlisted = |name: &&str| {
        !account
            .secrets()
            .iter()
            .any(|listed| listed.name() == *name)
    };
    let stray = if attempt.operation == Operation::Create {
        let mounted = spec
            .volumes()
            .iter()
            .filter_map(|volume| volume.secret().secret_name().opt());
        let mut pulled = spec
            .image_pull_secrets()
            .iter()
            .map(|secret| secret.name().get());
        let stray = mounted
            .chain(all_containers(spec).flat_map(secrets_in_environment))
            .find(is_unlisted);
        stray.or(pulled.find(|name| {
            !account
                .image_pull_secrets()
                .iter()
                .any(|listed| listed.name() == *name)
        }))
    } else {
        spec.ephemeral_containers()
            .iter()
            .flat_map(|added| secrets_in_environment(added.cast()))
            .find(is_unlisted)
    };
    let account = account.metadata().name().get();
    stray.map_or(Ok(()), |name| {
        Err(attempt.forbidden(format_args!(
            "service account {account} does not reference the secret {name:?}"
        )))
    })
}

fn mount_token(pod: &mut Value) {
    let mut volumes = Pod::of(pod)
        .spec()
        .volumes()
        .iter()
        .map(|volume| volume.name().get());
    let existing = volumes.find(|name| name.starts_with(TOKEN_VOLUME_PREFIX));
    let is_new = existing.is_none();
    let name = existing.map_or_else(|| names::generate(TOKEN_VOLUME_PREFIX), Into::into);
    let mut is_used = false;
    let mut mount = |mut container: ContainerMut<'_>| {
        if !container
            .view()
            .volume_mounts()
            .iter()
            .any(|mount| mount.mount_path() == TOKEN_PATH)
        {
            container
                .volume_mounts()
                .push(value!({"name": (&name), "readOnly": true, "mountPath": TOKEN_PATH}));
            is_used = true;
        }
    };
    let mut pod = PodMut::of(pod);
    pod.spec().init_containers().iter().for_each(&mut mount);
    pod.spec().containers().iter().for_each(&mut mount);
    if is_new && is_used {
        let namespace = value!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let sources = value!([
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        pod.spec()
            .volumes()
            .push(value!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}}));
    }
}
