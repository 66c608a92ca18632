//! Measures the reset and the fork of a throwaway cluster that has the corpus's CRDs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use skeg_testbed::client::Client;
use skeg_testbed::corpus::stacks;
use skeg_testbed::programs::run;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::Setting;
use super::table::{Measurement, Rows, Target};
use super::usage::Processes;

const ROUNDS: usize = 100;
const LIMIT: Duration = Duration::from_secs(300);
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const RESET_TIME: &[Target] = &[Target::within(Duration::from_millis(10))];
const FORK_TIME: &[Target] = &[Target::within(Duration::from_millis(20))];
const FORK_MEMORY: &[Target] = &[Target::AtMost(Measurement::Mebibytes(5.0))];

pub(super) async fn measure(setting: &Setting<'_>, rows: &mut Rows) -> Result<()> {
    let Some(corpus) = setting.corpus_for("skeg", "the forks") else {
        return Ok(());
    };
    for (name, flag) in [("API server", "--api-only"), ("one node", "--nodes=1")] {
        let mut command = Command::new(&setting.skeg);
        let script = r#"echo "$SKEG_TEST_KUBECONFIG"; exec cat"#;
        command.args(["run", flag, "--", "sh", "-c", script]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        let kubeconfig = PathBuf::from(lines.next_line().await?.context("no cluster")?);
        install_crds(setting, corpus, &kubeconfig).await?;
        let process = Processes(Vec::from_iter(child.id()));
        process.at_rest().await?;

        let client = connect(&kubeconfig).await?;
        client
            .replace("/skeg/v1/checkpoints/start", String::new())
            .await?;
        rows.add(
            format!("{name}: reset"),
            measure_resets(&client).await?,
            RESET_TIME,
        );
        let before = mebibytes(&process)?;
        rows.add(
            format!("{name}: fork"),
            measure_forks(&client).await?,
            FORK_TIME,
        );
        let each = Measurement::Mebibytes((mebibytes(&process)? - before) / ROUNDS as f64);
        rows.add(format!("{name}: memory of a fork"), each, FORK_MEMORY);
        // Waiting closes the command's input, which ends it.
        child.wait().await?;
    }
    Ok(())
}

async fn install_crds(setting: &Setting<'_>, corpus: &Path, kubeconfig: &Path) -> Result<()> {
    let files = stacks(corpus)?.into_iter();
    for file in files
        .map(|stack| corpus.join(stack).join("crds.yaml"))
        .filter(|it| it.exists())
    {
        let mut apply = Command::new(&setting.kubectl);
        apply.args(["apply", "--server-side", "-f"]).arg(file);
        run(apply.env("KUBECONFIG", kubeconfig), LIMIT)
            .await?
            .success()?;
    }
    Ok(())
}

async fn connect(test_kubeconfig: &Path) -> Result<Client> {
    let config: Value = serde_json::from_slice(&fs::read(test_kubeconfig)?)?;
    let url = config["clusters"][0]["cluster"]["server"].as_str();
    let port = url
        .and_then(|url| url.rsplit(':').next())
        .context("no server")?;
    let token = config["users"][0]["user"]["token"]
        .as_str()
        .context("no token")?;
    Client::connect(test_kubeconfig, port.parse()?, token).await
}

/// Each reset undoes ten writes, as of a small test.
async fn measure_resets(client: &Client) -> Result<Measurement> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        for number in 0..10 {
            client.create(CONFIG_MAPS, config_map(number)).await?;
        }
        let started = Instant::now();
        client
            .create("/skeg/v1/checkpoints/start/reset", String::new())
            .await?;
        times.push(started.elapsed());
    }
    Ok(median(times))
}

/// A fork's time lasts until it has answered a write. All of them are left running.
async fn measure_forks(client: &Client) -> Result<Measurement> {
    let mut times = Vec::new();
    let mut forks = Vec::new();
    for number in 0..ROUNDS {
        let started = Instant::now();
        let fork = client
            .create("/skeg/v1/checkpoints/start/fork", String::new())
            .await?;
        let fork: Value = serde_json::from_slice(&fork)?;
        let fork = connect(
            fork["testKubeconfig"]
                .as_str()
                .context("no kubeconfig")?
                .as_ref(),
        )
        .await?;
        fork.create(CONFIG_MAPS, config_map(number)).await?;
        times.push(started.elapsed());
        forks.push(fork);
    }
    for (number, fork) in forks.iter().enumerate() {
        let list = fork
            .get_json(&format!("{CONFIG_MAPS}?labelSelector=bench"))
            .await?;
        let items = &list["items"];
        let is_alone = items[0]["metadata"]["name"] == format!("a{number}") && items[1].is_null();
        ensure!(is_alone, "fork {number} has {items}");
    }
    Ok(median(times))
}

fn config_map(number: usize) -> String {
    json!({"metadata": {"name": format!("a{number}"), "labels": {"bench": ""}}}).to_string()
}

fn median(mut times: Vec<Duration>) -> Measurement {
    times.sort();
    Measurement::Time(times[times.len() / 2])
}

fn mebibytes(process: &Processes) -> Result<f64> {
    match process.resident_memory()? {
        Measurement::Mebibytes(size) => Ok(size),
        _ => bail!("memory is measured in mebibytes"),
    }
}
