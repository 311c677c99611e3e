//! Samples, and the Markdown tables that report them.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use futures::future::LocalBoxFuture;
use tokio::time::sleep;

/// Before each sample. A machine that has been idle answers more slowly, so a baseline is paced as the runs are.
pub const PACE: Duration = Duration::from_millis(100);

pub type Sample = anyhow::Result<Duration>;

pub async fn timed<T>(work: impl Future<Output = anyhow::Result<T>>) -> Sample {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}

/// Rows that take turns to be sampled, so that a slow spell of the machine falls on all alike.
#[derive(Default)]
pub struct Race<'a>(Vec<(String, Sampler<'a>)>);

type Sampler<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, Sample> + 'a>;

impl<'a> Race<'a> {
    /// The first row is the baseline.
    pub fn row(&mut self, name: impl Into<String>, sample: impl AsyncFn() -> Sample + 'a) {
        let sample = Rc::new(sample);
        let sampler = move || -> LocalBoxFuture<'a, Sample> {
            let sample = sample.clone();
            Box::pin(async move { sample().await })
        };
        self.0.push((name.into(), Box::new(sampler)));
    }

    pub async fn run(self, title: &str, rounds: usize, pace: Duration) -> anyhow::Result<()> {
        let mut times = vec![vec![]; self.0.len()];
        for _ in 0..rounds {
            for ((_, sample), times) in self.0.iter().zip(&mut times) {
                if !pace.is_zero() {
                    sleep(pace).await;
                }
                times.push(sample().await?);
            }
        }
        print(title, self.0.into_iter().map(|(name, _)| name).zip(times));
        Ok(())
    }
}

/// The first row is the baseline.
pub fn print(title: &str, rows: impl IntoIterator<Item = (String, Vec<Duration>)>) {
    println!("\n| {title} | Samples | p50 ms | p95 ms | p99 ms | p50 ÷ first row |\n|---|--:|--:|--:|--:|--:|");
    let mut baseline = None;
    for (name, mut times) in rows {
        let [p50, p95, p99] = [50, 95, 99].map(|percentile| millis(&mut times, percentile));
        let figures = [p50, p95, p99, p50 / *baseline.get_or_insert(p50)].map(figure).join(" | ");
        println!("| {name} | {} | {figures} |", times.len());
    }
}

pub fn millis(times: &mut [Duration], percentile: usize) -> f64 {
    times.select_nth_unstable((times.len() * percentile).div_ceil(100) - 1).1.as_secs_f64() * 1e3
}

pub fn figure(number: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| number < bound).count();
    format!("{number:.decimals$}")
}
