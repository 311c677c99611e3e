//! For a VM whose commands take no input. This process stands in for the outside: it starts the runner proper as an
//! unprivileged user, gives it a run from a file, denies its calls, and prints what it said.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Context;
use loadline_wire::{
    ARTIFACT_LIMIT, ArtifactFault, Bytes, BytesMut, Denial, Ending, Frame, Head, Inward, Outward, Reply,
};

const RUNNER_UID: u32 = 65533;
/// How long the runner has, past the deadline, to send its artifacts. QuickJS has sent them already.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// The service keeps only 4 MiB of output.
const MAX_REPORTED_DENIALS: usize = 10_000;

/// With no run, it prints only the runner's greeting. With one, it prints only what follows that.
pub fn run(run: Option<(String, String)>) -> anyhow::Result<()> {
    let _ = fs::remove_dir_all("/tmp/.loadline");
    fs::create_dir_all("/work").and_then(|()| fs::set_permissions("/work", fs::Permissions::from_mode(0o1777)))?;
    let mut command = Command::new(std::env::current_exe()?);
    let mut runner =
        command.arg("stdio").uid(RUNNER_UID).gid(RUNNER_UID).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = runner.stdin.take().zip(runner.stdout.take()).context("no pipes")?;
    let mut frames = frames(output);
    let Some((path, seconds)) = run else {
        for frame in frames {
            print(&frame)?;
            if matches!(frame.head, Outward::Ready | Outward::Exit(_)) {
                break;
            }
        }
        return Ok(runner.kill()?);
    };
    frames.find(|frame| frame.head == Outward::Ready).context("the runner never became ready")?;

    let (opening, timeout) = (Bytes::from(fs::read(path)?), Duration::from_secs(seconds.parse()?));
    let (inward, queue) = mpsc::channel::<Bytes>();
    inward.send(opening)?;
    thread::spawn(move || queue.iter().try_for_each(|bytes| input.write_all(&bytes)));
    let stopper = inward.clone();
    thread::spawn(move || {
        thread::sleep(timeout);
        let _ = stopper.send(encode(&Inward::Stop.into()));
        thread::sleep(STOP_PATIENCE);
        runner.kill().and_then(|()| runner.wait())
    });

    let (mut artifacts, mut denials, mut ending) = (BTreeMap::new(), 0, Ending::Code(1));
    for frame in frames {
        let (id, status, body) = match frame.head {
            Outward::Call(call) if call.is_listing() => (call.id, 200, r#"{"routes":[]}"#.to_owned()),
            Outward::Call(loadline_wire::Call { id, .. }) | Outward::Denied { id, .. } => {
                denials += 1;
                if denials <= MAX_REPORTED_DENIALS {
                    print(&Outward::Denied { id, denial: Denial::NoGrant }.into())?;
                }
                (id, Denial::NoGrant.status(), Denial::NoGrant.to_string())
            }
            Outward::Artifact { path, fault } => {
                artifacts.insert(path, (fault, frame.body));
                continue;
            }
            Outward::Exit(own) => {
                ending = own;
                break;
            }
            _ => {
                print(&frame)?;
                continue;
            }
        };
        inward
            .send(encode(&Frame { head: Inward::Reply(Reply { id, status, headers: vec![] }), body: body.into() }))?;
    }
    let mut room = ARTIFACT_LIMIT;
    for (path, (fault, body)) in artifacts {
        let (fault, body) =
            if body.len() > room { (Some(ArtifactFault::TooLarge), Bytes::new()) } else { (fault, body) };
        room -= body.len();
        print(&Frame { head: Outward::Artifact { path, fault }, body })?;
    }
    print(&Outward::Exit(ending).into())
}

fn frames(mut stream: impl Read) -> impl Iterator<Item = Frame<Outward>> {
    let (mut input, mut chunk) = (BytesMut::new(), vec![0; 64 << 10]);
    std::iter::from_fn(move || {
        loop {
            if let Some(frame) = Frame::decode(&mut input).ok()? {
                return Some(frame);
            }
            let count = stream.read(&mut chunk).ok().filter(|&count| count > 0)?;
            input.extend_from_slice(&chunk[..count]);
        }
    })
}

/// Every frame here was decoded within the limits, or is smaller.
fn encode(frame: &Frame<impl Head>) -> Bytes {
    let mut bytes = BytesMut::new();
    let _ = frame.encode(&mut bytes);
    bytes.freeze()
}

fn print(frame: &Frame<Outward>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(&encode(frame)).and_then(|()| stdout.flush())?)
}
