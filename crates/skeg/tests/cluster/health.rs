//! The health endpoints `/healthz`, `/livez` and `/readyz`, and their metrics.

use skeg_object::value;

use crate::server::Server;

#[test]
fn a_probe_lists_its_checks_and_their_outcomes_are_metrics() {
    let server = Server::start();
    let report = server
        .stranger()
        .get("/readyz?verbose&exclude=shutdown")
        .text();
    for line in [
        "[+]etcd ok",
        "[+]task/store-committer ok",
        "[+]shutdown excluded: ok",
        "readyz check passed",
    ] {
        assert!(report.lines().any(|found| found == line), "{report}");
    }
    assert!(
        !server
            .stranger()
            .get("/livez?verbose")
            .text()
            .contains("task/")
    );

    // The endpoint of a single check may give the reason of a failure, so it is not for everyone.
    for path in [
        "/readyz/etcd",
        "/readyz/task/store-committer",
        "/metrics/slis",
    ] {
        assert_eq!(
            [
                server.stranger().get(path).code,
                server.admin().get(path).code
            ],
            [403, 200],
            "{path}"
        );
    }
    let metrics = server.admin().get("/metrics/slis").text();
    for line in [
        r#"kubernetes_healthcheck{name="etcd",type="readyz"} 1"#,
        r#"kubernetes_healthchecks_total{name="ping",status="success",type="livez"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
}

#[test]
fn each_component_that_runs_has_a_component_status() {
    const PATH: &str = "/api/v1/componentstatuses";
    let names = |server: &Server, query: &str| {
        let list = server.admin().get(&format!("{PATH}{query}")).expect(200);
        let items = list["items"].items();
        Vec::from_iter(items.iter().map(|item| item.name().to_owned()))
    };
    assert_eq!(names(&Server::start(), ""), ["etcd-0"]);

    let server = Server::whole(&[]);
    assert_eq!(
        names(&server, ""),
        ["scheduler", "controller-manager", "etcd-0"]
    );
    assert_eq!(
        names(&server, "?fieldSelector=metadata.name=scheduler"),
        ["scheduler"]
    );
    assert!(names(&server, "?labelSelector=a=b").is_empty());
    let status = server.admin().get(&format!("{PATH}/scheduler")).expect(200);
    assert_eq!(
        status["conditions"],
        value!([{"type": "Healthy", "status": "True", "message": "ok"}])
    );
    assert_eq!(server.admin().get(&format!("{PATH}/kubelet")).code, 404);
}
