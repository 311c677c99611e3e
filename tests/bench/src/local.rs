//! Runs with no cluster.

use anyhow::ensure;
use loadline::{
    backend::{Backend, Control, LocalProvider, Target},
    manifests::Manifests,
};
use loadline_api::{RunSpec, SandboxRun};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::output,
    table::{Samples, heading, timed},
};

pub const LOADLINE: &str = "dist/image/loadline";
pub const CODE: &str = "console.log(6 * 7)";

/// A command that may read the code from its standard input, and must print 42.
pub async fn command(count: usize, program: &str, arguments: &str) -> anyhow::Result<Samples> {
    let once = async || {
        ensure!(output(program, &arguments.split(' ').collect::<Vec<_>>(), CODE)?.ends_with("42\n"));
        Ok(())
    };
    once().await?;
    Samples::take(count, async || timed(once()).await).await
}

pub async fn measure() -> anyhow::Result<()> {
    heading("One line, no cluster");
    let node = command(100, "node", "examples/hello.js").await?;
    node.print("`node hello.js` (baseline)", &node);
    command(100, LOADLINE, "run --local wasm examples/hello.js").await?.print("`loadline run --local wasm`", &node);

    let backend =
        Backend::open(&Target { local: Some(LocalProvider::Wasm), ..Target::default() }, Manifests::default()).await?;
    let control = Control { cancelled: &CancellationToken::new(), waiting: &|_| {} };
    let once = async || {
        let run = backend
            .run(SandboxRun::new("bench", RunSpec { code: Some(CODE.into()), ..RunSpec::default() }), &control)
            .await?;
        ensure!(run.status.and_then(|status| status.result?.output.stdout).as_deref() == Some("42\n"));
        Ok(())
    };
    once().await?;
    Samples::take(2000, async || timed(once()).await).await?.print("The same run inside a live process", &node);

    output(
        "bash",
        &["-c", "tar -C \"$(dirname \"$KUBECONFIG\")/busybox\" -c . | docker import - localhost/busybox:test"],
        "",
    )?;
    for (tier, runtime) in [("container", "runc"), ("kernel", "runsc")] {
        heading(&format!("One line, Docker with {runtime}"));
        let plain = command(
            15,
            "docker",
            &format!("run --rm --network none --runtime {runtime} localhost/busybox:test /bin/echo 42"),
        )
        .await?;
        plain.print("`docker run --rm` of `echo` (baseline)", &plain);
        command(15, LOADLINE, &format!("run --local docker --min-isolation {tier} -"))
            .await?
            .print("`loadline run --local docker`", &plain);
    }
    Ok(())
}
