//! A Secret of the type `kubernetes.io/service-account-token` is filled in, and goes with its
//! account.

use std::sync::Arc;

use skeg_authn::service_account::Reference;
use skeg_client::resources::{SECRETS, SERVICE_ACCOUNTS};
use skeg_client::{Entry, Informer, Key, Result, unless_gone};
use skeg_object::{Status, Value};
use skeg_runtime::{Action, Controller};
use skeg_schema::Bytes;
use skeg_schema::api::core::v1::{SecretMut, ServiceAccount, ServiceAccountMut};

use crate::Context;

const NAME: &str = "kubernetes.io/service-account.name";
const UID: &str = "kubernetes.io/service-account.uid";

pub(crate) async fn run(context: Context) {
    let secrets = context.informer(SECRETS);
    let accounts = context.informer(SERVICE_ACCOUNTS);
    let tokens = |entries: &[Arc<Entry>]| {
        entries
            .iter()
            .filter(|secret| is_token(secret))
            .map(|secret| secret.key.clone())
            .collect()
    };
    let filling = Controller::new("serviceaccount_tokens_service")
        .watch_with(&secrets, |change| tokens(change.new.as_slice()))
        .watch_with(&accounts, |change| match change.new {
            None => tokens(&secrets.in_namespace(&change.entry().key.namespace)),
            Some(_) => Vec::new(),
        });
    let unlisting = Controller::new("serviceaccount_tokens_service").watch_with(
        &secrets,
        |change| match change.new {
            None => tokens(change.old.as_slice()),
            Some(_) => Vec::new(),
        },
    );
    tokio::join!(
        filling.run(|key| reconcile(&context, &secrets, &accounts, key)),
        unlisting.run(|key| unlist(&context, &secrets, &accounts, key)),
    );
}

pub(crate) fn is_token(secret: &Entry) -> bool {
    secret.field("type") == "kubernetes.io/service-account-token"
}

pub(crate) fn account_of(accounts: &Informer, secret: &Value) -> Option<Arc<Entry>> {
    let account = accounts.find(secret.namespace(), secret.annotation(NAME)?)?;
    ["", &account.uid]
        .contains(&secret.annotation(UID).unwrap_or_default())
        .then_some(account)
}

/// Takes a token that has gone out of the `secrets` of the accounts that list it.
async fn unlist(
    context: &Context,
    secrets: &Informer,
    accounts: &Informer,
    key: Key,
) -> Result<Action> {
    if secrets.get(&key).is_some() {
        return Ok(Action::await_change());
    }
    for entry in accounts
        .in_namespace(&key.namespace)
        .iter()
        .filter(|account| account.mentions(&key.name))
    {
        let mut account = entry.tree();
        if ServiceAccount::of(&account)
            .secrets()
            .iter()
            .any(|listed| listed.name() == key.name.as_str())
        {
            ServiceAccountMut::of(&mut account)
                .secrets()
                .retain(|listed| listed.name() != key.name.as_str());
            unless_gone(context.client.update(SERVICE_ACCOUNTS, account).await)?;
        }
    }
    Ok(Action::await_change())
}

async fn reconcile(
    context: &Context,
    secrets: &Informer,
    accounts: &Informer,
    key: Key,
) -> Result<Action> {
    // Another Secret may have taken the name since it was enqueued.
    let Some(entry) = secrets
        .get(&key)
        .filter(|entry| is_token(entry) && !entry.is_deleted)
    else {
        return Ok(Action::await_change());
    };
    let found = entry.tree();
    let Some(account) = account_of(accounts, &found) else {
        return context
            .client
            .delete(SECRETS, &entry)
            .await
            .map(|()| Action::await_change());
    };

    let mut filled = found.clone();
    let mut secret = SecretMut::of(&mut filled);
    secret.metadata().annotations().insert(UID, &account.uid);
    secret.data().insert(
        "ca.crt",
        Bytes::encode(context.settings.ca_certificate.current().as_bytes()),
    );
    secret
        .data()
        .insert("namespace", Bytes::encode(key.namespace.as_bytes()));
    if secret.view().data().get("token").is_empty() {
        let account = Reference {
            name: account.key.name.to_string(),
            uid: account.uid.to_string(),
        };
        let token = context
            .settings
            .issuer
            .sign_for_secret(&key.namespace, &key.name, account)
            .map_err(Status::internal)?;
        secret
            .data()
            .insert("token", Bytes::encode(token.as_bytes()));
    }
    if filled != found {
        context.client.update(SECRETS, filled).await?;
    }
    Ok(Action::await_change())
}
