//! `skeg apiserver`, with keys and certificates that flags name.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use skeg_object::{Value, value};
use skeg_pki::{ClusterPki, Credential};
use tempfile::TempDir;

use crate::client::{CONFIG_MAPS, Client, holds};
use crate::commands::assert_refused;
use crate::server::{Server, skeg};

/// A folder with a CA, and the keys and certificates that envtest puts beside it.
pub(crate) struct Files {
    folder: TempDir,
    pki: ClusterPki,
}

impl Files {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let files = Self {
            pki: ClusterPki::open(folder.path(), &[]).unwrap(),
            folder,
        };
        files.serve_with(&files.pki.serving);
        files
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn serve_with(&self, credential: &Credential) {
        credential
            .save(&self.path("apiserver.crt"), &self.path("apiserver.key"))
            .unwrap();
    }

    /// Gives `program` the flags that every start needs, except those that say where objects go.
    pub(crate) fn configure(&self, mut program: Command, more: &str) -> Command {
        let flags = "--bind-address=127.0.0.1 --secure-port=0 --cert-dir=. --client-ca-file=ca.crt \
            --service-account-issuer=https://issuer.test --service-account-signing-key-file=sa.key \
            --service-account-key-file=ca.crt";
        program
            .current_dir(self.folder.path())
            .args(flags.split(' ').chain(more.split_whitespace()));
        program
    }

    fn apiserver(&self, more: &str) -> Command {
        let mut program = skeg();
        program.args(["apiserver", "--data-dir=data"]);
        self.configure(program, more)
    }
}

pub(crate) struct Running {
    pub child: Child,
    pub admin: Client,
    url: String,
    /// What the server logged before it was ready.
    log: Vec<String>,
    _later: Lines<BufReader<ChildStderr>>,
}

impl Running {
    pub(crate) fn start(files: &Files, mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut log = Vec::new();
        let url = loop {
            let line = lines
                .next()
                .unwrap_or_else(|| panic!("it did not start: {log:?}"))
                .unwrap();
            match line.split_once("ready at ") {
                Some((_, url)) => break url.to_owned(),
                None => log.push(line),
            }
        };
        Self {
            child,
            admin: client(files, files, &url),
            url,
            log,
            _later: lines,
        }
    }
}

