//! Whether signed records make whole sessions.

use std::collections::{BTreeMap, HashSet};

use anyhow::{bail, ensure};
use loadline_api::{ClosingRecord, Phase};

use crate::statement::Claim;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// As `export` writes them: in sequence, each once, and a session's resource with only its own runs.
    Strict,
    /// As in logs that were merged, or a listing. The chains are still checked.
    Any,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub runs: usize,
    pub lost_runs: usize,
    pub complete_sessions: usize,
    /// Resources that were passed over, because they have no result to vouch for.
    pub unfinished: usize,
    /// Why each of the other sessions is not proven complete.
    pub unproven: Vec<String>,
}

/// What a chain needs of a run's record.
struct Link {
    name: String,
    sequence: u64,
    previous: Option<String>,
    sha256: String,
    follows_the_end: bool,
}

#[derive(Default)]
struct Chain {
    links: Vec<Link>,
    closings: Vec<ClosingRecord>,
}

pub struct Chains {
    order: Order,
    /// By session UID. Runs outside any session are under `None`.
    chains: BTreeMap<Option<String>, Chain>,
    /// The session that this is a bundle of.
    subject: Option<String>,
    digests: HashSet<String>,
    repeated: Option<String>,
    verdict: Verdict,
}

impl Chains {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            chains: BTreeMap::new(),
            subject: None,
            digests: HashSet::new(),
            repeated: None,
            verdict: Verdict::default(),
        }
    }

    pub fn add(&mut self, claim: Claim, is_session_resource: bool) {
        let (name, sha256) = match &claim {
            Claim::Run(record) => (claim.name(), record.sha256.clone()),
            Claim::Closing(record) => (claim.name(), record.sha256.clone()),
        };
        if !self.digests.insert(sha256.clone()) {
            self.repeated.get_or_insert(name);
            return;
        }
        match claim {
            Claim::Run(record) => {
                self.verdict.runs += 1;
                self.verdict.lost_runs += usize::from(record.phase == Phase::Lost);
                let chain = self.chains.entry(record.placement.session_uid).or_default();
                let (sequence, previous) = (record.placement.sequence.unwrap_or(0), record.placement.previous_sha256);
                chain.links.push(Link {
                    name,
                    sequence,
                    previous,
                    sha256,
                    follows_the_end: !chain.closings.is_empty(),
                });
            }
            Claim::Closing(record) => {
                self.subject = self.subject.take().or(is_session_resource.then(|| record.uid.clone()));
                self.chains.entry(Some(record.uid.clone())).or_default().closings.push(*record);
            }
        }
    }

    pub fn judge(mut self) -> anyhow::Result<Verdict> {
        ensure!(!self.digests.is_empty(), "it holds no signed record");
        if self.order == Order::Strict {
            if let Some(name) = self.repeated {
                bail!("{name} is repeated");
            }
            if let Some((_, other)) =
                self.chains.iter().find(|(uid, _)| self.subject.is_some() && **uid != self.subject)
            {
                let name =
                    other.links.first().map(|link| &link.name).or(other.closings.first().map(|closing| &closing.name));
                bail!("{} is foreign: it is no part of this session", name.cloned().unwrap_or_default());
            }
        }
        for (uid, chain) in self.chains.into_iter().filter_map(|(uid, chain)| Some((uid?, chain))) {
            let name = chain.closings.first().map_or(uid, |closing| format!("{}/{}", closing.namespace, closing.name));
            match chain.judge(self.order).map_err(|error| error.context(format!("session {name}")))? {
                None => self.verdict.complete_sessions += 1,
                Some(cause) => self.verdict.unproven.push(format!("session {name} is not proven complete: {cause}")),
            }
        }
        Ok(self.verdict)
    }
}

impl Chain {
    /// Returns why it is not proven complete, if it is not.
    fn judge(mut self, order: Order) -> anyhow::Result<Option<&'static str>> {
        if order == Order::Strict {
            if let Some([early, late]) = self.links.array_windows().find(|[early, late]| early.sequence > late.sequence)
            {
                bail!("call {} ({}) is reordered: it stands before call {}", early.sequence, early.name, late.sequence);
            }
            if let Some(late) = self.links.iter().find(|link| link.follows_the_end) {
                bail!("call {} ({}) is reordered: it stands after the session's end", late.sequence, late.name);
            }
        }
        self.links.sort_by_key(|link| link.sequence);
        let mut head = None;
        for (expected, link) in (1..).zip(&self.links) {
            ensure!(link.sequence <= expected, "call {expected} is missing");
            ensure!(
                link.sequence == expected && link.previous.as_ref() == head,
                "call {} ({}) does not follow the one before it",
                link.sequence,
                link.name
            );
            head = Some(&link.sha256);
        }
        let count = self.links.len() as u64;
        let closing = match self.closings.as_slice() {
            [] => return Ok(Some("it has no closing record")),
            [closing] => closing,
            _ => bail!("it has two closing records"),
        };
        ensure!(closing.runs <= count, "call {} is missing", count + 1);
        // The run that left an incomplete session without its record may have been signed before it went.
        let counted = usize::try_from(closing.runs)?.checked_sub(1).map(|last| &self.links[last].sha256);
        ensure!(
            count <= closing.runs + u64::from(!closing.complete) && closing.last_sha256.as_ref() == counted,
            "its closing record does not end this chain"
        );
        Ok((!closing.complete).then_some("a run was deleted while it was under way"))
    }
}
