//! Deletes each PodCertificateRequest some time after it was made. By then its kubelet has fetched
//! the certificate, or has asked again.

use skeg_client::Key;
use skeg_client::resources::POD_CERTIFICATE_REQUESTS;
use skeg_runtime::{Action, Clock, Controller};

use crate::Context;
use crate::util::metadata;

const LIFETIME_SECONDS: i64 = 15 * 60;

pub(crate) async fn run(context: Context) {
    let resource = context.once_served(POD_CERTIFICATE_REQUESTS).await;
    let requests = context.informer(&resource);
    let reconcile = async |key: Key| {
        let Some(request) = requests.get(&key).filter(|request| !request.is_deleted) else {
            return Ok(Action::await_change());
        };
        let created = metadata(&request.tree()).creation_timestamp().opt();
        match created.map(|created| created.plus_seconds(LIFETIME_SECONDS)) {
            Some(end) if end > Clock::now() => return Ok(Action::requeue_at(end)),
            _ => context.client.delete(&resource, &request).await?,
        }
        Ok(Action::await_change())
    };
    Controller::new("podcertificaterequest_cleaner")
        .watch(&requests)
        .run(reconcile)
        .await;
}
