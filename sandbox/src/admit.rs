//! Whether a run may start, and where. No I/O.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use loadline_api::{
    DEFAULT_TIMEOUT_SECONDS, MAX_CODE_LEN, NAMESPACE_FLOOR_LABEL, Refusal, RefusalReason::*, RunSpec, SandboxRun, Tier,
    size,
};
use loadline_broker::{Grant, Profile};

use crate::Offer;

/// The largest status: two streams of output, calls, findings, the record and its attestation.
const STATUS_RESERVE: usize = 400 << 10;

/// What an installation allows.
pub struct Rules {
    pub offers: Vec<Offer>,
    pub floor: Option<Tier>,
    pub max_timeout_seconds: u64,
}

/// What surrounds one run, at this moment.
pub struct Surroundings<'a> {
    pub namespace_labels: &'a BTreeMap<String, String>,
    /// The profile that the run names, if there is one of that name.
    pub profile: Option<&'a Profile>,
}

/// Only [`Rules::admit`] makes one.
pub struct Plan {
    pub(crate) floor: Tier,
    pub(crate) timeout: Duration,
    pub(crate) grant: Option<Arc<Grant>>,
    offer: usize,
}

impl Plan {
    /// The position of the chosen offer.
    pub fn offer(&self) -> usize {
        self.offer
    }

    /// Does what must succeed before a sandbox is spent on the run.
    pub async fn prepare(&self) -> Result<(), Refusal> {
        let Some(grant) = &self.grant else { return Ok(()) };
        grant
            .prepare()
            .await
            .map_err(|fault| GrantDenied.because(format!("GrantProfile {:?} cannot be used: {fault}", grant.name)))
    }
}

impl Rules {
    pub fn admit(&self, run: &SandboxRun, around: &Surroundings) -> Result<Plan, Refusal> {
        if self.offers.is_empty() {
            return Err(ExecutionDisabled.because(
                "no tier is enabled. An administrator can enable one in the chart's values, such as tiers.container.enabled=true",
            ));
        }
        if run.spec.is_cancelled() {
            return Err(Cancelled.because("the run was cancelled before it started"));
        }
        check_request(run)?;
        let timeout = self.timeout(&run.spec)?;
        let grant = run.spec.grant_profile.as_ref().map(|name| grant(name, run, around)).transpose()?;
        let floor = self.floor_in_force(run, around)?;
        Ok(Plan { offer: self.place(floor, run.spec.runtime())?, floor, timeout, grant })
    }

    /// The highest of the run's floor, its profile's, its namespace's and the installation's.
    pub fn floor_in_force(&self, run: &SandboxRun, around: &Surroundings) -> Result<Tier, Refusal> {
        let has_kernel = self.offers.iter().any(|offer| offer.tier == Tier::Kernel);
        let asked = run.spec.minimum_isolation.unwrap_or(if has_kernel { Tier::Kernel } else { Tier::Container });
        let of_profile = admitted_profile(run, around).and_then(|profile| profile.spec.minimum_isolation);
        let of_namespace = around.namespace_labels.get(NAMESPACE_FLOOR_LABEL).map(|label| label.parse()).transpose();
        let of_namespace = of_namespace.map_err(|_| {
            let fault =
                format!("the namespace's label {NAMESPACE_FLOOR_LABEL} must be process, container, kernel or vm");
            InsufficientIsolation.because(fault)
        })?;
        Ok([of_profile, of_namespace, self.floor].into_iter().flatten().fold(asked, Tier::max))
    }

