//! Skeg's commands reach a cluster by the kubeconfigs and proxy settings that kubectl accepts.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::mpsc::{self, Receiver};

use skeg_object::{Value, value};
use tempfile::TempDir;

use crate::connections::address_of;
use crate::server::{Server, skeg};

/// A cluster in which only `ann`, by the token `right`, and the administrator may take a snapshot.
struct Rig {
    server: Server,
    folder: TempDir,
}

impl Rig {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tokens = folder.path().join("tokens");
        fs::write(&tokens, "right,ann,1,system:masters").unwrap();
        Self {
            server: Server::with(&["--token-auth-file", tokens.to_str().unwrap()]),
            folder,
        }
    }

    fn own(&self) -> Value {
        skeg_schema::yaml::parse(&fs::read(self.server.kubeconfig()).unwrap()).unwrap()
    }

    /// The `skeg` command, in a folder whose file `config` is the cluster's kubeconfig with these
    /// settings added.
    fn command(&self, cluster: Value, user: Value) -> Command {
        let mut config = self.own();
        for (kind, settings) in [("cluster", cluster), ("user", user)] {
            let entry = config.entry(&format!("{kind}s")).as_list_mut().unwrap()[0].entry(kind);
            entry.make_map().extend(settings.entries());
        }
        fs::write(self.folder.path().join("config"), config.to_string()).unwrap();
        let mut command = skeg();
        command.current_dir(self.folder.path());
        for name in [
            "HTTPS_PROXY",
            "https_proxy",
            "NO_PROXY",
            "no_proxy",
            "KUBECONFIG",
        ] {
            command.env_remove(name);
        }
        command
    }

    fn save(&self, cluster: Value, user: Value) -> Command {
        let mut command = self.command(cluster, user);
        command.args(["snapshot", "save", "backup", "--kubeconfig", "config"]);
        command
    }
}

#[track_caller]
fn assert_outcome(output: io::Result<Output>, complaint: &str) {
    let output = output.unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() == complaint.is_empty() && said.contains(complaint),
        "{said}"
    );
}

fn plugin(script: &str) -> Value {
    value!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", script],
    })
}

