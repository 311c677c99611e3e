//! Prometheus metrics. A label is a namespace, or comes from a profile, the chart or an enum; never from a run's text.

use std::collections::BTreeMap;

use loadline_broker::{Advised, Trace};
use loadline_sandbox::providers::vm::ledger::Allowance;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, core::Collector,
    proto::MetricFamily,
};

use crate::{context::Context, report::Times};

const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];

pub struct Metrics {
    registry: Registry,
    leader: IntGauge,
    sessions: IntGauge,
    pub runs: IntCounterVec,
    pub refusals: IntCounterVec,
    calls: IntCounterVec,
    findings: IntCounterVec,
    extra_calls: IntCounterVec,
    run_seconds: HistogramVec,
    queue_seconds: HistogramVec,
    call_seconds: HistogramVec,
    sandboxes: IntGaugeVec,
    queued: IntGaugeVec,
    warm_target: IntGaugeVec,
    failing: IntGaugeVec,
    vm_spent: IntGaugeVec,
    vm_allowed: IntGaugeVec,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("loadline".into()), None)?;
        let counter = |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels)?);
        let histogram = |name, help, labels| {
            register(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels)?)
        };
        Ok(Self {
            leader: register(&registry, IntGauge::new("leader", "1 while this replica starts runs.")?)?,
            sessions: register(&registry, IntGauge::new("open_sessions", "Sessions that have a sandbox.")?)?,
            runs: counter("runs_total", "Runs that reached a final phase.", &["caller", "tier", "phase"])?,
            refusals: counter("refusals_total", "Runs of which nothing ran.", &["caller", "reason", "floor"])?,
            calls: counter("broker_calls_total", "Calls that guests tried.", &["profile", "route", "outcome", "code"])?,
            findings: counter("advisor_findings_total", "Wasteful patterns found.", &["profile", "pattern"])?,
            extra_calls: counter(
                "advisor_extra_calls_total",
                "Calls beyond the one that would do.",
                &["profile", "pattern"],
            )?,
            run_seconds: histogram("run_duration_seconds", "From sending the code to its end.", &["tier"])?,
            queue_seconds: histogram(
                "queue_duration_seconds",
                "From first sight of a run to sending its code.",
                &["tier"],
            )?,
            call_seconds: histogram(
                "broker_call_duration_seconds",
                "Time spent waiting for an API.",
                &["profile", "route"],
            )?,
            sandboxes: gauge(
                "pool_sandboxes",
                "Sandboxes that are starting, idle or busy.",
                &["tier", "runtime", "state"],
            )?,
            queued: gauge("pool_queued_runs", "Runs waiting for a sandbox.", &["tier", "runtime"])?,
            warm_target: gauge("pool_warm_target", "Idle sandboxes that the pool aims for.", &["tier", "runtime"])?,
            failing: gauge("pool_failing", "1 while the pool cannot open sandboxes.", &["tier", "runtime"])?,
            vm_spent: gauge("vm_spent_seconds", "VM time spent or reserved in this UTC day.", &["caller"])?,
            vm_allowed: gauge(
                "vm_allowance_seconds",
                "VM time allowed in a day. The empty caller is the overall cap.",
                &["caller"],
            )?,
            registry,
        })
    }

    pub fn observe(&self, tier: &str, times: &Times, trace: &Trace, advised: &Advised) {
        self.queue_seconds.with_label_values(&[tier]).observe(times.queued.as_secs_f64());
        self.run_seconds.with_label_values(&[tier]).observe(times.ran.as_secs_f64());
        let profile = trace.grant.as_ref().map_or("", |grant| &grant.name);
        for calls in trace.counts() {
            self.calls
                .with_label_values(&[profile, calls.route, calls.outcome, &calls.code.to_string()])
                .inc_by(calls.count);
        }
        for (route, latency) in trace.latencies() {
            self.call_seconds.with_label_values(&[profile, route]).observe(latency.as_secs_f64());
        }
        for finding in advised.all() {
            let labels = [profile, finding.pattern.into()];
            self.findings.with_label_values(&labels).inc();
            self.extra_calls.with_label_values(&labels).inc_by(finding.extra_calls);
        }
    }

    pub fn show_spend(&self, spent: &BTreeMap<String, u64>, allowance: &Allowance) {
        let set = |gauge: &IntGaugeVec, caller: &str, seconds: u64| {
            gauge.with_label_values(&[caller]).set(seconds.try_into().unwrap_or(i64::MAX))
        };
        self.vm_spent.reset();
        set(&self.vm_allowed, "", allowance.overall);
        for (caller, &seconds) in spent {
            set(&self.vm_spent, caller, seconds);
            set(&self.vm_allowed, caller, allowance.of(caller));
        }
    }

    pub fn gather(&self, Context { site, lead, sessions, .. }: &Context) -> Vec<MetricFamily> {
        self.leader.set(lead.is_held().into());
        self.sessions.set(sessions.open_count().try_into().unwrap_or(i64::MAX));
        for (offer, pool) in site.rules.offers.iter().zip(&site.pools) {
            let (tier, runtime, state) = (offer.tier.into(), offer.runtime.as_str(), pool.state());
            let set = |gauge: &IntGaugeVec, labels: &[&str], value: usize| {
                gauge.with_label_values(labels).set(value.try_into().unwrap_or(i64::MAX))
            };
            for (name, count) in [("starting", state.starting), ("idle", state.idle), ("busy", state.busy)] {
                set(&self.sandboxes, &[tier, runtime, name], count);
            }
            set(&self.queued, &[tier, runtime], state.queued);
            set(&self.warm_target, &[tier, runtime], state.warm_target);
            set(&self.failing, &[tier, runtime], state.trouble.is_some().into());
        }
        self.registry.gather()
    }
}