    fn timeout(&self, spec: &RunSpec) -> Result<Duration, Refusal> {
        let most = self.max_timeout_seconds;
        match spec.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS.min(most)) {
            seconds if (1..=most).contains(&seconds) => Ok(Duration::from_secs(seconds)),
            seconds => Err(InvalidRequest.because(format!("timeoutSeconds is {seconds}: ask for 1 to {most}"))),
        }
    }

    /// The weakest tier that meets the floor and has the runtime. The billed tier is only for those who need it.
    fn place(&self, floor: Tier, runtime: &str) -> Result<usize, Refusal> {
        let strong_enough = || {
            let meets = move |offer: &Offer| offer.tier >= floor && (offer.tier != Tier::Vm || floor == Tier::Vm);
            self.offers.iter().enumerate().filter(move |(_, offer)| meets(offer))
        };
        if strong_enough().next().is_none() {
            let enabled = listed(self.offers.iter().map(|offer| offer.tier));
            return Err(InsufficientIsolation.because(format!(
                "the floor in force is {floor}, and the enabled tiers are: {enabled}. Enable {floor}, or set minimumIsolation to one of those"
            )));
        }
        let weakest = strong_enough().filter(|(_, offer)| offer.runtime == runtime).min_by_key(|(_, offer)| offer.tier);
        weakest.map(|(position, _)| position).ok_or_else(|| {
            let runtimes = listed(strong_enough().map(|(_, offer)| &offer.runtime));
            Unsupported.because(format!("there is no runtime {runtime:?} at {floor} or above. Use one of: {runtimes}"))
        })
    }
}

fn listed<T: Ord + ToString>(items: impl Iterator<Item = T>) -> String {
    items.collect::<std::collections::BTreeSet<_>>().iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

/// The schema checks most of this too, but a local run has met no schema.
fn check_request(run: &SandboxRun) -> Result<(), Refusal> {
    let code = run.spec.code.as_deref().unwrap_or_default();
    if code.is_empty() {
        Err(InvalidRequest.because("spec.code is missing or empty: put the program there"))
    } else if code.chars().count() > MAX_CODE_LEN {
        Err(InvalidRequest.because(format!("spec.code is over {MAX_CODE_LEN} characters")))
    } else if size::of(run) + STATUS_RESERVE > size::OBJECT_LIMIT {
        Err(InvalidRequest
            .because("the run is too large to store with its result: shrink its annotations, or use kubectl create"))
    } else {
        Ok(())
    }
}

fn admitted_profile<'a>(run: &SandboxRun, around: &Surroundings<'a>) -> Option<&'a Profile> {
    let namespace = run.metadata.namespace.as_deref()?;
    around.profile.filter(|profile| profile.admits(namespace, around.namespace_labels))
}

fn grant(name: &str, run: &SandboxRun, around: &Surroundings) -> Result<Arc<Grant>, Refusal> {
    // One answer for both, so that a tenant cannot learn which profiles exist.
    let profile = admitted_profile(run, around).ok_or_else(|| {
        GrantDenied.because(format!(
            "GrantProfile {name:?} does not exist or does not admit this namespace. Check the name, or ask its owner to add the namespace to allowedNamespaces"
        ))
    })?;
    profile.grant.clone().map_err(|error| GrantDenied.because(format!("GrantProfile {name:?} is not ready: {error}")))
}

#[cfg(test)]
mod tests {
    use loadline_api::{GrantProfile, RefusalReason, Tier::*};
    use serde_json::{Value, json};

    use super::*;

    #[derive(Default)]
    struct Case {
        tiers: &'static [Tier],
        cluster_floor: Option<Tier>,
        namespace_floor: Option<&'static str>,
        profile: Option<Value>,
    }

    const ALL: &[Tier] = &Tier::ALL;

    impl Case {
        fn admit(&self, mut spec: Value) -> Result<Tier, Refusal> {
            spec.as_object_mut().unwrap().entry("code").or_insert(json!("1"));
            let mut run = SandboxRun::new("run", serde_json::from_value(spec).unwrap());
            run.metadata.namespace = Some("agents".into());
            let offers = self.tiers.iter().rev().map(|&tier| Offer { tier, runtime: "javascript".into() }).collect();
            let rules = Rules { offers, floor: self.cluster_floor, max_timeout_seconds: 60 };
            let labels =
                self.namespace_floor.iter().map(|&floor| (NAMESPACE_FLOOR_LABEL.into(), floor.into())).collect();
            let profile = self.profile.clone().map(|mut spec| {
                spec["baseUrl"] = json!("https://api.test");
                Profile::load(&GrantProfile::new("api", serde_json::from_value(spec).unwrap()), |_| None)
            });
            let plan = rules.admit(&run, &Surroundings { namespace_labels: &labels, profile: profile.as_ref() })?;
            Ok(rules.offers[plan.offer].tier)
        }