/// A proxy that leads every tunnel to the cluster, whatever its target. It reports each request.
fn proxy(rig: &Rig, greet: fn(&mut TcpStream) -> String) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().to_string();
    let cluster = address_of(rig.server.data_dir());
    let (report, asked) = mpsc::channel();
    std::thread::spawn(move || {
        for near in listener.incoming() {
            let mut near = near.unwrap();
            report.send(greet(&mut near)).unwrap();
            let far = TcpStream::connect(&cluster).unwrap();
            for (mut from, mut to) in [
                (near.try_clone().unwrap(), far.try_clone().unwrap()),
                (far, near),
            ] {
                std::thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (own, asked)
}

fn greet_http(client: &mut TcpStream) -> String {
    let lines = BufReader::new(&*client).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    head.join("\n")
}

fn greet_socks(client: &mut TcpStream) -> String {
    let mut asked = String::new();
    // SOCKS5 has three steps: the methods, the login and the target.
    for (length, reply) in [
        (4, &[5, 2][..]),
        (9, &[1, 0]),
        (16, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
    ] {
        let mut message = vec![0; length];
        client.read_exact(&mut message).unwrap();
        asked += &message.escape_ascii().to_string();
        client.write_all(reply).unwrap();
    }
    asked
}

#[test]
fn each_kind_of_credential_counts_as_it_does_for_kubectl() {
    let rig = Rig::start();
    fs::write(rig.folder.path().join("token"), "right\n").unwrap();
    for (mut user, complaint) in [
        (value!({"token": "right", "exec": (plugin("false"))}), ""),
        (
            value!({"exec": (plugin(r#"echo '{"status": {"token": "right"}}'"#))}),
            "",
        ),
        (value!({"token": "wrong", "tokenFile": "token"}), ""),
        (value!({"token": "right", "tokenFile": "absent"}), ""),
        (
            value!({"auth-provider": {"name": "oidc", "config": {"id-token": "right"}}}),
            "",
        ),
        (
            value!({"auth-provider": {"name": "gcp"}}),
            "is not supported",
        ),
        (
            value!({"token": "right", "as": "bob"}),
            "User \"bob\" cannot",
        ),
        (
            value!({
                "token": "right",
                "as": "bob",
                "as-groups": ["a", "system:masters"],
                "as-user-extra": {"a/b": ["c"]},
            }),
            "",
        ),
        (
            value!({"username": "ann", "password": "right"}),
            "system:anonymous",
        ),
        (value!({"token": "wrong"}), "Unauthorized"),
    ] {
        user.set("client-certificate-data", "");
        assert_outcome(rig.save(Value::Null, user).output(), complaint);
    }
    assert_outcome(
        rig.save(Value::Null, value!({"exec": (plugin("false"))}))
            .output(),
        "",
    );
}

#[test]
fn a_plugin_is_asked_again_once_its_token_has_expired() {
    let rig = Rig::start();
    let script = r#"if mkdir asked 2>/dev/null
        then echo '{"status": {"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}}'
        else echo '{"status": {"token": "right"}}'; fi"#;
    assert_outcome(
        rig.save(
            Value::Null,
            value!({"exec": (plugin(script)), "client-certificate-data": ""}),
        )
        .output(),
        "",
    );
}

#[test]
fn a_cluster_may_be_written_down_in_several_ways() {
    let rig = Rig::start();
    let own = rig.own();
    let authority = own["clusters"][0]["cluster"]["certificate-authority-data"].text();
    for cluster in [
        value!({
            "certificate-authority-data": (format!("{}\r\n{}\n", &authority[..76], &authority[76..])),
        }),
        value!({"server": (address_of(rig.server.data_dir()))}),
        value!({"certificate-authority-data": null, "insecure-skip-tls-verify": true}),
    ] {
        assert_outcome(rig.save(cluster, Value::Null).output(), "");
    }
}

#[test]
fn a_proxy_from_the_kubeconfig_or_the_environment_carries_the_connection() {
    let rig = Rig::start();
    let (http, asked) = proxy(&rig, greet_http);
    // Nothing listens on that port, so only the proxy leads anywhere.
    let by_url = |url: String| value!({"server": "https://localhost:1", "proxy-url": url});
    assert_outcome(
        rig.save(by_url(format!("http://ann:p%40s@{http}")), Value::Null)
            .output(),
        "",
    );
    let head = asked.recv().unwrap();
    assert!(
        head.starts_with("CONNECT localhost:1 ")
            && head.contains("Proxy-Authorization: Basic YW5uOnBAcw=="),
        "{head}"
    );

    let hidden = value!({"server": "https://cluster.invalid", "tls-server-name": "localhost"});
    assert_outcome(
        rig.save(hidden, Value::Null)
            .env("HTTPS_PROXY", &http)
            .output(),
        "",
    );
    assert!(
        asked
            .recv()
            .unwrap()
            .starts_with("CONNECT cluster.invalid:443 ")
    );
    // The proxy is not trusted to say who is behind it.
    let other = value!({"server": "https://cluster.invalid"});
    assert_outcome(
        rig.save(other, Value::Null)
            .env("https_proxy", &http)
            .output(),
        "not valid for name",
    );

    let (socks, asked) = proxy(&rig, greet_socks);
    assert_outcome(
        rig.save(by_url(format!("socks5://ann:p%40s@{socks}")), Value::Null)
            .output(),
        "",
    );
    assert_eq!(
        asked.recv().unwrap(),
        r"\x05\x02\x00\x02\x01\x03ann\x03p@s\x05\x01\x00\x03\tlocalhost\x00\x01"
    );
}

#[test]
fn join_config_follows_the_variable_unless_a_flag_names_the_cluster() {
    let rig = Rig::start();
    let join = |cluster, flags: &[&str]| {
        rig.command(cluster, Value::Null)
            .env("KUBECONFIG", "absent:config")
            .args(["join-config", "a"])
            .args(flags)
            .output()
    };
    assert_outcome(join(Value::Null, &[]), "");
    assert_outcome(
        join(Value::Null, &["--data-dir", "elsewhere"]),
        "elsewhere/kubeconfig",
    );
    let unverified = value!({"certificate-authority-data": null, "insecure-skip-tls-verify": true});
    assert_outcome(join(unverified, &[]), "does not verify its server");
}

#[test]
fn a_snapshot_follows_the_variable_where_there_is_no_data_folder() {
    let rig = Rig::start();
    let mut command = rig.command(Value::Null, Value::Null);
    assert_outcome(
        command
            .env("KUBECONFIG", "config")
            .args(["snapshot", "save", "backup"])
            .output(),
        "",
    );
}
