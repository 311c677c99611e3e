//! From what was seen of a container to the tier it has. Pods and Docker share it.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use loadline_api::{
    Refusal,
    RefusalReason::{EnvironmentUnavailable, InsufficientIsolation},
    Tier,
};
use loadline_wire::{Frame, OUTPUT_LIMIT, Outward, PROTOCOL, Probe};

use crate::{OpenError, provider::Link};

const GREETING_PATIENCE: Duration = Duration::from_secs(120);
const SHOWN_CAUSE: usize = 300;

/// Waits until the runner has reported on its wall and its guest is ready.
pub async fn greeting(link: &mut Link, image: &str) -> Result<Probe, OpenError> {
    let unfit = |fault: String| EnvironmentUnavailable.because(format!("the runner in image {image} {fault}")).into();
    let mut next = async || match tokio::time::timeout(GREETING_PATIENCE, link.reader.next()).await {
        Ok(Some(Ok(frame))) => Ok(frame),
        _ => Err(OpenError::Passing(format!("the runner in image {image} stopped or stalled before it was ready"))),
    };
    let probe = match next().await?.head {
        Outward::Hello { protocol: PROTOCOL, probe } => probe,
        Outward::Hello { protocol, .. } => {
            return Err(unfit(format!(
                "speaks protocol {protocol}, not {PROTOCOL}: rebuild the image with this release's runner"
            )));
        }
        _ => return Err(unfit("did not introduce itself".into())),
    };
    // No guest has existed yet, so what is printed is the image's own, and safe to repeat.
    let mut printed = String::new();
    loop {
        match next().await? {
            Frame { head: Outward::Ready, .. } => return Ok(probe),
            Frame { head: Outward::Output(_), body } if printed.len() <= 2 * OUTPUT_LIMIT => {
                printed += &String::from_utf8_lossy(&body)
            }
            _ => {
                let cause = printed[printed.ceil_char_boundary(printed.len().saturating_sub(SHOWN_CAUSE))..].trim();
                return Err(unfit(format!("could not start its interpreter: {cause}")));
            }
        }
    }
}

/// The container runtime as the control plane names it.
pub struct Handler<'a> {
    pub name: &'a str,
    pub is_gvisor: bool,
}

type Facts = BTreeMap<String, String>;

/// Whatever the tier, a guest must be shut in by the runner too.
pub fn check_confined(probe: Probe) -> Result<Facts, Refusal> {
    if !probe.unprivileged || !probe.network_refused {
        let fault = if probe.unprivileged { "could still open a network socket" } else { "kept privileges" };
        return Err(EnvironmentUnavailable
            .because(format!("the runner {fault} after confining itself, so it was given no code")));
    }
    Ok([("networkSocket".into(), "refused".into()), ("privileges".into(), "none".into())].into())
}

/// `kernel` needs two witnesses: the control plane outside, and the probe inside.
pub fn judge(offered: Tier, handler: &Handler, probe: Probe) -> Result<(Tier, Facts), Refusal> {
    let mut facts = check_confined(probe)?;
    let tier = if handler.is_gvisor && probe.gvisor { Tier::Kernel } else { Tier::Container };
    if tier < offered {
        let seen = if probe.gvisor { "is not listed as one of gVisor's" } else { "does not run gVisor" };
        return Err(InsufficientIsolation.because(format!(
            "the sandbox meant for {offered} proved only {tier}: its runtime handler {:?} {seen}. Configure that tier with gVisor's runtime",
            handler.name
        )));
    }
    facts.insert("runtimeHandler".into(), handler.name.into());
    facts.insert("kernelLog".into(), if probe.gvisor { "gVisor" } else { "not gVisor" }.into());
    Ok((tier, facts))
}

#[cfg(test)]
mod tests {
    use loadline_api::RefusalReason;

    use super::*;

    const CONFINED: Probe = Probe { gvisor: false, unprivileged: true, network_refused: true };

    fn tier(offered: Tier, is_gvisor: bool, probe: Probe) -> Result<Tier, RefusalReason> {
        judge(offered, &Handler { name: "any", is_gvisor }, probe)
            .map(|(tier, _)| tier)
            .map_err(|refusal| refusal.reason)
    }

    #[test]
    fn kernel_needs_the_handler_and_the_probe() {
        let gvisor = Probe { gvisor: true, ..CONFINED };
        assert_eq!(tier(Tier::Kernel, true, gvisor), Ok(Tier::Kernel));
        assert_eq!(tier(Tier::Kernel, true, CONFINED), Err(InsufficientIsolation));
        assert_eq!(tier(Tier::Kernel, false, gvisor), Err(InsufficientIsolation));
        assert_eq!(tier(Tier::Container, false, gvisor), Ok(Tier::Container));
    }

    #[test]
    fn an_unconfined_runner_has_no_tier() {
        for probe in [Probe { network_refused: false, ..CONFINED }, Probe { unprivileged: false, ..CONFINED }] {
            assert_eq!(tier(Tier::Container, false, probe), Err(EnvironmentUnavailable));
        }
    }
}