        fn place(&self, floor: Option<Tier>) -> Result<Tier, RefusalReason> {
            let profile = self.profile.as_ref().map(|_| "api");
            self.admit(json!({"minimumIsolation": floor, "grantProfile": profile})).map_err(|refusal| refusal.reason)
        }
    }

    fn with(tiers: &'static [Tier]) -> Case {
        Case { tiers, ..Case::default() }
    }

    #[test]
    fn with_nothing_enabled_everything_is_refused() {
        assert_eq!(with(&[]).place(Some(Process)), Err(ExecutionDisabled));
    }

    #[test]
    fn a_run_gets_the_weakest_tier_that_meets_its_floor() {
        assert_eq!(Tier::ALL.map(|floor| with(ALL).place(Some(floor))), Tier::ALL.map(Ok));
        assert_eq!(with(&[Kernel]).place(Some(Process)), Ok(Kernel));
        assert_eq!(with(&[Process, Container]).place(Some(Kernel)), Err(InsufficientIsolation));
    }

    #[test]
    fn no_floor_means_kernel_where_it_is_enabled_and_never_process_or_vm() {
        assert_eq!(with(ALL).place(None), Ok(Kernel));
        assert_eq!(with(&[Process, Container]).place(None), Ok(Container));
        assert_eq!(with(&[Process, Vm]).place(None), Err(InsufficientIsolation));
    }

    #[test]
    fn the_profile_the_namespace_and_the_cluster_each_raise_the_floor() {
        let profile = Some(json!({"allowedNamespaces": ["agents"], "minimumIsolation": "kernel"}));
        for case in [
            Case { profile, ..with(ALL) },
            Case { namespace_floor: Some("kernel"), ..with(ALL) },
            Case { cluster_floor: Some(Kernel), ..with(ALL) },
        ] {
            assert_eq!((case.place(Some(Process)), case.place(Some(Vm))), (Ok(Kernel), Ok(Vm)));
        }
        assert_eq!(Case { namespace_floor: Some("kernal"), ..with(ALL) }.place(None), Err(InsufficientIsolation));
    }

    #[test]
    fn an_unknown_profile_and_a_forbidden_one_get_the_same_answer() {
        let answer = |profile| Case { profile, ..with(ALL) }.admit(json!({"grantProfile": "api"}));
        assert_eq!(answer(None).unwrap_err().reason, GrantDenied);
        assert_eq!(answer(None), answer(Some(json!({}))));
        assert_eq!(answer(None), answer(Some(json!({"allowedNamespaces": ["other"], "allow": [{"route": "broken"}]}))));
        assert_eq!(answer(None), answer(Some(json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}))));
        assert_eq!(answer(Some(json!({"namespaceSelector": {}}))), Ok(Kernel));
    }

    #[test]
    fn a_request_that_cannot_be_served_is_refused_with_its_cause() {
        for (spec, reason, cause) in [
            (json!({"timeoutSeconds": 61}), InvalidRequest, "1 to 60"),
            (json!({"code": ""}), InvalidRequest, "empty"),
            (json!({"code": "a".repeat(MAX_CODE_LEN + 1)}), InvalidRequest, "characters"),
            (json!({"runtime": "cobol"}), Unsupported, "one of: javascript"),
            (json!({"cancelled": true}), Cancelled, "before it started"),
        ] {
            let refusal = with(ALL).admit(spec).unwrap_err();
            assert!(refusal.reason == reason && refusal.message.contains(cause), "{refusal}");
        }
    }
}
