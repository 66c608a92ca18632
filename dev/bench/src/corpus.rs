//! Benchmarks that apply the corpus of real manifests with kubectl, and list its CRDs.

use anyhow::{Result, ensure};
use serde_json::Value;
use skeg_testbed::client::JSON;
use skeg_testbed::corpus::{Cluster, stacks};
use skeg_testbed::server::{Program, Server};

use super::Setting;
use super::clients::Clients;
use super::custom::CRDS;
use super::table::{Rows, Target};

const TARGET: &[Target] = &[Target::TimesBetter(5.0)];

pub(super) async fn measure(
    program: &Program,
    setting: &Setting<'_>,
    rows: &mut Rows,
) -> Result<()> {
    let Some(corpus) = setting.corpus_for(program.name(), "the corpus") else {
        return Ok(());
    };
    let server = Server::start(program).await?;
    let clients = Clients::connect(&server).await?;
    let mut cluster = Cluster::new(server, setting.kubectl.clone())?;
    let apply = async {
        for stack in stacks(corpus)? {
            cluster.store(&corpus.join(stack)).await?;
        }
        Ok(1)
    };
    rows.add(
        "apply the corpus",
        clients.processes.measure(apply).await?,
        TARGET,
    );

    clients.processes.at_rest().await?;
    let first = clients.one().get(CRDS, JSON).await?;
    ensure!(
        serde_json::from_slice::<Value>(&first)?["items"][0].is_object(),
        "the corpus has no CRD"
    );
    rows.add(
        "list its CRDs",
        clients.measure_lists(CRDS, JSON, first.len()).await?,
        TARGET,
    );
    Ok(())
}