/// A client that trusts the CA of `trusted`, and has the administrator's certificate of `own`.
fn client(trusted: &Files, own: &Files, url: &str) -> Client {
    let [trusted, own] = [trusted, own].map(|files| {
        files
            .pki
            .write_kubeconfig(&files.path("kubeconfig"), url, false)
            .unwrap();
        files.path("kubeconfig")
    });
    Client::new(&trusted, Some(&own))
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[test]
fn it_has_upstreams_defaults_and_makes_no_credentials() {
    let files = Files::new();
    let server = Running::start(
        &files,
        files.apiserver("--disable-admission-plugins=ServiceAccount"),
    );
    let service = server
        .admin
        .get("/api/v1/namespaces/default/services/kubernetes")
        .expect(200);
    assert_eq!(service["spec"]["clusterIP"], "10.0.0.1");
    let container = value!({"name": "a", "image": "a", "securityContext": {"privileged": true}});
    let pod = value!({"metadata": {"name": "a"}, "spec": {"containers": [container]}});
    server
        .admin
        .send("POST", "/api/v1/namespaces/default/pods", pod.to_string())
        .expect(422);
    let mut stored: Vec<_> = fs::read_dir(files.path("data"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    stored.sort();
    assert_eq!(stored, [".gitignore", "store.redb"]);
    assert_eq!(
        client(&files, &Files::new(), &server.url)
            .get(CONFIG_MAPS)
            .code,
        401
    );
}

#[test]
fn under_upstreams_name_it_needs_no_command() {
    let files = Files::new();
    std::os::unix::fs::symlink(skeg().get_program(), files.path("kube-apiserver")).unwrap();
    let print = |flag| {
        let output = Command::new(files.path("kube-apiserver"))
            .arg(flag)
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(print("--version").starts_with("Kubernetes v1.37.2+skeg"));
    assert!(
        print("--help").contains("--secure-port") && !print("--help").contains("insecure-port")
    );
}

#[test]
fn a_flag_that_only_tunes_upstream_is_logged_once() {
    let files = Files::new();
    let flags = "--watch-cache=false --goaway_chance 0.01 --enable-garbage-collector --storage-backend=etcd3";
    let log = &Running::start(&files, files.apiserver(flags)).log;
    let [first, second] = &log[..] else {
        panic!("{log:?}")
    };
    assert!(
        first.contains("--watch-cache has no effect")
            && second.contains("--goaway-chance has no effect"),
        "{log:?}"
    );
}

#[test]
fn a_wrong_flag_or_file_stops_the_start_by_name_and_leaves_no_trace() {
    let files = Files::new();
    for (flags, cause) in [
        (
            "--etcd-servers=http://127.0.0.1:1",
            "objects cannot be both there and at --etcd-servers",
        ),
        (
            "--etcd-prefix=/other",
            "--etcd-prefix: it needs --etcd-servers",
        ),
        (
            "--etcd-servers-overrides=/events#http://127.0.0.1:1",
            "and so one etcd",
        ),
        (
            "--egress-selector-config-file=a",
            "--egress-selector-config-file is refused: Skeg dials",
        ),
        (
            "--service-account-lookup=false",
            "--service-account-lookup is refused",
        ),
        ("--feature-gates=Nonsense=true", "unrecognized feature gate"),
        ("--runtime-config=batch/v1=false", "always serves batch/v1/"),
        (
            "--service-account-signing-key-file=ca.crt",
            "--service-account-signing-key-file: ca.crt: expected a key",
        ),
        (
            "--service-account-key-file=absent",
            "--service-account-key-file: absent: No such file",
        ),
        (
            "--service-account-max-token-expiration=1m",
            "between an hour and",
        ),
        (
            "--tls-cert-file=apiserver.crt --tls-private-key-file=sa.key",
            "the certificate is for another key",
        ),
        (
            "--tls-sni-cert-key=absent,sa.key",
            "--tls-sni-cert-key: absent: No such file",
        ),
        (
            "--tls-cipher-suites=TLS_NONSENSE",
            "--tls-cipher-suites: \"TLS_NONSENSE\"",
        ),
        ("--tls-san=a,b/c", "--tls-san: \"b/c\""),
        ("--client-ca-file=sa.key", "--client-ca-file: sa.key"),
        (
            "--proxy-client-cert-file=ca.crt --proxy-client-key-file=sa.key",
            "--proxy-client-cert-file: ca.crt",
        ),
    ] {
        assert_refused(files.apiserver(flags), files.folder.path(), cause);
    }
    let unknown = files.apiserver("--insecure-port=0").output().unwrap();
    assert!(
        !unknown.status.success()
            && String::from_utf8(unknown.stderr)
                .unwrap()
                .contains("--insecure-port")
    );
}

#[test]
fn flags_for_etcd_that_cannot_work_are_refused_before_it_is_dialled() {
    let files = Files::new();
    let etcd = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let at = etcd.local_addr().unwrap();
    for (flags, cause) in [
        (
            format!("{at},localhost"),
            "\"localhost\" is not like https://HOST:PORT",
        ),
        (
            format!("http://{at} --etcd-cafile=ca.crt"),
            "would not use the files for TLS",
        ),
        (format!("{at} --etcd-prefix=/a/../b"), "--etcd-prefix: "),
        (format!("{at} --etcd-prefix="), "--etcd-prefix: it is empty"),
        (String::new(), "\"\" is not like https://HOST:PORT"),
        (
            format!("{at} --etcd-cafile=absent"),
            "--etcd-cafile: absent: No such file",
        ),
        (format!("{at} --etcd-cafile=sa.key"), "holds no certificate"),
        (
            format!("{at} --etcd-cafile=ca.crt --etcd-certfile=ca.crt --etcd-keyfile=sa.key"),
            "--etcd-certfile: ca.crt",
        ),
    ] {
        let mut program = skeg();
        program.arg("apiserver");
        assert_refused(
            files.configure(program, &format!("--etcd-servers={flags}")),
            files.folder.path(),
            cause,
        );
    }
    std::fs::write(files.path("store.redb"), "of an earlier day").unwrap();
    let mut program = skeg();
    program
        .args([
            "up",
            "--secure-port=0",
            &format!("--etcd-servers={at}"),
            "--data-dir",
        ])
        .arg(files.folder.path());
    assert_refused(program, files.folder.path(), "move that file away");
}

#[test]
fn a_new_serving_certificate_is_shown_without_a_restart() {
    let files = Files::new();
    let next = Files::new();
    let server = Running::start(&files, files.apiserver(""));
    let connects = |trusted| {
        client(trusted, &files, &server.url)
            .try_send("GET", "/healthz", "")
            .is_ok()
    };
    assert_eq!((connects(&files), connects(&next)), (true, false));
    files.serve_with(&next.pki.serving);
    holds(|| connects(&next)).unwrap();
    assert!(!connects(&files));
}

#[test]
fn an_empty_certificate_folder_gets_a_certificate_that_lasts() {
    let files = Files::new();
    let certificate = || {
        drop(Running::start(&files, files.apiserver("--cert-dir=made")));
        fs::read_to_string(files.path("made/apiserver.crt")).unwrap()
    };
    assert_eq!(certificate(), certificate());
}

#[test]
fn a_cluster_that_is_given_a_certificate_never_publishes_the_key_beside_it() {
    let files = Files::new();
    let both = files.path("serving.pem");
    let tokens = files.path("tokens");
    fs::write(&tokens, "secret,admin,1,system:masters").unwrap();
    let [both, tokens] = [&both, &tokens].map(|path| path.to_str().unwrap());
    let server = Server::whole(&[
        "--tls-cert-file",
        both,
        "--tls-private-key-file",
        both,
        "--token-auth-file",
        tokens,
    ]);
    let own =
        skeg_schema::yaml::parse(&fs::read(server.kubeconfig()).unwrap()).unwrap()["clusters"][0]["cluster"].clone();
    assert_eq!(own["tls-server-name"], ClusterPki::OWN_NAME);
    let admin = client(&files, &files, own["server"].text()).bearing("secret");
    let published = || admin.get(&format!("{CONFIG_MAPS}/kube-root-ca.crt"));
    holds(|| published().code == 200).unwrap();
    let roots = published().expect(200)["data"]["ca.crt"].text().to_owned();
    assert!(
        roots.contains(files.pki.serving.certificate.trim()) && !roots.contains("KEY"),
        "{roots}"
    );
}

#[test]
fn tokens_follow_the_flags_and_a_former_issuer_still_counts() {
    let files = Files::new();
    let request = |server: &Running| -> Value {
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        server
            .admin
            .send("POST", accounts, r#"{"metadata": {"name": "a"}}"#);
        server.admin.create(
            &format!("{accounts}/a/token"),
            value!({"spec": {"expirationSeconds": 86_400}}),
        )
    };
    let issued = request(&Running::start(
        &files,
        files.apiserver("--service-account-max-token-expiration=2h"),
    ));
    assert_eq!(issued["spec"]["expirationSeconds"], value!(7200));
    assert_eq!(issued["spec"]["audiences"], value!(["https://issuer.test"]));

    let is_valid = |first: &str, last: &str| {
        let mut program = skeg();
        program.args(["apiserver", "--data-dir=data", first]);
        let server = Running::start(&files, files.configure(program, last));
        let review = value!({"spec": {"token": (&issued["status"]["token"])}});
        server
            .admin
            .create("/apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["authenticated"]
            == value!(true)
    };
    assert!(is_valid("--service-account-issuer=https://next.test", ""));
    assert!(!is_valid("--api-audiences=other", ""));
    assert!(!is_valid(
        "--v=0",
        "--service-account-signing-key-file=apiserver.key"
    ));
    assert!(is_valid(
        "--service-account-key-file=sa.key",
        "--service-account-signing-key-file=apiserver.key"
    ));
}

#[test]
fn while_it_delays_its_shutdown_it_serves_but_is_not_ready() {
    let files = Files::new();
    let flags =
        "--shutdown-delay-duration=1h --strict-transport-security-directives=max-age=5,preload";
    let mut server = Running::start(&files, files.apiserver(flags));
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    holds(|| server.admin.get("/readyz").code == 500).unwrap();
    server
        .admin
        .create(CONFIG_MAPS, value!({"metadata": {"name": "a"}}));
    assert_eq!(
        server
            .admin
            .get("/livez")
            .header("strict-transport-security"),
        "max-age=5; preload"
    );
    assert_eq!(
        crate::server::signal(&mut server.child, Signal::TERM).code(),
        Some(1)
    );
}
