//! Samples, and the Markdown rows that report them.

use std::time::{Duration, Instant};

pub struct Samples(Vec<Duration>);

pub async fn timed<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Duration> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}

impl Samples {
    pub async fn take(count: usize, mut sample: impl AsyncFnMut() -> anyhow::Result<Duration>) -> anyhow::Result<Self> {
        let mut samples = vec![];
        for _ in 0..count {
            samples.push(sample().await?);
        }
        Ok(samples.into())
    }

    pub fn millis(&self, percentile: usize) -> f64 {
        self.0[(self.0.len() * percentile).div_ceil(100) - 1].as_secs_f64() * 1e3
    }

    /// The last column is this row's median over the baseline's.
    pub fn print(&self, name: &str, baseline: &Self) {
        let [p50, p95, p99] = [50, 95, 99].map(|percentile| figure(self.millis(percentile)));
        println!(
            "| {name} | {} | {p50} | {p95} | {p99} | {} |",
            self.0.len(),
            figure(self.millis(50) / baseline.millis(50))
        );
    }
}

impl From<Vec<Duration>> for Samples {
    fn from(mut samples: Vec<Duration>) -> Self {
        samples.sort();
        Self(samples)
    }
}

pub fn heading(title: &str) {
    println!("\n| {title} | Samples | p50 ms | p95 ms | p99 ms | p50 ÷ baseline |\n|---|--:|--:|--:|--:|--:|");
}

pub fn figure(number: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimals$}")
}
