//! The StorageClass `standard` and the CSIDriver for simulated volumes.

use std::collections::HashSet;

use skeg_client::resources::{CSI_DRIVERS, STORAGE_CLASSES};
use skeg_client::{Change, Client, Key, Resource, Result};
use skeg_kinds::simulation::is_simulated;
use skeg_object::{Value, value};
use skeg_runtime::{Action, Controller};
use skeg_schema::api::storage::v1::StorageClass;

use crate::Simulator;
use crate::fleet::is_real_arrival;

pub(crate) const DRIVER: &str = "sim.skeg.dev";
const CLASS: &str = "standard";
const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";

/// The controllers here have a single key. This enqueues it if `condition` holds.
fn enqueue_if(condition: bool) -> Vec<Key> {
    if condition {
        vec![Key::default()]
    } else {
        Vec::new()
    }
}

/// Installs the class when the first simulated node appears. It does not at other times, so that a
/// class that someone has deleted stays away.
pub(crate) async fn install_with_first_node(simulator: Simulator) {
    let mut simulated = HashSet::new();
    let on_node_change = |change: &Change| {
        let key = &change.entry().key;
        if !is_simulated(change.new_tree()) {
            simulated.remove(key);
            return Vec::new();
        }
        enqueue_if(simulated.insert(key.clone()) && simulated.len() == 1)
    };
    Controller::new("simulated-storage-class")
        .watch_with(&simulator.fleet.nodes, on_node_change)
        .run(async |_| {
            install(&simulator).await?;
            Ok(Action::await_change())
        })
        .await;
}

/// Makes the class stop being the default once the cluster has a real node. A PVC that names no
/// class is then a real pod's, and must not get a volume that stores nothing.
pub(crate) async fn give_up_default(simulator: Simulator) {
    let classes = simulator.informer(STORAGE_CLASSES);
    let reconcile = async |_| {
        let Some(entry) = classes.find("", CLASS) else {
            return Ok(Action::await_change());
        };
        let class = entry.tree();
        simulator.fleet.read_all().await;
        let is_our_default = StorageClass::of(&class).provisioner() == DRIVER
            && class.annotation(IS_DEFAULT) == Some("true");
        if is_our_default && simulator.fleet.runs_real_pods() {
            let patch = value!({"metadata": {"annotations": {IS_DEFAULT: "false"}}});
            simulator
                .client
                .merge(STORAGE_CLASSES, &entry.key, "", patch)
                .await?;
        }
        Ok(Action::await_change())
    };
    Controller::new("simulated-default-class")
        .watch_with(&simulator.fleet.nodes, |change| {
            enqueue_if(is_real_arrival(change))
        })
        .watch_with(&classes, |change| enqueue_if(change.old.is_none()))
        .run(reconcile)
        .await;
}

/// Creates the CSIDriver and the StorageClass. The class is the default unless another one is, or
/// the cluster has or has had real nodes.
pub(crate) async fn install(simulator: &Simulator) -> Result<()> {
    let Simulator { client, fleet, .. } = simulator;
    let has_copied_classes = simulator.is_in_copy() && !simulator.cannot_see(STORAGE_CLASSES);
    if has_copied_classes || !fleet.has_simulated() {
        return Ok(());
    }
    let classes = simulator.informer(STORAGE_CLASSES);
    classes.filled().await;
    let has_default = classes
        .all()
        .iter()
        .any(|class| class.tree().annotation(IS_DEFAULT) == Some("true"));
    fleet.read_all().await;
    let is_default = !has_default && !fleet.runs_real_pods() && !fleet.has_reserved();
    let class = value!({
        "metadata": {"name": CLASS, "annotations": {IS_DEFAULT: (is_default.to_string())}},
        "provisioner": DRIVER,
        "allowVolumeExpansion": true,
    });
    let driver = value!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": false}});
    tokio::try_join!(
        create_unless_exists(client, CSI_DRIVERS, driver),
        create_unless_exists(client, STORAGE_CLASSES, class)
    )?;
    Ok(())
}

pub(crate) async fn create_unless_exists(
    client: &Client,
    resource: &Resource,
    object: Value,
) -> Result<()> {
    match client.create(resource, object).await {
        Err(error) if error.reason != "AlreadyExists" => Err(error),
        _ => Ok(()),
    }
}
