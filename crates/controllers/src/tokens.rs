//! A Secret of the type `kubernetes.io/service-account-token` is filled in, and goes with its account.

use skeg_auth::service_account::Reference;
use skeg_client::resources::{SECRETS, SERVICE_ACCOUNTS};
use skeg_client::{Controller, Entry, Informer, Key, Next, Result};
use skeg_object::Status;
use skeg_schema::Bytes;
use skeg_schema::api::core::v1::SecretMut;

use crate::Context;

const NAME: &str = "kubernetes.io/service-account.name";
const UID: &str = "kubernetes.io/service-account.uid";

pub(crate) async fn run(context: Context) {
    let (secrets, accounts) = (context.informer(SECRETS), context.informer(SERVICE_ACCOUNTS));
    let tokens = |entries: &[std::sync::Arc<Entry>]| {
        let tokens = entries.iter().filter(|secret| secret.field("type") == "kubernetes.io/service-account-token");
        tokens.map(|secret| secret.key.clone()).collect()
    };
    let controller = Controller::new(context.name)
        .watch_with(&secrets, |change| tokens(change.new.as_slice()))
        .watch_with(&accounts, |change| match change.new {
            None => tokens(&secrets.in_namespace(&change.entry().key.namespace)),
            Some(_) => Vec::new(),
        });
    controller.run(|key| reconcile(&context, &secrets, &accounts, key)).await;
}

async fn reconcile(context: &Context, secrets: &Informer, accounts: &Informer, key: Key) -> Result<Next> {
    let Some(entry) = secrets.get(&key).filter(|entry| !entry.is_deleted) else { return Ok(Next::Never) };
    let found = entry.tree();
    let account = accounts.find(&key.namespace, found.annotation(NAME).unwrap_or_default());
    let is_meant =
        |account: &std::sync::Arc<Entry>| ["", &account.uid].contains(&found.annotation(UID).unwrap_or_default());
    let Some(account) = account.filter(is_meant) else {
        return context.client.delete(SECRETS, &entry).await.map(|()| Next::Never);
    };

    let mut filled = found.clone();
    let mut secret = SecretMut::of(&mut filled);
    secret.metadata().annotations().insert(UID, &account.uid);
    secret.data().insert("ca.crt", Bytes::encode(context.settings.ca_certificate.as_bytes()));
    secret.data().insert("namespace", Bytes::encode(key.namespace.as_bytes()));
    if secret.view().data().get("token").is_empty() {
        let account = Reference { name: account.key.name.to_string(), uid: account.uid.to_string() };
        let token =
            context.settings.issuer.sign_for_secret(&key.namespace, &key.name, account).map_err(Status::internal)?;
        secret.data().insert("token", Bytes::encode(token.as_bytes()));
    }
    if filled != found {
        context.client.update(SECRETS, filled).await?;
    }
    Ok(Next::Never)
}
