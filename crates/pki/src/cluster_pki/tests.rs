//! Tests of creating, repairing and renewing a cluster's PKI folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::x509::{Usage, verify_chain};

const FILES: [&str; 6] = [
    FRONT_PROXY_CA,
    CA_KEY,
    SERVICE_ACCOUNT_KEY,
    CA_CERTIFICATE,
    SERVING,
    ADMIN,
];

fn filled_folder() -> TempDir {
    let folder = tempdir().unwrap();
    ClusterPki::open(folder.path(), &[]).unwrap();
    folder
}

/// Opens the folder again, and returns the names of the files that this rewrote.
fn rewritten(folder: &Path, names: &[&str], days_later: i64) -> Vec<&'static str> {
    let contents = || FILES.map(|name| fs::read(folder.join(name)).ok());
    let before = contents();
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    ClusterPki::open_at(
        folder,
        &names,
        Time::now().plus_seconds(days_later * 86_400),
    )
    .unwrap();
    let changed = before
        .into_iter()
        .zip(contents())
        .map(|(before, after)| before != after);
    FILES
        .into_iter()
        .zip(changed)
        .filter_map(|(name, changed)| changed.then_some(name))
        .collect()
}

#[test]
fn a_first_start_leaves_private_files_and_nothing_else() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("pki");
    let pki = ClusterPki::open(&folder, &[]).unwrap();
    pki.write_kubeconfig(&folder.join("kubeconfig"), "https://[::1]:6443", false)
        .unwrap();
    let mode = |entry: std::io::Result<fs::DirEntry>| {
        entry.unwrap().metadata().unwrap().permissions().mode() & 0o777
    };
    assert_eq!(
        fs::read_dir(&folder).unwrap().map(mode).collect::<Vec<_>>(),
        [0o600; 7]
    );
    assert!(
        fs::read_to_string(folder.join("kubeconfig"))
            .unwrap()
            .contains("server: \"https://[::1]:6443\"\n")
    );
}

#[test]
fn certificates_are_issued_again_only_when_names_change_or_expiry_nears() {
    let folder = filled_folder();
    let names = ["api.example.com", "fd00:0::1", "192.0.2.1", "localhost"];
    assert_eq!(rewritten(folder.path(), &[], 30), [""; 0]);
    assert_eq!(rewritten(folder.path(), &names, 0), [SERVING]);
    assert_eq!(rewritten(folder.path(), &names, 0), [""; 0]);
    assert_eq!(rewritten(folder.path(), &names, 100), [SERVING, ADMIN]);
}

#[test]
fn a_lost_ca_certificate_is_replaced_without_cutting_off_clients() {
    let folder = filled_folder();
    let admin = ClusterPki::open(folder.path(), &[]).unwrap().admin;
    fs::write(folder.path().join(CA_CERTIFICATE), "").unwrap();
    assert_eq!(rewritten(folder.path(), &[], 0), [CA_CERTIFICATE]);
    let roots =
        certificates(&ClusterPki::open(folder.path(), &[]).unwrap().ca_certificate).unwrap();
    let leaf = &certificates(&admin.certificate).unwrap()[0];
    assert!(verify_chain(leaf, &[], &roots, Usage::Client, Time::now()).is_ok());
}

#[test]
fn a_damaged_file_is_named_and_left_alone() {
    for name in FILES {
        let folder = filled_folder();
        let path = folder.path().join(name);
        let whole = fs::read_to_string(&path).unwrap();
        for damaged in ["rubbish", &whole[..whole.len() - 40]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(
                ClusterPki::open(folder.path(), &[]).err().unwrap().path,
                path
            );
            assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
        }
    }
}

#[test]
fn the_ca_key_is_never_replaced() {
    let folder = filled_folder();
    let other = filled_folder();
    let key = folder.path().join(CA_KEY);
    let culprit = || ClusterPki::open(folder.path(), &[]).err().unwrap().path;
    fs::write(&key, "").unwrap();
    assert_eq!(culprit(), key);
    fs::remove_file(&key).unwrap();
    assert_eq!(culprit(), key);
    assert!(!key.exists());
    fs::copy(other.path().join(CA_KEY), &key).unwrap();
    assert_eq!(culprit(), folder.path().join(CA_CERTIFICATE));
}

