//! What the broker remembers of a run. A route is a position in the grant, so there is nowhere to put a guest's text.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use loadline_api::{Calls, RouteCalls};
use loadline_wire::Denial;

use crate::Grant;

const MAX_SUMMARY_ROWS: usize = 128;

#[derive(Default)]
pub struct Trace {
    pub grant: Option<Arc<Grant>>,
    pub(crate) attempts: u64,
    /// One for each call that was sent, so at most the budget.
    pub(crate) rows: Vec<Row>,
    pub(crate) denied: BTreeMap<(Option<usize>, Denial), u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    pub route: usize,
    /// 0 until the API answers.
    pub status: u16,
    pub delivered: bool,
    pub request_bytes: u64,
    pub response_bytes: u64,
    /// From the start of the run.
    pub start: Duration,
    pub latency: Duration,
}

/// Calls that went the same way, for metrics.
pub struct CallCount<'a> {
    /// Empty for a call that matched no route.
    pub route: &'a str,
    pub outcome: &'static str,
    pub code: u16,
    pub count: u64,
}

pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl Trace {
    pub fn summary(&self) -> Calls {
        let mut groups = BTreeMap::<_, RouteCalls>::new();
        for row in &self.rows {
            let group = groups.entry((row.route, row.status)).or_insert_with(|| RouteCalls {
                route: self.route_name(row.route).to_owned(),
                status: row.status,
                ..RouteCalls::default()
            });
            group.count += 1;
            group.request_bytes += row.request_bytes;
            group.response_bytes += row.response_bytes;
            group.latency_micros += micros(row.latency);
        }
        let mut routes: Vec<_> = groups.into_values().collect();
        let routes_truncated = (routes.len() > MAX_SUMMARY_ROWS).then(|| {
            routes.sort_by_key(|group| Reverse(group.count));
            routes.truncate(MAX_SUMMARY_ROWS);
            true
        });
        Calls { total: self.attempts, denied: self.attempts - self.rows.len() as u64, routes, routes_truncated }
    }

    pub fn counts(&self) -> impl Iterator<Item = CallCount<'_>> {
        let mut counts = BTreeMap::<_, u64>::new();
        for row in &self.rows {
            *counts
                .entry((Some(row.route), if row.delivered { "delivered" } else { "failed" }, row.status))
                .or_default() += 1;
        }
        for (&(route, denial), count) in &self.denied {
            *counts.entry((route, "denied", denial.status())).or_default() += count;
        }
        counts.into_iter().map(|((route, outcome, code), count)| CallCount {
            route: route.map_or("", |route| self.route_name(route)),
            outcome,
            code,
            count,
        })
    }

    /// The route and latency of each call that was answered.
    pub fn latencies(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.rows.iter().filter(|row| row.status != 0).map(|row| (self.route_name(row.route), row.latency))
    }

    fn route_name(&self, route: usize) -> &str {
        self.grant.as_ref().map_or("", |grant| &grant.terms.policy.rule(route).1.route)
    }
}
