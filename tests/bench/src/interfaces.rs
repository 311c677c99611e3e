//! What each interface adds to a warm run. They are at the process tier, so that no pod starts between samples.

use serde_json::json;

use crate::{
    cluster::{Cluster, unique_name},
    process::{LOADLINE, PythonClient, answer, output},
    specs::{largest, one_liner, resource},
    table::{PACE, Race, timed},
};

pub async fn measure(cluster: &Cluster) -> anyhow::Result<()> {
    let (namespace, mut clients) = (&cluster.namespace, vec![]);
    for (name, client) in [("MCP", "mcp"), ("Python", "python"), ("Python, async", "python-async")] {
        let client = PythonClient::start(client, namespace)?;
        client.sample(&one_liner("javascript", "process"))?;
        clients.push((name, client));
    }
    for (size, rounds, mut spec) in [
        ("One line", 100, one_liner("javascript", "process")),
        ("The largest input", 9, largest("javascript", "process")),
    ] {
        // As the clients set it.
        spec["ttlSecondsAfterFinished"] = json!(3600);
        let (spec, mut race) = (&spec, Race::default());
        race.row("The API, with a watch", async || cluster.answer(spec).await);
        for (name, client) in &clients {
            race.row(*name, async || client.sample(spec));
        }
        race.row("`loadline run`, with its start", async || {
            let run = resource("SandboxRun", &unique_name(), spec).to_string();
            timed(answer(&format!("{LOADLINE} run -n {namespace} -f -"), &run)).await
        });
        race.row("`kubectl create`, then `wait`", async || {
            let name = unique_name();
            let run = resource("SandboxRun", &name, spec).to_string();
            let wait = format!("wait sandboxrun/{name} --for=condition=Finished -o jsonpath={{.status.result.stdout}}");
            timed(async {
                output(&format!("kubectl -n {namespace} create -f -"), &run)?;
                answer(&format!("kubectl -n {namespace} {wait}"), "").await
            })
            .await
        });
        race.run(&format!("{size} at process, by interface"), rounds, PACE).await?;
    }
    Ok(())
}
