//! `skeg join-config`, and what its token is good for.

use std::fs;

use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use skeg_object::{Value, value};
use skeg_schema::{Bytes, yaml};

use crate::client::{Client, eventually};
use crate::credentials::whoami;
use crate::server::{Server, skeg};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

/// Runs `skeg join-config`. Returns the kubeconfig if it succeeds, and its standard error.
fn join_config(server: &Server, words: &str) -> (Option<Value>, String) {
    let mut command = skeg();
    command
        .args(["join-config", "--data-dir"])
        .arg(server.data_dir())
        .args(words.split(' '));
    let output = command.output().unwrap();
    (
        output
            .status
            .success()
            .then(|| yaml::parse(&output.stdout).unwrap()),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn holder(server: &Server, kubeconfig: &Value) -> Client {
    server
        .stranger()
        .bearing(kubeconfig["users"][0]["user"]["token"].text())
}

/// Asks for a kubelet's client certificate, and gives the request's path and the key.
fn request(client: &Client, node: &str) -> (String, KeyPair) {
    let mut params = CertificateParams::default();
    let key = KeyPair::generate().unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "system:nodes");
    params
        .distinguished_name
        .push(DnType::CommonName, format!("system:node:{node}"));
    let spec = value!({
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
        "request": (Bytes::encode(params.serialize_request(&key).unwrap().pem().unwrap().as_bytes())),
    });
    let created = client.create(
        REQUESTS,
        value!({"metadata": {"generateName": "csr-"}, "spec": spec}),
    );
    (format!("{REQUESTS}/{}", created.name()), key)
}

/// A client with the certificate that `client` gets for the node.
fn certified(server: &Server, client: &Client, node: &str) -> Client {
    let (path, key) = request(client, node);
    let mut certificate = Value::Null;
    eventually(|| {
        certificate = client.get(&path).expect(200)["status"]["certificate"].clone();
        certificate
            .as_str()
            .map(drop)
            .ok_or_else(|| format!("{node} gets no certificate"))
    })
    .unwrap();
    let user = value!({
        "client-certificate-data": certificate,
        "client-key-data": (Bytes::encode(key.serialize_pem().as_bytes())),
    });
    let file = server.data_dir().join("node");
    fs::write(&file, value!({"users": [{"user": user}]}).to_string()).unwrap();
    Client::new(&server.kubeconfig(), Some(&file))
}

#[test]
fn its_holder_becomes_that_node_and_no_other() {
    let server = Server::whole(&[]);
    // This binding is from upstream's manual. It must not widen a token that is for one node.
    let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
    let binding = value!({
        "metadata": {"name": "any"}, "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "Group", "name": "system:bootstrappers"}],
    });
    server.admin().create(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        binding,
    );
    let (kubeconfig, warning) = join_config(&server, "a.example");
    assert!(warning.contains("is loopback"), "{warning}");
    let kubeconfig = kubeconfig.unwrap();
    let admin = yaml::parse(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    assert_eq!(kubeconfig["clusters"], admin["clusters"]);

    let holder = holder(&server, &kubeconfig);
    assert_eq!(
        [SECRETS, "/api/v1/nodes/a.example"].map(|path| holder.get(path).code),
        [403; 2]
    );
    let others = ["b", "a:example"].map(|node| request(&holder, node).0);
    let node = certified(&server, &holder, "a.example");
    let renewed = certified(&server, &node, "a.example");
    assert_eq!(
        whoami(&renewed).unwrap()["username"],
        "system:node:a.example"
    );
    renewed.create("/api/v1/nodes", value!({"metadata": {"name": "a.example"}}));
    for path in others {
        assert_eq!(holder.get(&path).expect(200)["status"], value!({}));
    }
}

#[test]
fn a_token_stops_counting_when_it_expires_and_is_then_removed() {
    let server = Server::whole(&[]);
    let (lasting, warning) = join_config(&server, "a --server https://cluster.test:6443");
    let lasting = lasting.unwrap();
    let brief = join_config(&server, "b").0.unwrap();
    assert_eq!(
        (
            lasting["clusters"][0]["cluster"]["server"].text(),
            &*warning
        ),
        ("https://cluster.test:6443", "")
    );

    let id = whoami(&holder(&server, &brief)).unwrap()["username"]
        .text()
        .replace("system:bootstrap:", "");
    let path = format!("{SECRETS}/bootstrap-token-{id}");
    let soon = skeg_object::Time::now().plus_seconds(1);
    server
        .admin()
        .merge(&path, value!({"stringData": {"expiration": soon}}));
    eventually(|| {
        (server.admin().get(&path).code == 404)
            .then_some(())
            .ok_or("it stays".into())
    })
    .unwrap();
    assert_eq!(
        [brief, lasting].map(|it| whoami(&holder(&server, &it)).err()),
        [Some(401), None]
    );
}

#[test]
fn in_place_of_loopback_a_node_is_sent_to_the_advertised_address() {
    let server = Server::with(&["--advertise-address", "192.0.2.10"]);
    let (kubeconfig, warning) = join_config(&server, "a");
    let admin = yaml::parse(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    let [given, own] = [kubeconfig.unwrap(), admin]
        .map(|it| it["clusters"][0]["cluster"]["server"].text().to_owned());
    assert_eq!(
        (given, &*warning),
        (own.replace("127.0.0.1", "192.0.2.10"), "")
    );
}

#[test]
fn a_refusal_says_why_and_leaves_no_token() {
    let server = Server::with(&["--enable-bootstrap-token-auth=false"]);
    for (words, cause) in [
        ("a", "--enable-bootstrap-token-auth"),
        ("Node_1", "\"Node_1\" cannot be the name of a node"),
        ("a --server cluster.test:6443", "is not an https URL"),
        ("a --ttl 0", "--ttl"),
    ] {
        let (kubeconfig, complaint) = join_config(&server, words);
        assert!(
            kubeconfig.is_none() && complaint.contains(cause),
            "{complaint}"
        );
    }
    assert_eq!(server.admin().get(SECRETS).expect(200)["items"], value!([]));
}

/// Runs one of the commands for real nodes, and returns what it prints.
fn printed_by(server: &Server, command: &str) -> String {
    let mut skeg = skeg();
    skeg.args(command.split(' '))
        .arg("--data-dir")
        .arg(server.data_dir());
    let output = skeg.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_kubeadm_token_for_one_node_signs_cluster_info_and_admits_no_other() {
    const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    const KUBELET_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubelet-config";
    let server = Server::whole(&[]);
    assert_eq!(server.stranger().get(CLUSTER_INFO).code, 403);
    let line = printed_by(&server, "join-command a");
    let token = line.split(' ').nth(4).unwrap();
    let signature = format!("jws-kubeconfig-{}", &token[..6]);
    let await_signature = |is_wanted: bool| {
        eventually(|| {
            let data = &server.stranger().get(CLUSTER_INFO).expect(200)["data"];
            (data.get(&signature).is_some() == is_wanted)
                .then_some(())
                .ok_or(data.to_string())
        })
        .unwrap()
    };
    await_signature(true);
    assert_eq!(server.stranger().get(KUBELET_CONFIG).code, 403);

    let holder = server.stranger().bearing(token);
    holder.get(KUBELET_CONFIG).expect(200);
    let (other, _) = request(&holder, "b");
    certified(&server, &holder, "a");
    assert_eq!(holder.get(&other).expect(200)["status"], value!({}));

    let secret = format!("{SECRETS}/bootstrap-token-{}", &token[..6]);
    server
        .admin()
        .send("DELETE", &secret, String::new())
        .expect(200);
    await_signature(false);
}

#[test]
fn the_addons_are_valid_and_suit_the_range_of_service_addresses() {
    let server = Server::whole(&["--service-cluster-ip-range=172.20.0.0/16"]);
    let manifests = printed_by(&server, "addons --image-repository mirror.test:5000/k8s/");
    assert!(manifests.contains("image: mirror.test:5000/k8s/coredns/coredns:"));
    for document in yaml::parse_all(&manifests).unwrap() {
        let object = document.value;
        let root = if object.api_version() == "v1" {
            "api"
        } else {
            "apis"
        };
        let scope = match object.namespace() {
            "" => String::new(),
            namespace => format!("/namespaces/{namespace}"),
        };
        let plural = object.kind().to_lowercase() + "s";
        let path = format!(
            "/{root}/{}{scope}/{plural}?fieldValidation=Strict",
            object.api_version()
        );
        server.admin().create(&path, object);
    }
    let service = server
        .admin()
        .get("/api/v1/namespaces/kube-system/services/kube-dns");
    assert_eq!(service.expect(200)["spec"]["clusterIP"], "172.20.0.10");
}

#[test]
fn a_key_beside_the_authoritys_certificate_is_not_published() {
    let server = Server::whole(&[]);
    let kubeconfig = server.data_dir().join("kubeconfig");
    let mut admin = yaml::parse(&fs::read(&kubeconfig).unwrap()).unwrap();
    let [certificate, key] = ["ca.crt", "ca.key"]
        .map(|name| fs::read(server.data_dir().join("pki").join(name)).unwrap());
    let mut cluster = admin["clusters"][0].clone();
    let both = Bytes::encode(&[&key[..], &certificate].concat());
    cluster
        .entry("cluster")
        .set("certificate-authority-data", both);
    admin.set("clusters", value!([cluster]));
    fs::write(&kubeconfig, admin.to_string()).unwrap();

    printed_by(&server, "join-command a");
    let path = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    let info = server.stranger().get(path).expect(200);
    let published = yaml::parse(info["data"]["kubeconfig"].text().as_bytes()).unwrap();
    assert_eq!(
        published["clusters"][0]["cluster"]["certificate-authority-data"],
        Bytes::encode(&certificate)
    );
}
