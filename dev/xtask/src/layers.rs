//! A test that the crates depend on each other only as the table in `docs/architecture.md` allows.

use serde::Deserialize;
use skeg_testbed::metadata;
use skeg_testbed::programs::project_path;

/// For each entry of the table's "Never" column, the dependencies that it forbids.
const BANS: [(&str, &[&str]); 4] = [
    ("does I/O", &["tokio", "hyper", "redb"]),
    ("names a kind", &["skeg-kinds"]),
    ("speaks HTTP", &["http", "hyper"]),
    ("touches the store", &["skeg-store", "skeg-registry"]),
];

#[derive(Deserialize)]
struct Package {
    name: String,
    /// The registries to which it may be published. This is unset for the product's crates, and
    /// empty for tools and examples.
    publish: Option<Vec<String>>,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// `dev` for one that only tests use.
    kind: Option<String>,
}

/// Reads each package from the table, lowest layer first, with its "Never" entry.
fn layers() -> Vec<(String, String)> {
    let page = std::fs::read_to_string(project_path("docs/architecture.md")).unwrap();
    let layer = |line: &str| {
        let cells: Vec<_> = line.strip_prefix("| `")?.split('|').collect();
        let [name, _job, never, _] = cells[..] else {
            return None;
        };
        let package = match name.trim_end_matches(['`', ' ']) {
            "skeg" => "skeg".to_owned(),
            name => format!("skeg-{name}"),
        };
        Some((package, never.trim().to_owned()))
    };
    page.lines().filter_map(layer).collect()
}

#[test]
fn a_crate_depends_only_on_those_above_it_and_on_nothing_for_what_it_never_does() {
    let layers = layers();
    let packages = metadata::packages::<Package>("--no-deps").unwrap();
    let place = |name: &str| layers.iter().position(|(listed, _)| listed == name);
    let products: Vec<_> = packages
        .iter()
        .filter(|package| package.publish.is_none())
        .collect();
    assert_eq!(
        products.len(),
        layers.len(),
        "the table lists other crates than there are"
    );
    assert!(
        BANS.iter()
            .all(|(rule, _)| layers.iter().any(|(_, never)| never == rule)),
        "a rule is not in the table"
    );

    for Package {
        name, dependencies, ..
    } in products
    {
        let own = place(name).unwrap_or_else(|| panic!("{name} is not in the table"));
        let banned = BANS
            .iter()
            .find(|(rule, _)| *rule == layers[own].1)
            .map_or(&[][..], |(_, banned)| banned);
        for Dependency { name: used, kind } in dependencies {
            assert!(
                place(used).is_none_or(|other| other < own),
                "{name} depends on {used}, which is below it"
            );
            // A controller's tests need a whole API server to run against.
            let is_for_tests = kind.as_deref() == Some("dev");
            assert!(
                is_for_tests || !banned.contains(&used.as_str()),
                "{name} never {}, yet depends on {used}",
                layers[own].1
            );
        }
    }
}
