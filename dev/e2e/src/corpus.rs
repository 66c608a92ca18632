//! The `corpus` suite: applies stacks of real manifests to one server, and checks that they read
//! back unchanged after a restart.

use anyhow::{Context, Result};
use skeg_testbed::corpus::{Cluster, stacks};
use skeg_testbed::server::Server;

use super::{Report, Setting};

pub(super) async fn run(setting: &Setting, report: &mut Report) -> Result<()> {
    let Some(corpus) = &setting.corpus else {
        report.missing_prerequisite("corpus", super::Prerequisite::Corpus, "no --corpus");
        return Ok(());
    };
    let stacks =
        stacks(corpus).with_context(|| format!("reading the corpus at {}", corpus.display()))?;
    let server = Server::start(&setting.program).await?;
    let mut cluster = Cluster::new(server, setting.clients.join("kubectl"))?;
    cluster.check_dry_run().await?;
    for stack in stacks {
        report
            .test(
                &format!("corpus: {stack} applies"),
                cluster.apply(&corpus.join(&stack)),
            )
            .await;
    }
    report
        .test(
            "corpus: every object reads back unchanged after a restart",
            cluster.survive_restart(),
        )
        .await;
    Ok(())
}
