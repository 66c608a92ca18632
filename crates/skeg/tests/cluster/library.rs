//! Clusters inside this process.

use skeg::Cluster;
use skeg_object::value;

use crate::client::{CONFIG_MAPS, Client};

#[test]
fn several_run_apart_and_each_goes_when_it_is_dropped() {
    let clusters = [
        Cluster::start().unwrap(),
        Cluster::with_flags(["--api-only"]).unwrap(),
    ];
    let clients = clusters
        .each_ref()
        .map(|cluster| Client::new(cluster.kubeconfig(), Some(cluster.kubeconfig())));
    for client in clients.iter() {
        drop(client.create(CONFIG_MAPS, value!({"metadata": {"name": "a"}})));
    }

    let [first, _second] = clusters;
    let folder = first.kubeconfig().parent().unwrap().to_owned();
    drop(first);
    assert!(!folder.exists());
    assert_eq!(
        clients.map(|client| client.try_send("GET", CONFIG_MAPS, "").is_ok()),
        [false, true]
    );
}

#[test]
fn a_bad_flag_is_an_error() {
    let refusal = |flags: [&str; 2]| Cluster::with_flags(flags).unwrap_err().to_string();
    assert!(refusal(["--secure-port", "many"]).contains("--secure-port"));
    assert!(refusal(["--token-auth-file", "/absent"]).contains("/absent"));
}

#[cfg(feature = "kube")]
#[tokio::test]
async fn a_kube_client_is_an_administrator() {
    use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

    let cluster = Cluster::start().unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Namespace"));
    let namespaces = Api::<DynamicObject>::all_with(cluster.client().await.unwrap(), &resource);
    assert_eq!(
        namespaces
            .list(&Default::default())
            .await
            .unwrap()
            .items
            .len(),
        4
    );
}
