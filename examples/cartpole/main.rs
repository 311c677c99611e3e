//! `cargo run --example cartpole [-- --tier kernel] [PAGE.html]`
//!
//! A JavaScript controller in a Docker sandbox balances a pole. The simulator is outside the wall, behind two routes, so
//! the controller can push the cart but cannot touch the physics or the verdict. It needs the images of `make images`.

mod simulator;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use askama::Template;
use clap::Parser;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use loadline::{
    backend::{Backend, Control, LocalProvider, Target},
    manifests::Manifests,
};
use loadline_api::{GrantProfile, Phase, Record, RunSpec, SandboxRun, Tier};
use parking_lot::Mutex;
use serde_json::json;
use simulator::{Simulator, TICK_SECONDS, TICKS};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "container")]
    tier: Tier,
    #[arg(default_value = "cartpole.html")]
    page: PathBuf,
}

struct Trial {
    name: &'static str,
    gain: i8,
    simulator: Simulator,
    record: Record,
}

impl Trial {
    fn verdict(&self) -> String {
        let seconds = |ticks: usize| ticks as f64 * TICK_SECONDS;
        self.simulator.fall().map_or_else(
            || format!("balanced for {} s", seconds(TICKS)),
            |tick| format!("fell at {:.2} s", seconds(tick)),
        )
    }

    /// Each tick's position and angle, as numbers in JSON.
    fn path(&self) -> String {
        let points: Vec<_> =
            self.simulator.trajectory.iter().map(|(state, _)| format!("[{:.3},{:.4}]", state.x, state.angle)).collect();
        format!("[{}]", points.join(","))
    }
}

#[derive(Template)]
#[template(path = "../../examples/cartpole/page.html")]
struct Page<'a> {
    trials: &'a [Trial],
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let (listener, shared) = (TcpListener::bind("127.0.0.1:0").await?, Arc::<Mutex<Simulator>>::default());
    let profile = json!({
        "baseUrl": format!("http://{}", listener.local_addr()?),
        "allowedNamespaces": ["default"],
        "allow": [{"route": "GET /state"}, {"route": "POST /push", "maxCallsPerRun": TICKS}],
        "maxCallsPerRun": TICKS + 1,
    });
    let manifests = Manifests {
        profiles: vec![GrantProfile::new("simulator", serde_json::from_value(profile)?)],
        ..Manifests::default()
    };
    tokio::spawn(serve(listener, shared.clone()));
    let local = Some(if options.tier == Tier::Process { LocalProvider::Wasm } else { LocalProvider::Docker });
    let backend = Backend::open(&Target { local, ..Target::default() }, manifests).await?;

    let mut trials = vec![];
    for (name, gain) in [("Accepted", 1), ("Accepted, again", 1), ("First draft", -1)] {
        let code = Some(format!("const KX = {gain}, KV = {gain};\n{}", include_str!("controller.js")));
        let spec = RunSpec {
            code,
            grant_profile: Some("simulator".into()),
            minimum_isolation: Some(options.tier),
            timeout_seconds: Some(120),
            ..RunSpec::default()
        };
        let run = backend
            .run(SandboxRun::new("cartpole", spec), &Control { cancelled: &CancellationToken::new(), waiting: &|_| {} })
            .await;
        backend.close().await;
        let (status, simulator) = (run?.status.unwrap_or_default(), std::mem::take(&mut *shared.lock()));
        let record = status
            .record
            .filter(|record| record.phase == Phase::Succeeded)
            .with_context(|| status.message.unwrap_or_default())?;
        ensure!(simulator.is_done(), "the controller stopped early");
        let trial = Trial { name, gain, simulator, record };
        println!(
            "{name:<16} {:<9} {:<18} {}",
            trial.record.placement.isolation.to_string(),
            trial.verdict(),
            trial.simulator.fingerprint()
        );
        trials.push(trial);
    }
    ensure!(trials[0].simulator.fingerprint() == trials[1].simulator.fingerprint(), "the two accepted runs differ");
    ensure!(
        trials[0].simulator.fall().is_none() && trials[2].simulator.fall().is_some(),
        "the verdicts are not the expected ones"
    );
    std::fs::write(&options.page, Page { trials: &trials }.render()?)?;
    println!("Wrote {}", options.page.display());
    Ok(())
}

async fn serve(listener: TcpListener, simulator: Arc<Mutex<Simulator>>) {
    while let Ok((socket, _)) = listener.accept().await {
        let simulator = simulator.clone();
        tokio::spawn(
            http1::Builder::new()
                .serve_connection(TokioIo::new(socket), service_fn(move |request| answer(request, simulator.clone()))),
        );
    }
}

async fn answer(request: Request<Incoming>, simulator: Arc<Mutex<Simulator>>) -> anyhow::Result<Response<String>> {
    if request.uri() == "/push" {
        let force = serde_json::from_slice(&request.collect().await?.to_bytes())?;
        simulator.lock().tick(force);
    }
    let simulator = simulator.lock();
    let mut state = json!(simulator.state);
    state["done"] = simulator.is_done().into();
    Ok(Response::new(state.to_string()))
}
