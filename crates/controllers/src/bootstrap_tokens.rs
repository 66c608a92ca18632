//! Removes the Secrets of bootstrap tokens that have expired.

use skeg_authn::bootstrap_token;
use skeg_client::resources::SECRETS;
use skeg_client::{Controller, Informer, Key, Next, Result};
use skeg_object::Time;

use crate::Context;

pub(crate) async fn clean(context: Context) {
    let secrets = context.informer(SECRETS);
    let controller = Controller::new(context.name).watch_with(&secrets, |change| {
        let secrets = change
            .new
            .iter()
            .filter(|secret| secret.key.namespace == bootstrap_token::NAMESPACE);
        secrets
            .filter(|secret| secret.field("type") == bootstrap_token::TYPE)
            .map(|token| token.key.clone())
            .collect()
    });
    controller
        .run(|key| reconcile(&context, &secrets, key))
        .await;
}

async fn reconcile(context: &Context, secrets: &Informer, key: Key) -> Result<Next> {
    let Some(secret) = secrets
        .get(&key)
        .filter(|secret| secret.field("type") == bootstrap_token::TYPE)
    else {
        return Ok(Next::Never);
    };
    let now = Time::now();
    match bootstrap_token::expiry(&secret.tree(), now) {
        None => Ok(Next::Never),
        Some(expiry) if expiry > now => Ok(Next::at(expiry)),
        Some(_) => context
            .client
            .delete(SECRETS, &secret)
            .await
            .map(|()| Next::Never),
    }
}
