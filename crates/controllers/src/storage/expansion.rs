//! Says what a claim that asks for more space is waiting for. The growing is up to its driver's resizer.

use skeg_client::resources::VOLUME_CLAIMS;
use skeg_client::{Controller, Key, Next};
use skeg_object::{Quantity, Value};
use skeg_schema::api::core::v1::PersistentVolumeClaim;

use crate::Context;

/// The size that a bound claim asks for, if it has less.
fn growing_to(tree: &Value) -> Option<Quantity> {
    let claim = PersistentVolumeClaim::of(tree);
    let wanted = claim.spec().resources().requests().get("storage").get();
    (claim.status().phase() == "Bound" && wanted > claim.status().capacity().get("storage").get()).then_some(wanted)
}

pub(crate) async fn run(context: Context) {
    let (claims, recorder) = (context.informer(VOLUME_CLAIMS), context.recorder("volume_expand"));
    // The event is made from the change itself, as a quick resizer may be done before any reconcile.
    let controller = Controller::<Key>::new(context.name).watch_with(&claims, |change| {
        if growing_to(change.new_tree()) > growing_to(change.old_tree()) {
            recorder.normal(
                change.new_tree(),
                "ExternalExpanding",
                "waiting for an external controller to expand this PVC",
            );
        }
        Vec::new()
    });
    controller.run(async |_| Ok(Next::Never)).await;
}
