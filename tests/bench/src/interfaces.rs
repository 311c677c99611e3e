//! What each interface adds to a warm run. They are at the process tier, so that no pod starts between samples.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use crate::{
    cluster::{Cluster, output, unique_name},
    local::{LOADLINE, command},
    runs::{one_liner, paced},
    table::{Samples, heading, timed},
};

const SAMPLES: usize = 40;

pub async fn measure(cluster: &Cluster) -> anyhow::Result<()> {
    heading("One line at process, by interface");
    let (api, namespace) = (paced(async || cluster.answer(one_liner("process")).await).await?, &cluster.namespace);
    api.print("The API, with a watch (baseline)", &api);

    let python =
        std::env::var("CLUSTER_TOOLS").unwrap_or_else(|_| "/var/cache/test-cluster".into()) + "/python/bin/python";
    for (name, interface) in [("MCP", "mcp"), ("Python", "sync"), ("Python, async", "async")] {
        let arguments = [
            "PYTHONPATH=clients/python/src",
            &python,
            "tests/bench/clients.py",
            interface,
            namespace,
            &SAMPLES.to_string(),
        ];
        let printed = output("env", &arguments, "")?;
        let times = printed.split_whitespace().map(|seconds| Ok(Duration::from_secs_f64(seconds.parse()?)));
        Samples::from(times.collect::<anyhow::Result<Vec<_>>>()?).print(name, &api);
    }
    command(SAMPLES, LOADLINE, &format!("run -n {namespace} --min-isolation process -"))
        .await?
        .print("`loadline run`, with its start", &api);

    let kubectl = async || {
        let name = unique_name();
        let run = json!({"apiVersion": "loadline.dev/v1alpha1", "kind": "SandboxRun", "metadata": {"name": name}, "spec": one_liner("process")});
        output("kubectl", &["-n", namespace, "create", "-f", "-"], &run.to_string())?;
        let wait = [
            "-n",
            namespace,
            "wait",
            "sandboxrun",
            &name,
            "--for=condition=Finished",
            "-o",
            "jsonpath={.status.result.stdout}",
        ];
        ensure!(output("kubectl", &wait, "")? == "42\n");
        Ok(())
    };
    Samples::take(10, async || timed(kubectl()).await).await?.print("`kubectl create`, then `wait`", &api);
    Ok(())
}
