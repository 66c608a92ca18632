//! The volume expand controller. It says what a PVC that asks for more space is waiting for. The
//! expansion itself is up to the CSI driver's resizer.

use skeg_client::resources::{PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES};
use skeg_client::{Change, Key};
use skeg_kinds::storage::migration;
use skeg_object::{Quantity, Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use crate::Context;

/// The annotation that names the CSI driver which is to expand a PV with an in-tree source.
const RESIZER: &str = "volume.kubernetes.io/storage-resizer";

/// The size that a bound PVC asks for, if it has less than that.
fn growing_to(tree: &Value) -> Option<Quantity> {
    let claim = PersistentVolumeClaim::of(tree);
    let wanted = claim.spec().resources().requests().get("storage").get();
    (claim.status().phase() == "Bound" && wanted > claim.status().capacity().get("storage").get())
        .then_some(wanted)
}

pub(crate) async fn run(context: Context) {
    let claims = context.informer(PERSISTENT_VOLUME_CLAIMS);
    let volumes = context.informer(PERSISTENT_VOLUMES);
    let recorder = context.recorder("volume_expand");
    let on_change = |change: &Change| {
        if growing_to(change.new_tree()) <= growing_to(change.old_tree()) {
            return Vec::new();
        }
        // The Event is recorded here, as a quick resizer may be done before any reconcile.
        recorder.normal(
            change.new_tree(),
            "ExternalExpanding",
            "waiting for an external controller to expand this PVC",
        );
        vec![change.entry().key.clone()]
    };
    let name_resizer = async |key: Key| {
        let Some(claim) = claims.get(&key).map(|claim| claim.tree()) else {
            return Ok(Action::await_change());
        };
        let volume = volumes.find(
            "",
            PersistentVolumeClaim::of(&claim).spec().volume_name().get(),
        );
        let driver = volume
            .and_then(|volume| migration::driver_of(PersistentVolume::of(&volume.tree()).spec()));
        if driver.is_some() && claim.annotation(RESIZER) != driver {
            // This controller's role may patch only the status, through which annotations can be
            // set too.
            let patch =
                value!({"metadata": {"uid": (claim.uid()), "annotations": {RESIZER: driver}}});
            context
                .client
                .merge(PERSISTENT_VOLUME_CLAIMS, &key, "status", patch)
                .await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("volume_expand")
        .watch_with(&claims, on_change)
        .run(name_resizer)
        .await;
}