#[test]
fn a_bad_name_is_refused_before_anything_is_written() {
    let folder = tempdir().unwrap();
    let error = ClusterPki::open(folder.path(), &["not a name".into()])
        .err()
        .unwrap();
    assert!(error.problem.contains("\"not a name\""), "{error}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

const YEAR: i64 = 365 * 86_400;

/// Whether the serving and client certificates verify against `ca`, and the front proxy's against
/// its own CA.
fn works(pki: &ClusterPki, ca: &str, now: Time) -> bool {
    let shown = [
        (&pki.serving, ca, Usage::Server),
        (&pki.admin, ca, Usage::Client),
        (&pki.kubelet_client, ca, Usage::Client),
        (&pki.front_proxy_client, &pki.front_proxy_ca, Usage::Client),
    ];
    shown.into_iter().all(|(credential, root, usage)| {
        let leaf = &certificates(&credential.certificate).unwrap()[0];
        verify_chain(leaf, &[], &certificates(root).unwrap(), usage, now).is_ok()
    })
}

#[test]
fn a_first_start_with_a_wrong_clock_leaves_an_authority_that_works() {
    let now: Time = "2027-01-01T00:00:00Z".parse().unwrap();
    for wrong in [
        Time::from_unix(5, 0).unwrap(),
        now.plus_seconds(-12 * YEAR),
        now.plus_seconds(50 * YEAR),
    ] {
        let folder = tempdir().unwrap();
        let handed_out = ClusterPki::open_at(folder.path(), &[], wrong)
            .unwrap()
            .ca_certificate;
        assert!(
            works(
                &ClusterPki::open_at(folder.path(), &[], now).unwrap(),
                &handed_out,
                now
            ),
            "{wrong}"
        );
    }
}

#[test]
fn only_skegs_own_authority_is_issued_again_when_it_is_out_of_date() {
    for (name, first_year, is_replaced) in [
        (CA_NAME, 1990, true),
        (CA_NAME, 2200, true),
        ("theirs", 1990, false),
    ] {
        let folder = filled_folder();
        let key = parse_ca_key(&fs::read_to_string(folder.path().join(CA_KEY)).unwrap()).unwrap();
        let mut params = rcgen::CertificateParams::default();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        params.not_before = rcgen::date_time_ymd(first_year, 1, 1);
        params.not_after = rcgen::date_time_ymd(first_year + 10, 1, 1);
        fs::write(
            folder.path().join(CA_CERTIFICATE),
            params.self_signed(&key).unwrap().pem(),
        )
        .unwrap();

        let opened =
            ClusterPki::check(folder.path()).and_then(|()| ClusterPki::open(folder.path(), &[]));
        let stored = fs::read_to_string(folder.path().join(CA_CERTIFICATE)).unwrap();
        assert_eq!(
            opened.is_ok_and(|pki| works(&pki, &stored, Time::now())),
            is_replaced,
            "{name} {first_year}"
        );
    }
}

#[test]
fn a_running_cluster_renews_for_decades_and_when_its_clock_is_set_back() {
    let folder = tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    let path = kubeconfig.clone();
    let renewing = RotatingPki::open(folder.path(), &[], move |pki| {
        pki.write_kubeconfig(&path, "https://a", false)
    })
    .unwrap();
    let first = renewing.current();
    assert!(Arc::ptr_eq(
        &first,
        &renewing.current_at(Time::now().plus_seconds(86_400))
    ));
    for years in [1, 9, 30, 0] {
        let now = Time::now().plus_seconds(years * YEAR);
        let pki = renewing.current_at(now);
        assert!(works(&pki, &pki.ca_certificate, now), "after {years} years");
        assert_eq!(works(&pki, &first.ca_certificate, now), years < 10);
        assert!(
            fs::read_to_string(&kubeconfig)
                .unwrap()
                .contains(&BASE64_STANDARD.encode(&pki.admin.certificate))
        );
    }
}

#[test]
fn a_renewal_never_makes_new_keys() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("pki");
    let renewing = RotatingPki::open(&path, &[], |_| Ok(())).unwrap();
    let first = renewing.current();
    fs::remove_dir_all(&path).unwrap();
    assert!(Arc::ptr_eq(
        &first,
        &renewing.current_at(Time::now().plus_seconds(YEAR))
    ));
    assert!(!path.exists());
}

#[test]
fn only_skegs_own_self_signed_certificate_goes_stale() {
    let own = Credential::self_signed(&[]).unwrap().certificate;
    let other = ClusterPki::open(filled_folder().path(), &[])
        .unwrap()
        .serving
        .certificate;
    let is_stale = |pem, days: i64| {
        Credential::is_stale_self_signed(pem, Time::now().plus_seconds(days * 86_400))
    };
    assert_eq!(
        [-2, 300, 360].map(|days| is_stale(&own, days)),
        [true, false, true]
    );
    assert!(!is_stale(&other, 400));
}
